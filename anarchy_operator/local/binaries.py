"""Finds the control plane's programs, or installs them from conda-forge into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from anarchy_operator.local import LocalError

KUBERNETES_VERSION = "1.34"
PACKAGES = (
    f"kubernetes-server {KUBERNETES_VERSION}.*",
    f"kubernetes-client {KUBERNETES_VERSION}.*",
    "etcd >=3.4,<4",
)
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")


@dataclass(frozen=True)
class Binaries:
    etcd: Path
    api_server: Path
    controller_manager: Path
    kubectl: Path


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "anarchy"


def find_binaries() -> Binaries:
    """All four programs from `KUBEBUILDER_ASSETS` and `PATH`, or else all four from the cache."""
    supplied = os.pathsep.join(filter(None, map(os.environ.get, ("KUBEBUILDER_ASSETS", "PATH"))))
    found = _search(supplied)
    if found is None:
        prefix = cache_directory() / f"kubernetes-{KUBERNETES_VERSION}"
        _install_once(prefix)
        found = _search(str(prefix / "bin"))
        if found is None:
            raise LocalError(f"{prefix} is incomplete. Delete it, and it will be downloaded again.")
    return found


def _search(path: str) -> Binaries | None:
    found = [Path(hit).absolute() for name in PROGRAMS if (hit := shutil.which(name, path=path))]
    return Binaries(*found) if len(found) == len(PROGRAMS) else None


def _install_once(prefix: Path) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    complete = prefix / ".complete"
    with (prefix.parent / "install.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return
        print(f"Downloading Kubernetes {KUBERNETES_VERSION} and etcd into {prefix} (once)", file=sys.stderr)
        try:
            asyncio.run(_install(prefix))
        except Exception as error:  # rattler's exceptions share no base class.
            raise LocalError(
                f"Could not install the local control plane from conda-forge: {error}\n"
                f"Put {', '.join(PROGRAMS)} on PATH or in the directory that KUBEBUILDER_ASSETS names, "
                "or run `anarchy serve` against an existing cluster."
            ) from error
        complete.touch()


async def _install(prefix: Path) -> None:
    import rattler  # Not in the image, which never starts a control plane.

    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"{len(records)} packages, {megabytes} MB", file=sys.stderr)
    await rattler.install(records, prefix, show_progress=True)
