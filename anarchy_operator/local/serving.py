"""`anarchy serve` as a child process, on loopback, against a local control plane."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

import anarchy_operator
from anarchy_operator.local.control_plane import ControlPlane, direct_session
from anarchy_operator.local.process import Process

NAMESPACE = "anarchy"
# With any of these, the operator or a play would reach the user's real cluster instead.
_OTHER_CLUSTERS = ("K8S_AUTH_", "KUBERNETES_SERVICE_", "HELM_KUBE")


@dataclass(frozen=True)
class LocalOperator:
    url: str
    process: Process


@contextmanager
def local_operator(
    plane: ControlPlane, port: int, *, settings: Mapping[str, str] | None = None, cwd: Path | None = None
) -> Iterator[LocalOperator]:
    """Run the operator as the administrator in `NAMESPACE`, which becomes the kubeconfig's default.

    Plays find the `roles/` and `collections/` of `cwd`.
    """
    plane.create_namespace(NAMESPACE)
    plane.write_kubeconfig(plane.kubeconfig, namespace=NAMESPACE)
    url = f"http://127.0.0.1:{port}"
    # By path, because `-m` would prefer an `api` or a `runner.py` in the user's directory to ours.
    entry_point = Path(anarchy_operator.__file__).parents[1] / "anarchy.py"
    environment = operator_environment(plane, port) | dict(settings or {})
    process = Process("operator", [sys.executable, entry_point, "serve"], plane.directory, environment, cwd)
    try:
        process.wait_until(lambda: is_ready(url))
        yield LocalOperator(url, process)
    finally:
        process.stop(grace=20)


def operator_environment(plane: ControlPlane, port: int) -> dict[str, str]:
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(_OTHER_CLUSTERS)}
    no_proxy = ",".join(filter(None, ["127.0.0.1", inherited.get("no_proxy"), inherited.get("NO_PROXY")]))
    return {
        "ANARCHY_CACHE_DIR": str(plane.directory / "cache"),
        "DRAIN_TIMEOUT": "2s",
        **inherited,
        "ANARCHY_API_BIND": f"127.0.0.1:{port}",
        "ANARCHY_RUNNING_ALL_IN_ONE": "true",
        "CALLBACK_BASE_URL": f"http://127.0.0.1:{port}",
        "KUBECONFIG": str(plane.kubeconfig),
        "OPERATOR_NAMESPACE": NAMESPACE,
        "PATH": os.pathsep.join([inherited.get("PATH", os.defpath), str(plane.kubectl.parent)]),
        "PYTHONUNBUFFERED": "1",
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
    }


def is_ready(url: str) -> bool:
    try:
        with direct_session() as session:
            return session.get(f"{url}/readyz", timeout=5).ok
    except requests.RequestException:
        return False
