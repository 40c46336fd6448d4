"""Builds the image with buildah, and runs it without a container engine."""

import json
import os
import random
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from anarchy_operator.local.binaries import cache_directory
from anarchy_operator.local.process import Process

_BASE_PACKAGES = "ca-certificates,git,libnss-wrapper,openssh-client,python3-venv"
_CA_BUNDLE = "etc/ssl/certs/ca-certificates.crt"


class Image:
    """`BASE_IMAGE` names the base. Without it, one is bootstrapped from Debian, which needs no registry."""

    def __init__(self, source, storage):
        self._storage = storage
        base = os.environ.get("BASE_IMAGE") or self._debian_base()
        options = ["--isolation=chroot", f"--build-arg=BASE_IMAGE={base}", "--tag=anarchy"]
        self._buildah("build", *options, source, show=True)
        self.config = json.loads(self._buildah("inspect", "--type=image", "anarchy"))["OCIv1"]["config"]
        self.root = Path(self._buildah("mount", self._buildah("from", "--pull-never", "anarchy")))

    @contextmanager
    def run(self, scratch, settings, args=None):
        """Run the image under a random UID, with the directory `scratch` as its /tmp. `args` are a pod's."""
        scratch.chmod(0o1777)
        uid = str(random.randrange(1_000_000_000, 1_001_000_000))
        environment = [*self.config["Env"], *(f"{name}={value}" for name, value in settings.items())]
        script = Path(__file__).with_name("run_container.sh")
        isolation = ["unshare", "--pid", "--fork", "--kill-child", "--mount", script, self.root, scratch, uid]
        command = [*self.config["Entrypoint"], *args] if args else self.config["Cmd"]
        container = Process("container", [*isolation, *environment, *command], scratch.parent)
        try:
            yield container
        except BaseException:
            print(container.log.read_text())
            raise
        finally:
            container.stop()

    def _debian_base(self):
        root = cache_directory() / "debian-bookworm"
        if not root.exists():
            partial = root.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            command = ["debootstrap", "--variant=minbase", f"--include={_BASE_PACKAGES}", "bookworm", partial]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            partial.rename(root)
        container = self._buildah("from", "scratch")
        self._buildah("copy", container, root, "/")
        # So that pip trusts whatever this machine trusts, such as a company's proxy.
        if Path("/", _CA_BUNDLE).exists():
            self._buildah("copy", container, f"/{_CA_BUNDLE}", f"/{_CA_BUNDLE}")
        self._buildah("config", f"--env=PIP_CERT=/{_CA_BUNDLE}", "--env=PATH=/usr/bin:/bin", container)
        self._buildah("commit", "--quiet", "--rm", container, "base")
        return "localhost/base"

    def _buildah(self, *arguments, show=False):
        storage = ["--storage-driver=vfs", f"--root={self._storage}/root", f"--runroot={self._storage}/run"]
        stdout = None if show else subprocess.PIPE
        result = subprocess.run(["buildah", *storage, *arguments], stdout=stdout, text=True, check=True)
        return (result.stdout or "").strip()


def init_process(container):
    """The container's PID 1."""
    (init,) = (each for each in psutil.Process(container.pid).children() if each.uids().real != 0)
    return init
