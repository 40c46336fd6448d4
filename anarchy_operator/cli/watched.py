"""Finding the kinds that are watched, and reading how their objects stand."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from anarchy_operator.cli.common import current_domain, note
from anarchy_operator.cli.finding import Found, api_groups
from anarchy_operator.cli.operator_link import NoAnswer, leader_of
from anarchy_operator.cli.watched_link import WatchedLink
from anarchy_operator.insight.explain import Explanation
from anarchy_operator.insight.watched import explain_watched, has_operator_conditions, watched_standing
from anarchy_operator.kube.client import KubeClient, api_path
from anarchy_operator.kube.discovery import find_kind, served_kinds
from anarchy_operator.kube.errors import Forbidden, KubeError
from anarchy_operator.kube.lease_record import LOCK_LABEL
from anarchy_operator.resources.kinds import EVENT, LEASE, Json, Kind, is_custom_group
from anarchy_operator.resources.times import utc_now
from anarchy_operator.watches.report import EVENT_SOURCE, Answer

OWN_EVENTS = f"source={EVENT_SOURCE}"
# Of each custom kind, a search looks at this many objects.
_SAMPLE = 20
_SEARCH_SECONDS = 5
_SEARCHES_AT_ONCE = 8


def ask_operator(link: WatchedLink, **query: int) -> Answer | None:
    try:
        return link.ask(**query)
    except NoAnswer as error:
        note(f"Only its status and its Events were read: {error}.")
        return None


def explain(
    client: KubeClient, found: Found, operator_namespace: str | None, options: str = ""
) -> Explanation:
    with WatchedLink(client, found, operator_namespace) as link:
        answer = ask_operator(link)
    standing = watched_standing(current_domain(), found.raw, () if answer else events_of(client, found))
    return explain_watched(
        standing, answer["report"] if answer else None, utc_now(), found.reference, options
    )


def events_of(client: KubeClient, found: Found) -> list[Json]:
    return watch_events(
        client, found.namespace or "default", f"involvedObject.uid={found.raw['metadata']['uid']}"
    )


def watch_events(client: KubeClient, namespace: str | None, *selectors: str) -> list[Json]:
    with suppress(Forbidden):
        selector = ",".join([OWN_EVENTS, *selectors])
        return list(client.list(EVENT, namespace, field_selector=selector))
    return []


def watched_kinds(client: KubeClient, namespace: str | None, events: list[Json]) -> list[Kind]:
    """Those that leaders name in their Leases, or else those whose objects have an operator's conditions."""
    leaders = []
    with suppress(Forbidden):
        held = map(leader_of, client.list(LEASE, namespace, label_selector=f"{LOCK_LABEL}=held"))
        leaders = [each.data for each in held if each and "url" in each.data]
    named = {name for data in leaders for name in str(data.get("watches", "")).split()}
    about = (event["involvedObject"] for event in events)
    named |= {f"{each.get('apiVersion')}/{each.get('kind')}" for each in about}
    kinds = [*filter(None, (_kind_named(client, name) for name in sorted(named)))]
    if not leaders:
        kinds += _search(client.within(_SEARCH_SECONDS), namespace)
    # One version of each.
    return list({kind.resource: kind for kind in kinds if kind.group != current_domain().name}.values())


def _kind_named(client: KubeClient, name: str) -> Kind | None:
    api_version, _, kind = name.rpartition("/")
    group, _, version = api_version.rpartition("/")
    return find_kind(client, group, version, kind)


def _search(client: KubeClient, namespace: str | None) -> Iterable[Kind]:
    def is_watched(kind: Kind) -> bool:
        scope = f"/namespaces/{namespace}" if namespace else ""
        path = f"{api_path(kind.group, kind.version)}{scope}/{kind.plural}"
        with suppress(KubeError):
            return any(
                map(has_operator_conditions, client.request("GET", path, query={"limit": _SAMPLE})["items"])
            )
        return False

    def in_group(group: tuple[str, str]) -> list[Kind]:
        with suppress(KubeError):  # An aggregated API that is down is no reason to stop looking.
            served = (each.kind for each in served_kinds(client, *group) if "watch" in each.verbs)
            return [kind for kind in served if (kind.namespaced or not namespace) and is_watched(kind)]
        return []

    groups = [
        each for each in api_groups(client) if is_custom_group(each[0]) and each[0] != current_domain().name
    ]
    with ThreadPoolExecutor(_SEARCHES_AT_ONCE) as pool:
        return [kind for kinds in pool.map(in_group, groups) for kind in kinds]
