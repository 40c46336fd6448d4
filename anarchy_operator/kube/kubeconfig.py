"""Finds credentials: a kubeconfig, or the pod's service account.

Importing `kubernetes` takes most of a second and tens of megabytes, so it is left to the
kubeconfigs that need it: those with an `exec` or `auth-provider` plugin.
"""

import base64
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from anarchy_operator.kube.credentials import Cluster, Credentials, Identity, bearer, read_file
from anarchy_operator.kube.errors import ConfigError
from anarchy_operator.resources.kinds import Json

SERVICE_ACCOUNT_FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def load_credentials(
    kubeconfig: str | os.PathLike[str] | None = None, context: str | None = None, token: str | None = None
) -> Credentials:
    """Use `kubeconfig`, else KUBECONFIG, else the pod's credentials, else ~/.kube/config."""
    given = os.fspath(kubeconfig) if kubeconfig else os.environ.get("KUBECONFIG")
    if not given and not context and _in_pod():
        cluster, namespace, load_identity = _from_pod()
    else:
        cluster, namespace, load_identity = _from_files(_existing_files(given), context)
    if token is not None:
        identity = Identity(bearer(token))
        return Credentials(cluster, namespace, lambda: identity)
    return Credentials(cluster, namespace, load_identity)


def _in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (SERVICE_ACCOUNT_FOLDER / "ca.crt").exists()


def _from_pod() -> tuple[Cluster, str, Callable[[], Identity]]:
    def read(name: str) -> bytes:
        return read_file(SERVICE_ACCOUNT_FOLDER / name, "service account's file")

    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = read("namespace").decode().strip()
    return Cluster(server, read("ca.crt")), namespace, lambda: Identity(bearer(read("token").decode()))


def _existing_files(given: str | None) -> list[Path]:
    names = (given or "~/.kube/config").split(os.pathsep)
    paths = [Path(name).expanduser().absolute() for name in names if name]
    if existing := [path for path in paths if path.exists()]:
        return existing
    if given:
        raise ConfigError(f"The kubeconfig {given} does not exist")
    raise ConfigError(
        "No Kubernetes credentials: KUBECONFIG is not set, this is not a pod with a service account, "
        "and there is no ~/.kube/config"
    )


def _from_files(paths: Sequence[Path], name: str | None) -> tuple[Cluster, str, Callable[[], Identity]]:
    config = _Kubeconfig(paths)
    name = name or config.current_context
    if not name:
        raise ConfigError(f"The kubeconfig {config} has no current context; choose one with --context")
    context, _ = config.entry("context", name)
    settings, folder = config.entry("cluster", context.get("cluster"))
    server = str(settings.get("server") or "").rstrip("/")
    if not server:
        raise ConfigError(f"The cluster {context['cluster']!r} in the kubeconfig {config} has no server")
    cluster = Cluster(
        server if "://" in server else f"https://{server}",
        _pem(settings, "certificate-authority", folder),
        settings.get("insecure-skip-tls-verify") is True,
        settings.get("tls-server-name"),
        settings.get("proxy-url"),
    )
    plugin = _Plugin(paths, name)

    def load_identity() -> Identity:
        if not context.get("user"):
            return Identity()
        # Read afresh: `oc login` rewrites the token in place.
        user, folder = _Kubeconfig(paths).entry("user", context["user"])
        return (
            plugin.identity(user) if user.get("exec") or user.get("auth-provider") else _plain(user, folder)
        )

    return cluster, str(context.get("namespace") or "default"), load_identity


class _Kubeconfig:
    """Several files merged as kubectl does: the first to define a name wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._entries: dict[tuple[str, str], tuple[Json, Path]] = {}
        self.current_context = ""
        for path in paths:
            self._merge(path)

    def __str__(self) -> str:
        return os.pathsep.join(map(str, self._paths))

    def entry(self, section: str, name: object) -> tuple[Json, Path]:
        """The settings, and the folder that their relative paths start from."""
        if entry := self._entries.get((section, str(name))):
            return entry
        known = ", ".join(other for kind, other in self._entries if kind == section) or "none"
        raise ConfigError(f"The kubeconfig {self} has no {section} {name!r} (it has: {known})")

    def _merge(self, path: Path) -> None:
        import yaml

        try:
            documents = yaml.safe_load_all(read_file(path, "kubeconfig"))
            document: Json = next(filter(None, documents), {})
            self.current_context = self.current_context or document.get("current-context") or ""
            for section in ("context", "cluster", "user"):
                for entry in document.get(f"{section}s") or ():
                    settings = dict(entry.get(section) or {})
                    self._entries.setdefault((section, str(entry["name"])), (settings, path.parent))
        except yaml.YAMLError as error:
            # The parser's own message quotes the line, which may hold a token.
            mark = getattr(error, "problem_mark", None)
            where = f" (line {mark.line + 1})" if mark else ""
            raise ConfigError(f"The kubeconfig {path} is not valid YAML{where}") from None
        except (AttributeError, KeyError, TypeError, ValueError):
            raise ConfigError(f"{path} is not a kubeconfig: it needs named contexts and clusters") from None


def _pem(settings: Json, key: str, folder: Path) -> bytes | None:
    if data := settings.get(f"{key}-data"):
        try:
            return base64.b64decode(data)
        except (TypeError, ValueError):
            raise ConfigError(f"The kubeconfig's {key}-data is not base64") from None
    return read_file(folder / str(settings[key]), key) if settings.get(key) else None


def _plain(user: Json, folder: Path) -> Identity:
    authorization = None
    if user.get("tokenFile"):
        token = read_file(folder / str(user["tokenFile"]), "token file")
        authorization = bearer(token.decode("utf-8-sig", "replace"))
    elif user.get("token"):
        authorization = bearer(str(user["token"]))
    elif user.get("username"):
        pair = f"{user['username']}:{user.get('password', '')}"
        authorization = f"Basic {base64.b64encode(pair.encode()).decode()}"
    certificate, key = _pem(user, "client-certificate", folder), _pem(user, "client-key", folder)
    return Identity(authorization, certificate and certificate + b"\n" + (key or b""), user.get("as"))


class _Plugin:
    """Has the `kubernetes` package run a kubeconfig's credential plugin."""

    def __init__(self, paths: Sequence[Path], context: str) -> None:
        self._files = os.pathsep.join(map(str, paths))
        self._context = context

    def identity(self, user: Json) -> Identity:
        from kubernetes import client, config

        loaded = client.Configuration()
        try:
            config.load_kube_config(self._files, self._context, loaded)  # type: ignore[no-untyped-call]
        except Exception as error:  # Plugins fail in their own ways.
            raise ConfigError(f"The credential plugin of context {self._context!r} failed: {error}") from None
        authorization = next(iter(loaded.api_key.values()), None)
        files = [Path(name) for name in (loaded.cert_file, loaded.key_file) if name]
        certificate = b"\n".join(read_file(file, "plugin's certificate") for file in files)
        if not authorization and not certificate:
            raise ConfigError(f"The credential plugin of context {self._context!r} gave no credentials")
        return Identity(authorization, certificate or None, user.get("as"))
