"""The Ansible that watches run on. As a program, it installs it for an image."""

import json
import logging
import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from anarchy_operator.execution.engines.interface import Environment
from anarchy_operator.execution.environments import BUILT_IN, Environments
from anarchy_operator.execution.folders import cache_folder
from anarchy_operator.execution.install_cache import InstallError, InstallStopped
from anarchy_operator.execution.requirements import Requirements
from anarchy_operator.execution.settings import SettingError
from anarchy_operator.execution.watches.settings import (
    OWN_ANSIBLE,
    WatchSettings,
    artifacts_folder,
    read_watch_settings,
)

log = logging.getLogger(__name__)

_NAMES_ANSIBLE = re.compile(r"(?im)^ansible([-_]core)?\s*([<>=~!;@#]|$)")
_OTHER_FILE = re.compile(r"^(-[rc]|--requirement|--constraint)[ =]*(?!\w+://)(\S+)")


def provide(
    environments: Environments, settings: WatchSettings, stop: threading.Event
) -> tuple[Environment, WatchSettings]:
    """The environment asked for or, with a warning, the nearest to it; and the settings that give it."""
    # Either part may be the one that cannot be installed, so each is tried without the other.
    choices = [
        replace(settings, ansible=ansible, requirements=requirements)
        for requirements in (settings.requirements, None)
        for ansible in (settings.ansible, None)
    ]
    errors: dict[WatchSettings, InstallError] = {}
    for choice in dict.fromkeys(choices):
        try:
            found = environments.get(requirements_of(choice), stop, lambda _: None)
        except InstallError as error:
            errors[choice] = error
            continue
        if choice.ansible != settings.ansible:
            log.warning(
                "Watches will run on the operator's own Ansible, not on %s. %s",
                settings.ansible,
                errors[settings],
            )
        if choice.requirements != settings.requirements:
            error_alone = errors[replace(settings, ansible=None)]
            log.warning("Watches will run without %s. %s", settings.requirements, error_alone)
        return _for_project(found, settings.project), choice
    raise errors[settings]


def installer_for_child() -> Callable[[threading.Event], None]:
    """For the operator, ahead of its all-in-one runner. Raises SettingError for what would stop that."""
    settings, configured = read_watch_settings(os.environ), os.environ.get("ANARCHY_CACHE_DIR", "").strip()
    if not settings:
        raise SettingError("WATCHES_FILE must be set")
    artifacts_folder(settings)
    try:
        cache = cache_folder(Path(configured).absolute() if configured else None)
    except OSError as error:
        raise SettingError(f"ANARCHY_CACHE_DIR: no usable cache folder: {error}") from None

    def install(stop: threading.Event) -> None:
        with tempfile.TemporaryDirectory() as scratch, suppress(InstallStopped):
            _, achieved = provide(_environments(cache, scratch, os.environ), settings, stop)
            # The runner inherits these, and need not try again what has failed here.
            if achieved.ansible != settings.ansible:
                os.environ["WATCHES_ANSIBLE"] = OWN_ANSIBLE
            if achieved.requirements != settings.requirements:
                os.environ["WATCHES_REQUIREMENTS"] = os.devnull

    return install


def _environments(cache: Path, scratch: str, environ: Mapping[str, str]) -> Environments:
    return Environments(cache=cache, scratch=Path(scratch), source=Path.cwd(), inherited=dict(environ))


def requirements_of(settings: WatchSettings) -> Requirements:
    own = _read(settings.requirements) if settings.requirements else ""
    if not settings.ansible:
        return Requirements(python=own)
    ansible = [] if _NAMES_ANSIBLE.search(own) else [settings.ansible]
    return Requirements(python="\n".join([*ansible, "kubernetes", "jmespath", own]).strip())


def _read(file: Path) -> str:
    """Without comments, and with the files that it names made absolute, since pip reads a copy."""
    try:
        data = file.read_bytes()
        lines = [line.strip() for line in data.decode(json.detect_encoding(data)).splitlines()]
    except (OSError, UnicodeError) as error:
        raise InstallError(f"Could not read {file}: {error}") from None
    kept = (line for line in lines if line and not line.startswith("#"))
    return "\n".join(
        _OTHER_FILE.sub(lambda match: f"{match[1]} {file.parent / match[2]}", line) for line in kept
    )


def _for_project(environment: Environment, project: Path) -> Environment:
    variables = dict(environment.variables)
    if project != Path.cwd():
        variables["ANSIBLE_ROLES_PATH"] += f"{os.pathsep}{project / 'roles'}"
        variables["ANSIBLE_COLLECTIONS_PATH"] += f"{os.pathsep}{project / 'collections'}"
    if any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ):
        # The play's way to Kubernetes, and its secret, must not lead through the site's proxy.
        given = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        variables["no_proxy"] = variables["NO_PROXY"] = ",".join(filter(None, [given, "127.0.0.1,localhost"]))
    return replace(environment, variables=variables)


def main() -> None:
    """A build must fail rather than fall back."""
    try:
        if settings := read_watch_settings(os.environ):
            with tempfile.TemporaryDirectory() as scratch:
                _environments(BUILT_IN, scratch, os.environ).get(
                    requirements_of(settings), threading.Event(), print
                )
    except (InstallError, SettingError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
