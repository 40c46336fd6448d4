"""The output of a watched object's runs, which only the operator has."""

import secrets
import time
from contextlib import closing, suppress
from datetime import datetime
from urllib.parse import quote, urlencode

import click

from anarchy_operator.cli.common import EXIT_INTERRUPTED, Failure, current_domain, note, printable
from anarchy_operator.cli.finding import Found
from anarchy_operator.cli.operator_link import NoAnswer, OperatorLink, bearer_token
from anarchy_operator.cli.play_output import PACE, print_output
from anarchy_operator.cli.timings import print_timings
from anarchy_operator.insight import log_pass
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import KubeError
from anarchy_operator.resources.times import format_time, utc_now


class _Proof:
    """Shows the operator a right to the object, with the user's token or else with an annotation."""

    def __init__(self, client: KubeClient, found: Found) -> None:
        self._client = client
        self._found = found
        self._secret = secrets.token_urlsafe()
        self._renew_at: datetime | None = None

    def headers(self) -> dict[str, str]:
        if token := bearer_token(self._client):
            return {"X-Anarchy-Kubernetes-Token": token}
        now = utc_now()
        if not self._renew_at or self._renew_at < now:
            self._annotate(format_time(now + log_pass.LIFETIME))
            self._renew_at = now + log_pass.LIFETIME / 2
        return {"X-Anarchy-Log-Token": self._secret}

    def close(self) -> None:
        if self._renew_at:
            with suppress(KubeError):  # It expires anyway.
                self._annotate(None)

    def _annotate(self, value: str | None) -> None:
        found, name = self._found, log_pass.annotation(current_domain(), self._secret)
        patch = {"metadata": {"annotations": {name: value}}}
        self._client.merge_patch(found.kind, found.raw["metadata"].get("namespace"), found.name, patch)


def print_watched_log(
    client: KubeClient, found: Found, operator_namespace: str, *, follow: bool, timings: bool
) -> None:
    namespace = found.raw["metadata"].get("namespace", "")
    to_operator = client.within(client.timeout)
    to_operator.namespace = operator_namespace
    link, offset = OperatorLink(to_operator), 0
    path = f"/logs/watched/{found.kind.resource}/{quote(found.name, safe='')}"
    try:
        with closing(_Proof(client, found)) as proof:
            while True:
                query = urlencode(
                    {"namespace": namespace, "offset": offset} | ({"tasks": 1} if timings else {})
                )
                answer = link.get(f"{path}?{query}", proof.headers())
                if timings:
                    break
                print_output(answer["text"])
                offset = answer["offset"]
                if not follow:
                    break
                time.sleep(PACE)
    except KeyboardInterrupt:
        raise click.exceptions.Exit(EXIT_INTERRUPTED) from None
    except NoAnswer as error:
        if not client.get(found.kind, namespace, found.name):
            note(f"{found.kind.name} {found.name} is gone.")
            return
        message = f"The operator in the namespace {operator_namespace} gave no log: {error}."
        raise Failure(printable(f"{message} If another runs it, give --operator-namespace.")) from None
    if timings and answer.get("ansibleRun"):
        print_timings(answer["ansibleRun"])
    elif timings:
        raise Failure(printable(f"The operator has no ended play of {found.name}: {answer['standing']}"))
    elif not answer["text"]:
        raise Failure(printable(f"The operator has no output of {found.name}: {answer['standing']}"))
