"""How a watched object stands. Only its metadata and conditions are read, since it may be a Secret."""

from anarchy_operator.insight.explain import IDLE, PAUSED, Standing
from anarchy_operator.resources.domain import Domain
from anarchy_operator.resources.kinds import Json, Kind
from anarchy_operator.resources.times import parse_time
from anarchy_operator.resources.view import as_mapping, as_time
from api.dashboard.rows import Row, phase_of, row_of

_UNKNOWN = "Unknown"


def conditions_of(obj: Json) -> list[Json]:
    found = as_mapping(obj.get("status")).get("conditions")
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def watched_row(domain: Domain, kind: Kind, obj: Json) -> Row:
    metadata = obj["metadata"]
    labels = metadata.get("labels") or {}
    conditions = {str(each.get("type")): each for each in conditions_of(obj)}
    holding = {name: each for name, each in conditions.items() if each.get("status") == "True"}
    condition = holding.get("Failure") or holding.get("Running") or {}
    if domain.ignore_label in labels:
        reason, condition = PAUSED, {"message": "nothing starts until it is resumed"}
    elif "Failure" in holding:
        reason = "RunFailed"
    elif "Running" not in conditions:
        # As with `manageStatus: false`. Then only the leader knows whether its runs fail.
        reason, condition = _UNKNOWN, {"message": "its status does not tell how its runs go; its page does"}
    else:
        # `Running` stays true between runs, with another reason.
        reason = "Running" if condition.get("reason") == "Running" else IDLE
    deleting = "deletionTimestamp" in metadata
    found = Standing(
        name=metadata["name"],
        governor=kind.name,
        state="",
        work="",
        reason="Deleting" if deleting and reason in (IDLE, _UNKNOWN) else reason,
        message=str(condition.get("message", "")),
        failing=reason == "RunFailed",
        since=as_time(condition.get("lastTransitionTime")) or parse_time(metadata["creationTimestamp"]),
    )
    phase = "unknown" if reason == _UNKNOWN and not deleting else phase_of(found, deleting=deleting)
    return row_of(found, phase, labels, metadata.get("namespace", ""), kind.resource)


class WatchedRows:
    """Works out a row again only when its object has changed."""

    def __init__(self) -> None:
        self._known: dict[Kind, dict[str, Row]] = {}

    def read(self, domain: Domain, kind: Kind, objects: list[Json]) -> list[Row]:
        earlier, known = self._known.get(kind, {}), {}
        for obj in objects:
            key = "{uid}/{resourceVersion}".format_map(obj["metadata"])
            known[key] = earlier.get(key) or watched_row(domain, kind, obj)
        self._known[kind] = known
        return list(known.values())
