"""Asking the operator for what its history database has."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlencode

from anarchy_operator.cli.operator_link import NoAnswer, OperatorLink, bearer_token, leader_of, service_name
from anarchy_operator.history.records import Record
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import Forbidden, NotFound
from anarchy_operator.resources.kinds import LEASE, Json, Kind

_PAGE = 1000
# The shortest that Kubernetes issues.
_TOKEN_SECONDS = 600


class NoHistory(NoAnswer):
    """The operator keeps none, which is no fault."""


class HistoryLink:
    def __init__(self, client: KubeClient, operator_namespace: str | None = None) -> None:
        self._namespace = client.namespace
        self._client = client.within(client.timeout)
        self._client.namespace = operator_namespace or client.namespace

    def search(self, most: int, **query: str | None) -> list[Record]:
        """Newest first."""
        return [Record.from_json(each) for each in self._items(most, query)]

    def of_object(self, kind: Kind, name: str, most: int) -> list[Record]:
        """The records of every object that has had this name."""
        namespace = self._namespace if kind.namespaced else None
        return self.search(most, resource=kind.resource, namespace=namespace, object=name)

    def play(self, record_id: str) -> Json:
        """A record with its tasks and its output."""
        return self._get(f"/history/runs/{record_id}")

    def _items(self, most: int, query: dict[str, str | None]) -> Iterator[Json]:
        while most > 0:
            given = {key: value for key, value in query.items() if value} | {"limit": min(most, _PAGE)}
            page = self._get(f"/history/runs?{urlencode(given)}")
            yield from page["items"]
            query["continue"] = page["continue"]
            most = most - _PAGE if page["continue"] else 0

    def _get(self, target: str) -> Json:
        headers = {"X-Anarchy-Kubernetes-Token": self._token}
        try:
            return self._link.get(target, headers)
        except NoAnswer as error:
            raise (NoHistory(str(error)) if "keeps no history" in str(error) else error) from None

    @cached_property
    def _link(self) -> OperatorLink:
        return OperatorLink(self._client)

    @cached_property
    def _token(self) -> str:
        client = self._client
        with suppress(Forbidden):
            lease = client.get(LEASE, client.namespace, service_name())
            if lease and not ((leader := leader_of(lease)) and leader.data.get("history")):
                raise NoHistory(
                    f"no operator with ANARCHY_HISTORY_URL is at work in the namespace {client.namespace}"
                )
        return bearer_token(client) or self._borrowed_token()

    def _borrowed_token(self) -> str:
        """The operator cannot see a client certificate. Who may do this has the account's rights anyway."""
        client = self._client
        path = f"/api/v1/namespaces/{client.namespace}/serviceaccounts/{service_name()}/token"
        try:
            answer = client.request("POST", path, body={"spec": {"expirationSeconds": _TOKEN_SECONDS}})
        except (Forbidden, NotFound) as error:
            raise NoAnswer(
                f"the history takes a bearer token, and your kubeconfig has none: {error}"
            ) from None
        return str(answer["status"]["token"])
