"""The loopback proxy through which a reconcile reaches Kubernetes, with the runner's credentials."""

import base64
import json
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qs, quote, urlsplit

from anarchy_operator.execution.watches.ownership import Address, is_marked_for_kind, marks
from anarchy_operator.execution.watches.relay import Relay, Streams, send
from anarchy_operator.kube.client import KubeClient, api_path
from anarchy_operator.kube.discovery import ServedKind, served_kinds
from anarchy_operator.kube.errors import Forbidden, KubeError
from anarchy_operator.listener import Handler
from anarchy_operator.protocol import OWNER_MANAGER, ObjectId
from anarchy_operator.resources.kinds import Json, Kind
from anarchy_operator.resources.view import as_mapping

log = logging.getLogger(__name__)

_WATCHABLE = frozenset({"get", "list", "watch"})


@dataclass
class Session:
    """One run's use of the proxy."""

    # None if objects are not to be marked.
    owner: ObjectId | None
    # Kinds that need no report. None if none does.
    known: set[str] | None
    # Returns whether the operator has heard.
    report: Callable[[Kind, str], bool]
    timeout: float
    secret: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)
    streams: Streams = field(default_factory=Streams)
    reported: set[tuple[Kind, str]] = field(default_factory=set)

    def follows(self, kind: Kind) -> bool:
        """Whether the operator has yet to hear of this kind."""
        return self.known is not None and f"{kind.api_version}/{kind.name}" not in self.known

    def note_dependent(self, kind: Kind, namespace: str) -> None:
        if self.follows(kind) and (kind, namespace) not in self.reported and self.report(kind, namespace):
            self.reported.add((kind, namespace))


class Proxy:
    def __init__(self, client: KubeClient, port: int) -> None:
        self._client = client
        self._relay = Relay(client.credentials)
        self._port = port
        self._lock = threading.Lock()
        self._sessions: dict[str, Session] = {}
        self._served: dict[tuple[str, str], dict[str, ServedKind]] = {}

    @contextmanager
    def open(self, session: Session) -> Iterator[Json]:
        """Yields a kubeconfig, which is good until this ends."""
        with self._lock:
            self._sessions[session.secret] = session
        try:
            # kubectl sends a user's credentials only over TLS, but those in the URL always.
            yield {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "proxy",
                "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "run"}}],
                "clusters": [
                    {
                        "name": "proxy",
                        "cluster": {"server": f"http://{session.secret}@127.0.0.1:{self._port}"},
                    }
                ],
                "users": [{"name": "run", "user": {"username": session.secret, "password": "unused"}}],
            }
        finally:
            with self._lock:
                del self._sessions[session.secret]
            session.streams.end()

    def respond(self, request: Handler) -> None:
        session = self._sessions.get(_username(request.headers.get("Authorization", "")))
        if not session:
            return _refuse(request, 401, "Unauthorized", "this kubeconfig belongs to no run that is going on")
        if not request.path.startswith("/"):
            return _refuse(request, 400, "BadRequest", "this proxy leads only to the Kubernetes API")
        try:
            return self._pass_on(request, session, request.read_body())
        except KubeError as error:
            return _refuse(request, error.status or 502, "InternalError", str(error))

    def _pass_on(self, request: Handler, session: Session, body: bytes) -> None:
        if "upgrade" in request.headers.get("Connection", "").lower():
            return self._relay.tunnel(request, body, session.streams)
        address, query = Address.of(request.path), parse_qs(urlsplit(request.path).query)
        is_for_one = address and (bool(address.name) != (request.command == "POST")) and "watch" not in query
        may_create = request.command in ("POST", "PUT", "PATCH")
        owner = session.owner
        kind = self._kind_at(address) if owner and address and is_for_one else None
        if not (
            owner
            and address
            and kind
            and (may_create or (request.command == "GET" and session.follows(kind)))
        ):
            return self._relay.stream(request, body, session.streams, session.timeout)

        if request.command == "POST":
            body = _marked(body, owner, address.namespace)
            session.note_dependent(kind, address.namespace)
        # A mark can be added only to what we can read.
        as_json = may_create and "protobuf" in request.headers.get("Accept", "")
        response = self._relay.fetch(request, body, session.timeout, as_json=as_json)
        data = response.data
        if response.status == 201 or (response.status == 200 and session.follows(kind)):
            obj = _parsed(data)
            is_new = response.status == 201 and "dryRun" not in query and obj.get("kind") == kind.name
            if is_new or is_marked_for_kind(owner, as_mapping(obj.get("metadata"))):
                session.note_dependent(kind, address.namespace)
            if is_new and (marked := self._mark_afterwards(owner, kind, obj)):
                data = json.dumps(marked).encode()
        return send(request, response, data)

    def _mark_afterwards(self, owner: ObjectId, kind: Kind, obj: Json) -> Json | None:
        """Only the answer tells whether a PUT or an apply has created the object.

        A mark in an applied body would also belong to the applier, whose next apply would remove it.
        """
        metadata = obj["metadata"]
        changes = marks(owner, metadata, metadata.get("namespace", ""))
        if metadata | changes == metadata:
            return None
        path, query = _path_of(kind, metadata), {"fieldManager": OWNER_MANAGER}
        try:
            try:
                patch = {"metadata": changes | {"uid": metadata["uid"]}}
                merge = "application/merge-patch+json"
                return self._client.request("PATCH", path, body=patch, query=query, content_type=merge)
            except Forbidden:
                return self._client.request(
                    "PUT", path, body=obj | {"metadata": metadata | changes}, query=query
                )
        except KubeError as error:
            log.warning(
                "Cannot mark the new %s %s as %s's: %s", kind.name, metadata["name"], owner.name, error
            )
            return None

    def _kind_at(self, address: Address) -> Kind | None:
        """None also for a kind that could not be watched, such as a review."""
        group = address.group, address.version
        if address.plural not in self._served.get(group, ()):
            self._served[group] = {each.kind.plural: each for each in served_kinds(self._client, *group)}
        served = self._served[group].get(address.plural)
        return served.kind if served and served.verbs >= _WATCHABLE else None


def _path_of(kind: Kind, metadata: Json) -> str:
    scope = f"/namespaces/{metadata['namespace']}" if kind.namespaced else ""
    return f"{api_path(kind.group, kind.version)}{scope}/{kind.plural}/{quote(metadata['name'], safe='')}"


def _marked(body: bytes, owner: ObjectId, namespace: str) -> bytes:
    """A body that is not JSON stays as it is, and its object is marked afterwards."""
    if not (obj := _parsed(body)):
        return body
    metadata = as_mapping(obj.get("metadata"))
    return json.dumps(obj | {"metadata": metadata | marks(owner, metadata, namespace)}).encode()


def _parsed(data: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        return as_mapping(json.loads(data))
    return {}


def _username(authorization: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(authorization.partition(" ")[2]).decode().partition(":")[0]
    return ""


def _refuse(request: Handler, code: int, reason: str, message: str) -> None:
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason}
    request.answer(code, json.dumps(status | {"message": message}), "application/json")
