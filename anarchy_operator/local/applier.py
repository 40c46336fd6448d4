"""Applies the user's files to a local control plane, and again whenever they are saved."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from anarchy_operator.local import LocalError
from anarchy_operator.local.control_plane import ControlPlane
from anarchy_operator.resources.manifests import Document, ManifestError, manifest_files, read_manifests

Report = Callable[[str], None]
_Version = tuple[int, int, int] | None


class Applier:
    """A bad file is reported and skipped. Objects that leave a file stay in the cluster."""

    def __init__(
        self, plane: ControlPlane, namespace: str, paths: Sequence[Path], say: Report, warn: Report
    ) -> None:
        self._plane = plane
        self._namespace = namespace
        # Unlike --namespace, a kubeconfig's default lets an object name another.
        self._kubeconfig = plane.write_kubeconfig(
            plane.directory / f"{namespace}.kubeconfig", namespace=namespace
        )
        self._paths = paths
        self._say = say
        self._warn = warn
        self._seen = self._versions()
        self._applied: dict[Path, _Version] = {}

    def poll(self) -> None:
        """Apply each file that has changed and has stood still since the last poll, so is fully written."""
        earlier, self._seen = self._seen, self._versions()
        for path, version in self._seen.items():
            if version == earlier.get(path) and version != self._applied.get(path):
                self._applied[path] = version
                self._apply_file(path)

    def _versions(self) -> dict[Path, _Version]:
        return {path: _version(path) for path in manifest_files(self._paths)}

    def _apply_file(self, path: Path) -> None:
        try:
            manifests = read_manifests(path)
        except ManifestError as error:
            self._warn(str(error))
            return
        if not manifests:
            self._warn(f"{path}: holds no objects")
            return
        for manifest in manifests:
            self._warn_of_surprises(manifest)
        try:
            self._apply(manifests)
        except LocalError:
            # One at a time is slower, but tells which line each refusal is about.
            for manifest in manifests:
                try:
                    self._apply([manifest])
                except LocalError as error:
                    self._warn(str(manifest.error(_without_request(str(error)))))

    def _apply(self, manifests: Sequence[Document]) -> None:
        stream = "\n".join(json.dumps(manifest.body) for manifest in manifests)
        output = self._plane.run_kubectl(f"--kubeconfig={self._kubeconfig}", "apply", "-f-", stdin=stream)
        for line in output.splitlines():
            self._say(f"{manifests[0].path}: {line}")

    def _warn_of_surprises(self, manifest: Document) -> None:
        for warning in manifest.warnings:
            self._warn(str(warning))
        namespace = manifest.body["metadata"].get("namespace") or self._namespace
        if manifest.body["kind"].startswith("Anarchy") and namespace != self._namespace:
            problem = f"the operator watches only the namespace {self._namespace}, not {namespace}"
            self._warn(str(manifest.error(problem, "metadata", "namespace")))


def _version(path: Path) -> _Version:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _without_request(message: str) -> str:
    """kubectl's refusal, without the copy of the whole patch that it puts first."""
    return message.rpartition('"STDIN": ')[2]
