"""The list's line for a watched object."""

from anarchy_operator.insight.watched import watched_standing
from anarchy_operator.resources.domain import Domain
from anarchy_operator.resources.kinds import Json, Kind
from api.dashboard.rows import Row, phase_of, row_of


def watched_row(domain: Domain, kind: Kind, obj: Json) -> Row:
    metadata, found = obj["metadata"], watched_standing(domain, obj)
    phase = phase_of(found, deleting="deletionTimestamp" in metadata)
    return row_of(found, phase, metadata.get("labels") or {}, metadata.get("namespace", ""), kind.resource)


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
