"""`anarchy run`."""

import math
from datetime import datetime

import click

from anarchy_operator.cli.common import (
    EXIT_NOT_FOUND,
    Failure,
    cluster_options,
    did_you_mean,
    note,
    output_option,
    print_structured,
    printable,
    variables_option,
    wait_options,
)
from anarchy_operator.cli.finding import complete_action_type, complete_subject, find_subject
from anarchy_operator.cli.following import Informers, SubjectWatch
from anarchy_operator.cli.logs import follow_plays
from anarchy_operator.cli.operator_link import note_missing_operator
from anarchy_operator.cli.play_output import PlayPrinter
from anarchy_operator.governors.rules.state import State
from anarchy_operator.insight.explain import relative
from anarchy_operator.insight.reading import read_governor
from anarchy_operator.insight.steering import schedule
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.resources.action import Action
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.run import Run
from anarchy_operator.resources.subject import Subject
from anarchy_operator.resources.times import format_time, resolve_after, utc_now


def _moment(context: click.Context, parameter: click.Parameter, value: str | None) -> datetime | None:
    try:
        return None if value is None else resolve_after(value, utc_now())
    except ValueError as error:
        raise click.BadParameter(str(error).removeprefix("after ")) from None


@click.command()
@click.argument("name", metavar="SUBJECT", shell_complete=complete_subject)
@click.argument("action_type", metavar="ACTION", shell_complete=complete_action_type)
@variables_option
@click.option(
    "--after", metavar="TIME", callback=_moment, help="When it is due: 1h30m, or 2026-01-02T03:04:05Z."
)
@click.option("-f", "--follow", is_flag=True, help="Wait, and print the output of its plays.")
@wait_options("the action has finished")
@output_option
@cluster_options
def run(
    client: KubeClient,
    name: str,
    action_type: str,
    variables: Json,
    after: datetime | None,
    follow: bool,
    patience: float | None,
    output: str | None,
) -> None:
    """Schedule one of its governor's actions for a subject.

    A failed play may be tried again for ever, so give --timeout in scripts. After a wait, exits with 1
    unless the action finished as successful, and with 75 if the time ran out.

    \b
    Example:
      anarchy run my-site backup --var keep:=7 --wait
    """
    if follow and output:
        raise click.UsageError("-f and -o cannot share standard output. Use --wait with -o.")
    subject = find_subject(client, name)
    _require_action(client, subject, action_type)
    action = schedule(client, subject, action_type, variables, after)
    due = f" for {format_time(after)}, {relative(after, utc_now())}" if after else ""
    click.echo(f"Action {action.name} is scheduled{due}.", err=bool(output))
    if subject.ignored:
        note(f"{subject.name} is paused, so nothing happens until it is resumed.")
    else:
        note_missing_operator(client)
    failure = None
    if waits := follow or patience is not None:
        last = _await_finish(client, subject, action, math.inf if patience is None else patience, follow)
        action, failure = last.actions.get(action.name, action), _failure(last, action.name)
    if output:
        print_structured(action.raw, output)
    if failure:
        raise Failure(printable(f"Action {action.name} {failure}."))
    if waits:
        click.echo(f"Action {action.name} succeeded.", err=bool(output))


def _require_action(client: KubeClient, subject: Subject, action_type: str) -> None:
    governor = read_governor(client, subject)
    known = governor.actions if governor else subject.status.get("supportedActions")
    if known is not None and action_type not in known:
        message = f"Governor {subject.governor_name} has no action {action_type}."
        choices = did_you_mean(action_type, known) or f" It has: {', '.join(sorted(known)) or 'none'}."
        raise Failure(printable(message + choices), EXIT_NOT_FOUND)


def _await_finish(
    client: KubeClient, subject: Subject, action: Action, patience: float, follow: bool
) -> State:
    def is_over(state: State) -> bool:
        now = state.actions.get(action.name)
        return not now or now.finished

    def runs_of(state: State) -> list[Run]:
        return [run for run in state.runs.values() if run.action_name == action.name]

    if follow:
        return follow_plays(client, subject, PlayPrinter(client), runs_of, is_over, patience)
    with Informers(client) as watches:
        watch = SubjectWatch(watches, client, subject)
        return watch.until(is_over, patience) or watch.remains()


def _failure(last: State, name: str) -> str | None:
    action = last.actions.get(name)
    if action and action.finished:
        ending = f"finished as {action.state}: {action.status.get('message')}"
        return None if action.state == "successful" else ending
    # An action that deletes its own subject can go before it is marked as finished.
    if any(run.action_name == name and "deleteSubject" in run.result for run in last.runs.values()):
        return None
    return "was deleted before it finished"
