"""What `anarchy doctor` looks at. It only reads."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import urllib3

from anarchy_operator.controller import preflight
from anarchy_operator.governors.caches import Caches
from anarchy_operator.governors.rules.preview import preview
from anarchy_operator.governors.rules.retention import Family, expired
from anarchy_operator.governors.rules.state import State
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import Forbidden
from anarchy_operator.kube.lease import read_lock
from anarchy_operator.resources.domain import Domain
from anarchy_operator.resources.kinds import DEPLOYMENT, POD, SERVICE, SERVICE_ACCOUNT, Json
from anarchy_operator.resources.subject import Subject
from anarchy_operator.resources.times import utc_now
from anarchy_operator.resources.view import View
from anarchy_operator.service_urls import callback_base_url, service_url
from anarchy_operator.settings import Settings

Level = Literal["ok", "note", "warning", "problem"]

_OUR_LABELS = {"app.kubernetes.io/name": "anarchy", "app.kubernetes.io/component": "operator"}
_NAMED_AT_MOST = 5


@dataclass(frozen=True)
class Finding:
    check: str
    level: Level
    message: str


def installed_settings(client: KubeClient, name: str) -> dict[str, str]:
    """The literal variables of the operator's Deployment, old or new, if there is one to read."""
    try:
        deployment = client.get(DEPLOYMENT, client.namespace, name)
    except Forbidden:
        return {}
    variables = deployment["spec"]["template"]["spec"]["containers"][0].get("env", ()) if deployment else ()
    return {variable["name"]: variable["value"] for variable in variables if "value" in variable}


