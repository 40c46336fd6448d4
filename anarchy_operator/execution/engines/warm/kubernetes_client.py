"""What the `kubernetes` package needs in order to be imported once for many plays."""

import hashlib
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

import yaml


def reread_environment() -> None:
    for name in ("kubernetes.config", "kubernetes.config.kube_config"):
        if module := sys.modules.get(name):
            vars(module)["KUBE_CONFIG_DEFAULT_LOCATION"] = os.environ.get("KUBECONFIG", "~/.kube/config")


def adapt() -> None:
    """Does nothing until the package has been imported, and nothing more after that."""
    client = getattr(sys.modules.get("kubernetes.dynamic"), "DynamicClient", None)
    if client is not None and client.__init__.__module__ != __name__:
        _share_discovery_between_credentials(client)
        _parse_kubeconfigs_in_c(sys.modules["kubernetes.config.kube_config"])


def _parse_kubeconfigs_in_c(kube_config: Any) -> None:
    def safe_load(stream: Any) -> Any:
        return yaml.load(stream, getattr(yaml, "CSafeLoader", yaml.SafeLoader))

    kube_config.yaml = SimpleNamespace(**{**vars(yaml), "safe_load": safe_load})


def _share_discovery_between_credentials(client: Any) -> None:
    """The cache is named after the server's URL, and a proxy's URL can hold a credential for one run."""
    initialize = client.__init__

    def with_shared_cache(self: Any, client: Any, cache_file: Any = None, discoverer: Any = None) -> None:
        url = urlsplit(client.configuration.host)
        if cache_file is None and "@" in url.netloc:
            # Each discoverer has a file format of its own.
            identity = (url.scheme, url.netloc.rpartition("@")[2], url.path, discoverer)
            digest = hashlib.sha256(repr(identity).encode()).hexdigest()
            cache_file = str(Path(tempfile.gettempdir(), f"k8srcp-{digest}.json"))
        initialize(self, client, cache_file, discoverer)

    client.__init__ = with_shared_cache
