"""The plays that `anarchy logs` finds only in the history database."""

from anarchy_operator.cli.common import current_domain, note, one_line
from anarchy_operator.cli.finding import kinds_named
from anarchy_operator.cli.history_link import HistoryLink
from anarchy_operator.cli.play_output import note_gap, print_output
from anarchy_operator.cli.timings import print_timings
from anarchy_operator.history.records import Record
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.resources.times import format_time

_MOST_RECORDS = 1000


def print_stored_play(
    client: KubeClient, reference: str, operator_namespace: str | None, attempt: int | None, *, timings: bool
) -> bool:
    """The latest play of a subject, watched object, run or action. Returns whether there is one."""
    link = HistoryLink(client, operator_namespace)
    plays = (each for each in _records_of(client, link, reference) if each.type == "run" and each.attempt)
    record = next((each for each in plays if attempt in (None, each.attempt)), None)
    if not record:
        return False
    play = link.play(record.id)
    note(f"==> run {record.name}, attempt {record.attempt}, ended {format_time(record.ended)}")
    if timings:
        print_timings(play["ansibleRun"])
        return True
    note_gap(play["outputLength"] - len(play["output"]))
    print_output(play["output"])
    if record.failed:
        note(f"==> {record.outcome}: {one_line(record.message)}")
    return True


def _records_of(client: KubeClient, link: HistoryLink, reference: str) -> list[Record]:
    domain = current_domain()
    kinds, name = kinds_named(client, reference, [domain.subjects, domain.runs, domain.actions], watched=True)
    if kinds[0] not in (domain.runs, domain.actions) and (
        found := link.of_object(kinds[0], name, _MOST_RECORDS)
    ):
        return found
    named = (
        link.search(_MOST_RECORDS, name=name, namespace=client.namespace) if kinds[0] in domain.kinds else []
    )
    if named and named[0].type == "action":
        return link.search(_MOST_RECORDS, subject=named[0].object_name, action=name)
    return named