class Checkup:
    def __init__(self, client: KubeClient, settings: Settings, service_account: str) -> None:
        self._client = client
        self._settings = settings
        self._service_account = service_account
        self._domain = Domain(settings.anarchy_domain)

    def findings(self) -> Iterator[Finding]:
        served = preflight.served_resources(self._client, self._domain)
        if problem := preflight.crd_problem(served, self._domain):
            yield Finding("CRDs", "problem", problem)
            return
        warning = preflight.crd_warning(served, self._domain)
        yield Finding("CRDs", "warning" if warning else "ok", warning or "All five are installed")
        checks = {"Operators": self._operators, "Takeover": self._takeover}
        if self._runs_outside():
            message = (
                f"An operator leads, but it has no pod here and no service account {self._service_account}. "
                "So it runs outside the cluster, and checked its own rights at its start"
            )
            yield Finding("Permissions", "note", message)
        else:
            checks = {"Permissions": self._permissions, "Callback URL": self._callback_url, **checks}
        for check, look in checks.items():
            try:
                yield from (Finding(check, level, message) for level, message in look())
            except Forbidden as error:
                yield Finding(check, "warning", f"You may not check this: {error}")

    def _runs_outside(self) -> bool:
        """As under `anarchy dev`, where neither its credentials nor its settings can be seen from here."""
        client = self._client
        try:
            account = client.get(SERVICE_ACCOUNT, client.namespace, self._service_account)
            return bool(self._leader()) and not account and not self._accounts_in_use()
        except Forbidden:
            return False

    def _accounts_in_use(self) -> list[str]:
        """The service accounts of this operator's pods."""
        selector = ",".join(f"{name}={value}" for name, value in _OUR_LABELS.items())
        try:
            pods = self._client.list(POD, self._client.namespace, label_selector=selector)
            return sorted({pod["spec"].get("serviceAccountName", "default") for pod in pods})
        except Forbidden:
            return []

    def _leader(self) -> str | None:
        lock = read_lock(self._client, *self._settings.leader_lease(self._client.namespace))
        return lock.holder if lock and lock.looks_held(utc_now()) else None

    def _permissions(self) -> Iterator[tuple[Level, str]]:
        if (in_use := self._accounts_in_use()) and self._service_account not in in_use:
            cause = f"The operator runs as {_some(in_use)}, not as {self._service_account}"
            yield "problem", f"{cause}. Give that as --service-account"
            return
        user = f"system:serviceaccount:{self._client.namespace}:{self._service_account}"
        needed = preflight.needed_permissions(self._settings)
        mode = "all-in-one" if self._settings.anarchy_running_all_in_one else "scaled-out"
        if problem := preflight.permission_problem(self._client, needed, user=user):
            yield "problem", f"{problem}. Apply the Role of the {mode} overlay"
        else:
            yield "ok", f"Service account {self._service_account} has all that {mode} mode needs"

    def _callback_url(self) -> Iterator[tuple[Level, str]]:
        client, settings = self._client, self._settings
        base = callback_base_url(client, settings, client.namespace)
        if base == service_url(settings, client.namespace):
            if client.get(SERVICE, client.namespace, settings.anarchy_service):
                yield "ok", f"{base}, which only senders inside the cluster can reach"
            else:
                yield "problem", f"It would be {base}, but there is no Service {settings.anarchy_service}"
            return
        try:
            # Without a token this stores nothing, and any Anarchy turns it down.
            status = urllib3.request("POST", f"{base}/action/doctor", timeout=5, retries=False).status
        except urllib3.exceptions.HTTPError as error:
            yield "warning", f"{base} does not answer from here: {error}"
            return
        if status in (400, 401, 403):
            yield "ok", f"{base} answers"
        else:
            yield "warning", f"{base}/action answers {status}, where an operator would ask for a token"

    def _operators(self) -> Iterator[tuple[Level, str]]:
        client = self._client
        others = [
            pod["metadata"]["name"] for pod in client.list(POD, client.namespace) if self._is_other(pod)
        ]
        if others:
            yield (
                "problem",
                f"Another operator seems to be running, which must be stopped first: {_some(others)}",
            )
        if leader := self._leader():
            yield "ok", f"This operator is running, led by {leader}"
        else:
            yield "note", "This operator is not running"

    def _is_other(self, pod: Json) -> bool:
        """Anarchy v0.25 takes no Lease, so it can only be told by its pods' service account."""
        labels = pod["metadata"].get("labels") or {}
        return (
            pod["spec"].get("serviceAccountName") == self._service_account
            and pod.get("status", {}).get("phase") not in ("Failed", "Succeeded")
            and labels.keys().isdisjoint([self._domain.runner_label, "job-name"])
            and not _OUR_LABELS.items() <= labels.items()
        )

    def _takeover(self) -> Iterator[tuple[Level, str]]:
        client, domain, now = self._client, self._domain, utc_now()
        caches = Caches(client, domain, client.namespace)
        for informer in (caches.governors, caches.subjects, caches.actions, caches.runs):
            for obj in client.list(informer.kind, client.namespace):
                informer.record(obj)
        runners = list(client.list(domain.runners, client.namespace))
        everything = [*caches.subjects.all(), *caches.actions.all(), *caches.runs.all(), *runners]
        views = (View(domain, obj) for obj in everything)
        legacy = sum(domain.legacy_finalizer in view.finalizers and not view.ignored for view in views)
        outcomes: dict[str, list[str]] = defaultdict(list)
        expiring = 0
        for subject in (Subject(domain, raw) for raw in caches.subjects.all()):
            family = (
                caches.governor(subject.governor_name),
                caches.actions_of(subject.name),
                caches.runs_of(subject.name),
            )
            expiring += sum(1 for _ in expired(Family(subject.name, subject, *family), now))
            for outcome in preview(State(now, subject, *family)):
                outcomes[outcome].append(subject.name)
        if legacy:
            yield "note", f"The finalizer {domain.legacy_finalizer} comes off {legacy:,} objects"
        if expiring:
            yield "note", f"{expiring:,} finished runs and actions are past their retention, and are deleted"
        for outcome, names in outcomes.items():
            yield "note", f"These subjects {outcome}: {_some(names)}"
        if not (legacy or expiring or outcomes):
            yield "ok", "Nothing is left to take over, and no work is waiting"


def _some(names: list[str]) -> str:
    more = len(names) - _NAMED_AT_MOST
    return ", ".join(sorted(names)[:_NAMED_AT_MOST]) + (f" and {more:,} more" if more > 0 else "")
