"""The development loop: a control plane and an operator that stay up, fed from the user's files."""

import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from urllib.parse import quote

from anarchy_operator.local import LocalError
from anarchy_operator.local.applier import Applier, Report
from anarchy_operator.local.commands import HISTORY
from anarchy_operator.local.control_plane import ControlPlane
from anarchy_operator.local.node.node import SimulatedNode
from anarchy_operator.local.node.rules import Rules
from anarchy_operator.local.process import free_port, is_free
from anarchy_operator.local.serving import NAMESPACE, local_operator
from anarchy_operator.resources.crds import crds
from anarchy_operator.resources.domain import DEFAULT_DOMAIN, Domain
from anarchy_operator.resources.kinds import CRD, Json
from anarchy_operator.resources.manifests import ManifestError, manifest_files, read_manifests

_USUAL_PORT = 5000
_POLL_INTERVAL = 0.2


def default_state_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "anarchy"


def run_dev(
    paths: Sequence[Path],
    state: Path,
    *,
    port: int | None,
    reset: bool,
    say: Report,
    warn: Report,
    watches_file: Path | None = None,
    node_rules: Rules | None = None,
) -> None:
    """Run until interrupted, or until one of the processes ends. Without `node_rules`, there is no node."""
    if port and not is_free(port):
        raise LocalError(f"Port {port} on 127.0.0.1 is not free. Choose another with --port.")
    port = port or (_USUAL_PORT if is_free(_USUAL_PORT) else free_port())
    domain = Domain(os.environ.get("ANARCHY_DOMAIN") or DEFAULT_DOMAIN)
    say("Starting a local control plane and the operator")
    history = state.absolute() / "dev" / HISTORY
    definitions = list(crds(domain))
    settings = {
        "ANARCHY_HISTORY_URL": os.environ.get(
            "ANARCHY_HISTORY_URL", f"sqlite:///{quote(str(history))}/history.db"
        )
    }
    if watches_file:
        say("The first start with a watches file also installs its Ansible")
        # The garbage collector is slow to notice a kind that is defined after it has started.
        definitions += _definitions_in(paths)
        artifacts = os.environ.get("WATCHES_ARTIFACTS_DIR") or str(state.absolute() / "dev/artifacts")
        settings |= {"WATCHES_FILE": str(watches_file), "WATCHES_ARTIFACTS_DIR": artifacts}
    with (
        ControlPlane(state / "dev", crds=definitions, durable=True, reset=reset) as plane,
        SimulatedNode(plane, node_rules, say=say) if node_rules else nullcontext(),
        local_operator(plane, port, settings=settings, cwd=Path.cwd()) as operator,
        operator.process.log.open(encoding="utf-8", errors="replace") as log,
    ):
        say(_instructions(plane, operator.url))
        if node_rules:
            say("The node is simulated: pods become ready and Jobs complete, but no container runs.\n")
        applier = Applier(plane, NAMESPACE, paths, say, warn)
        while True:
            applier.poll()
            for line in log.readlines():
                say(line.rstrip("\n"))
            plane.check()
            operator.process.check()
            time.sleep(_POLL_INTERVAL)


def _definitions_in(paths: Sequence[Path]) -> Iterator[Json]:
    for path in manifest_files(paths):
        with suppress(ManifestError):  # The applier reports it.
            yield from (each.body for each in read_manifests(path) if each.body["kind"] == CRD.name)


def _instructions(plane: ControlPlane, url: str) -> str:
    return (
        f"\nThe operator is at {url} and watches the namespace {NAMESPACE}. In another terminal:\n\n"
        f"  export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}\n"
        f"  {shlex.quote(str(plane.kubectl))} get anarchy\n\n"
        f"The dashboard: {url}/ui/login#token={plane.admin_token}\n\n"
        "Ctrl-C stops everything, and keeps the objects for next time.\n"
    )
