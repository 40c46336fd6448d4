"""What the `kubernetes` package needs in order to be imported once for many plays."""

import hashlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit


def reread_environment() -> None:
    for name in ("kubernetes.config", "kubernetes.config.kube_config"):
        if module := sys.modules.get(name):
            vars(module)["KUBE_CONFIG_DEFAULT_LOCATION"] = os.environ.get("KUBECONFIG", "~/.kube/config")


def share_discovery_between_credentials() -> None:
    """The cache is named after the server's URL, and a proxy's URL can hold a credential for one run."""
    client = getattr(sys.modules.get("kubernetes.dynamic"), "DynamicClient", None)
    if client is None or client.__init__.__module__ == __name__:
        return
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
