"""ansible-runner's preparation of a play, with each of its surprising defaults set on purpose."""

import os
import shlex
import sys
from pathlib import Path

from ansible_runner import RunnerConfig

from anarchy_operator.execution.engines.host.processes import set_environment
from anarchy_operator.execution.engines.host.request import Request

_CALLBACK_PLUGINS = str(Path(__file__).parent.parent / "callback_plugins")


def async_folder(folder: Path) -> str:
    """Under the home folder, as by default, because remote hosts use the same setting."""
    return f"~/.ansible_async/{folder.parent.name}-{folder.name}"


def prepare(request: Request, folder: Path) -> RunnerConfig:
    """`folder` is for this play alone. Replaces our own environment, which ansible-runner copies."""
    temporary = folder / "tmp"
    temporary.mkdir(mode=0o700, parents=True)
    artifacts = Path(request.artifacts or folder / "artifacts")
    set_environment(request.variables)
    config = RunnerConfig(
        private_data_dir=request.directory,
        playbook=request.playbook,
        inventory=request.inventory,
        cmdline=shlex.join(request.arguments),
        verbosity=request.verbosity,
        artifact_dir=str(artifacts.parent),
        ident=artifacts.name,
        fact_cache_type="memory",
    )
    config.prepare()
    (artifacts / "job_events").mkdir(mode=0o700, exist_ok=True)

    variables = config.env
    if "ANSIBLE_HOST_KEY_CHECKING" not in request.variables:
        del variables["ANSIBLE_HOST_KEY_CHECKING"]
    variables["ANSIBLE_CALLBACK_PLUGINS"] += os.pathsep + _CALLBACK_PLUGINS
    variables["ANSIBLE_STDOUT_CALLBACK"] = "anarchy_events"
    variables["MAX_EVENT_RES"] = str(sys.maxsize)
    variables["TMPDIR"] = variables["ANSIBLE_LOCAL_TEMP"] = str(temporary)
    variables["PWD"] = config.cwd
    variables.setdefault("ANSIBLE_ASYNC_DIR", async_folder(folder))
    return config
