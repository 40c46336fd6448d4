"""The runner's settings for watches. What concerns a single run comes from the operator."""

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from anarchy_operator.execution.folders import require_private
from anarchy_operator.execution.settings import SettingError

OWN_ANSIBLE = "own"
# The `ansible` package that has ansible-core 2.18, as Operator SDK's image does.
_DEFAULT_ANSIBLE = "11"
# The base image has a virtual environment here, which a project's Dockerfile fills.
_BUILT_IN = Path(sys.prefix, "share/anarchy/watches")
_DEFAULT_ARTIFACTS = Path("/tmp/ansible-operator/runner")


@dataclass(frozen=True)
class WatchSettings:
    # The folder of the watches file.
    project: Path
    # A pip requirement, or None for the runner's own Ansible.
    ansible: str | None
    requirements: Path | None
    # A virtual environment to play in as it is, in place of those two.
    built_in: Path | None
    artifacts: Path
    proxy_port: int
    metrics_port: int


def read_watch_settings(environ: Mapping[str, str]) -> WatchSettings | None:
    """None for a runner that has no watches file."""
    given = {name: value.strip() for name, value in environ.items() if value.strip()}
    if "WATCHES_FILE" not in given:
        return None

    def port(name: str, default: int) -> int:
        text = given.get(name, str(default))
        if not (text.isdecimal() and int(text) < 65536):
            raise SettingError(f"{name}: {text!r} is not a port number")
        return int(text)

    project = Path(given["WATCHES_FILE"]).absolute().parent
    asks_to_install = given.keys() & {"WATCHES_ANSIBLE", "WATCHES_REQUIREMENTS"}
    return WatchSettings(
        project=project,
        ansible=_ansible(given.get("WATCHES_ANSIBLE", _DEFAULT_ANSIBLE)),
        requirements=_requirements(given.get("WATCHES_REQUIREMENTS"), project),
        built_in=_BUILT_IN.resolve() if _BUILT_IN.exists() and not asks_to_install else None,
        artifacts=Path(given.get("WATCHES_ARTIFACTS_DIR", _DEFAULT_ARTIFACTS)).absolute(),
        proxy_port=port("WATCHES_PROXY_PORT", 8888),
        metrics_port=port("WATCHES_USER_METRICS_PORT", 5050),
    )


def artifacts_folder(settings: WatchSettings) -> Path:
    try:
        if settings.artifacts == _DEFAULT_ARTIFACTS:
            settings.artifacts.parent.mkdir(mode=0o700, exist_ok=True)
            require_private(settings.artifacts.parent, "WATCHES_ARTIFACTS_DIR")
        settings.artifacts.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingError(f"WATCHES_ARTIFACTS_DIR: no usable folder for artifacts: {error}") from None
    return settings.artifacts


def _ansible(text: str) -> str | None:
    if text.lower() == OWN_ANSIBLE:
        return None
    if re.match(r"2\.[0-9]", text):
        raise SettingError(
            f"WATCHES_ANSIBLE: {text} is a version of ansible-core; write ansible-core=={text}.*"
        )
    if re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", text):
        return f"ansible=={text}.*"
    if re.fullmatch(r"ansible(-core)? *[<>=~!][-<>=~!.,*\w ]+", text):
        return text
    raise SettingError(
        f"WATCHES_ANSIBLE: {text!r} is not own, a version like 11, or a pip requirement for Ansible"
    )


def _requirements(named: str | None, project: Path) -> Path | None:
    if named:
        if not Path(named).exists():
            raise SettingError(f"WATCHES_REQUIREMENTS: there is no file {named}")
        return Path(named).absolute()
    # In a copy of Anarchy's source, requirements.txt is the operator's own.
    names = ["watches-requirements.txt", *([] if (project / "anarchy.py").exists() else ["requirements.txt"])]
    return next((project / name for name in names if (project / name).is_file()), None)
