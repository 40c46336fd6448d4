"""The probe and metrics ports of an Operator SDK Deployment."""

import os
import ssl
import tempfile
from collections.abc import Callable
from datetime import timedelta
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, generate_latest

from anarchy_operator.errors import StartupError
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import KubeError
from anarchy_operator.listener import Handler, Listener
from anarchy_operator.resources.times import utc_now
from anarchy_operator.watches.settings import WatchSettings

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class Endpoints:
    """Binds at once, so that a taken port ends the start, and serves from `start` on."""

    def __init__(self, client: KubeClient, settings: WatchSettings) -> None:
        self.registries: list[CollectorRegistry] = []
        self._client = client
        self._requires_rbac = settings.watches_metrics_require_rbac
        self._probes = _listen(settings.watches_probe_bind, "health probes")
        self._metrics = _listen(settings.watches_metrics_bind, "metrics")
        if self._metrics and settings.watches_metrics_secure:
            self._metrics.tls = _self_signed()

    def start(self, *, waiting_for: Callable[[], str | None]) -> None:
        def probe(request: Handler) -> None:
            path = urlsplit(request.path).path.rstrip("/")
            if path not in ("/healthz", "/readyz"):
                return request.answer(404, "Not found\n")
            if path == "/readyz" and (cause := waiting_for()):
                return request.answer(503, f"Waiting for {cause}\n")
            return request.answer(200, "ok")

        def metrics(request: Handler) -> None:
            if urlsplit(request.path).path != "/metrics":
                return request.answer(404, "Not found\n")
            if self._requires_rbac and (refusal := self._refusal(request.headers.get("Authorization", ""))):
                return request.answer(*refusal)
            return request.answer(200, b"".join(map(generate_latest, self.registries)), _TEXT_FORMAT)

        for name, listener, respond in (("probes", self._probes, probe), ("metrics", self._metrics, metrics)):
            if listener:
                listener.start(name, respond)

    def _refusal(self, authorization: str) -> tuple[int, str] | None:
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            return 401, "Unauthorized\n"
        try:
            path = "/apis/authentication.k8s.io/v1/tokenreviews"
            status = self._client.request("POST", path, body={"spec": {"token": token.strip()}})["status"]
            if not status.get("authenticated"):
                return 401, "Unauthorized\n"
            user = status["user"]
            spec = {"user": user["username"], **{key: user.get(key) for key in ("uid", "groups", "extra")}}
            spec["nonResourceAttributes"] = {"path": "/metrics", "verb": "get"}
            path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            allowed = self._client.request("POST", path, body={"spec": spec})["status"]["allowed"]
        except KubeError as error:
            return 500, f"Cannot check the token: {error}\n"
        return None if allowed else (403, f"{user['username']} may not get /metrics\n")


def _listen(address: str | None, purpose: str) -> Listener | None:
    if not address:
        return None
    host, _, port = address.rpartition(":")
    try:
        return Listener(host, int(port))
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise StartupError(f"Cannot listen on {address} for {purpose}: {reason}") from None


def _self_signed() -> ssl.SSLContext:
    # Not at the top: few operators need it, and it is large.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), utc_now()
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    builder = x509.CertificateBuilder(
        name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(days=1),
        now + timedelta(days=3650),
    )
    pem = serialization.Encoding.PEM
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:  # The ssl module reads keys only from files.
        file.write(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        file.write(builder.sign(key, hashes.SHA256()).public_bytes(pem))
        file.flush()
        context.load_cert_chain(file.name)
    return context
