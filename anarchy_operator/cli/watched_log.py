"""The output of a watched object's runs, which only the operator has."""

import time

import click

from anarchy_operator.cli.common import EXIT_INTERRUPTED, Failure, note, printable
from anarchy_operator.cli.finding import Found
from anarchy_operator.cli.operator_link import NoAnswer
from anarchy_operator.cli.play_output import PACE, print_output
from anarchy_operator.cli.timings import print_timings
from anarchy_operator.cli.watched_link import WatchedLink
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.watches.report import Answer

# A question through the object is a write, with which one of the play's own can conflict.
_PACE_THROUGH_OBJECT = 5


def print_watched_log(
    client: KubeClient, found: Found, operator_namespace: str, *, follow: bool, timings: bool
) -> None:
    try:
        with WatchedLink(client, found, operator_namespace) as link:
            answer = link.ask(tasks=1) if timings else _print_output(link, follow)
    except KeyboardInterrupt:
        raise click.exceptions.Exit(EXIT_INTERRUPTED) from None
    except NoAnswer as error:
        if not client.get(found.kind, found.namespace, found.name):
            note(f"{found.kind.name} {found.name} is gone.")
            return
        raise Failure(printable(f"There is no log of {found.reference}: {error}.")) from None
    if timings and answer.get("ansibleRun"):
        print_timings(answer["ansibleRun"])
    elif timings:
        raise Failure(printable(f"The operator has no ended play of {found.name}: {answer['standing']}"))
    elif not answer["text"]:
        raise Failure(printable(f"The operator has no output of {found.name}: {answer['standing']}"))


def _print_output(link: WatchedLink, follow: bool) -> Answer:
    offset = 0
    while True:
        answer = link.ask(offset=offset)
        print_output(answer["text"])
        if not follow:
            return answer
        offset = answer["offset"]
        time.sleep(PACE if link.is_direct else _PACE_THROUGH_OBJECT)
