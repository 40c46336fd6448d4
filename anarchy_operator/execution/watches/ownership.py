"""What a request to Kubernetes addresses, and how an object is marked as another's. No I/O."""

import re
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

from anarchy_operator.protocol import OWNER_ANNOTATION, OWNER_TYPE_ANNOTATION, ObjectId
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import as_mapping

_PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/(?P<version>[^/]+)"
    r"(?:/namespaces/(?P<namespace>[^/]+)(?!/(?:status|finalize)$))?"
    r"/(?P<plural>[^/]+)(?:/(?P<name>[^/]+))?"
)


class Address(NamedTuple):
    """A collection, or with a name one object. Never a subresource."""

    group: str
    version: str
    namespace: str
    plural: str
    name: str

    @classmethod
    def of(cls, target: str) -> Self | None:
        match = _PATH.fullmatch(urlsplit(target).path.rstrip("/"))
        return cls(**{key: unquote(part or "") for key, part in match.groupdict().items()}) if match else None


def marks(owner: ObjectId, metadata: Json, namespace: str) -> Json:
    """The keys of the metadata to replace, for an object created in this namespace or in none."""
    if owner.namespace not in ("", namespace):
        added = {OWNER_ANNOTATION: f"{owner.namespace}/{owner.name}", OWNER_TYPE_ANNOTATION: _type_of(owner)}
        return {"annotations": as_mapping(metadata.get("annotations")) | added}
    references = _references(metadata)
    if any(as_mapping(reference).get("uid") == owner.uid for reference in references):
        return {}
    api_version = f"{owner.group}/{owner.version}".removeprefix("/")
    own = {"apiVersion": api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
    return {"ownerReferences": [*references, own]}


def is_marked_for_kind(owner: ObjectId, metadata: Json) -> bool:
    return as_mapping(metadata.get("annotations")).get(OWNER_TYPE_ANNOTATION) == _type_of(owner) or any(
        (reference["apiVersion"].rpartition("/")[0], reference["kind"]) == (owner.group, owner.kind)
        for reference in _references(metadata)
    )


def _type_of(owner: ObjectId) -> str:
    return f"{owner.kind}.{owner.group}".removesuffix(".")


def _references(metadata: Json) -> list[Json]:
    references = metadata.get("ownerReferences")
    return references if isinstance(references, list) else []
