"""`anarchy status`."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import click

from anarchy_operator.cli.common import (
    cluster_options,
    current_domain,
    note,
    one_line,
    output_option,
    print_structured,
    printable,
    selector_option,
)
from anarchy_operator.cli.following import Informers
from anarchy_operator.cli.operator_link import service_name
from anarchy_operator.cli.overview import Overview, fitted
from anarchy_operator.insight.explain import Standing
from anarchy_operator.kube.client import KubeClient
from anarchy_operator.kube.errors import Forbidden, NotFound
from anarchy_operator.resources.kinds import LEASE, Json, Kind
from anarchy_operator.resources.times import utc_now

# A burst of changes is drawn once.
_SHORTEST_FRAME = 0.2


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep the list up to date until Ctrl-C.")
@click.option("--failing", is_flag=True, help="List only the subjects that are failing.")
@click.option("-A", "--all-namespaces", is_flag=True, help="List every namespace.")
@selector_option
@output_option
@cluster_options
def status(
    client: KubeClient,
    watch: bool,
    failing: bool,
    all_namespaces: bool,
    selector: str | None,
    output: str | None,
) -> None:
    """List the subjects with their state, work and wait, failing ones first. Then runners and limits."""
    domain, namespace = current_domain(), None if all_namespaces else client.namespace
    where = "any namespace" if all_namespaces else f"the namespace {namespace}"
    nothing = f"No {'failing ' * failing}subjects{f' match {selector}' if selector else ''} in {where}."

    def overview(objects: dict[Kind, list[Json]]) -> Overview:
        found = Overview.of(domain, namespace, objects)
        return replace(found, subjects=[each for each in found.subjects if each[1].failing or not failing])

    objects = _read(client, namespace, selector)
    if not watch:
        _print(overview(objects), output, all_namespaces, nothing)
        return
    with Informers(client) as watches:
        narrowing: dict[Kind, Json] = {
            domain.subjects: {"selector": selector},
            LEASE: {"name": service_name()},
        }
        informers = {kind: watches.add(kind, namespace, **narrowing.get(kind, {})) for kind in objects}
        frames = _frames(watches, lambda: overview({kind: each.all() for kind, each in informers.items()}))
        if output:
            _stream_documents(frames, output)
        elif sys.stdout.isatty():
            _redraw(frames, all_namespaces, nothing)
        else:
            _stream_rows(frames, all_namespaces)


def _read(client: KubeClient, namespace: str | None, selector: str | None) -> dict[Kind, list[Json]]:
    domain = current_domain()
    objects = {domain.subjects: list(client.list(domain.subjects, namespace, label_selector=selector))}
    for kind in (domain.governors, domain.runners, domain.communes, LEASE):
        with suppress(Forbidden, NotFound):
            named = f"metadata.name={service_name()}" if kind == LEASE else None
            objects[kind] = list(client.list(kind, namespace, field_selector=named))
    return objects


def _print(overview: Overview, output: str | None, namespaces: bool, nothing: str) -> None:
    if output:
        print_structured(overview.document(), output)
        return
    if overview.subjects:
        click.echo("\n".join(overview.subject_lines(utc_now(), namespaces=namespaces)))
    else:
        note(nothing)
    for line in overview.capacity_lines(namespaces=namespaces):
        click.echo(line)
    for warning in overview.warnings:
        _warn(warning)


def _warn(warning: str) -> None:
    click.secho(f"Warning: {printable(one_line(warning))}", fg="yellow", err=True)


def _frames(watches: Informers, overview: Callable[[], Overview]) -> Iterator[Overview]:
    while True:
        started = time.monotonic()
        yield overview()
        # However many subjects there are, most of the time is spent resting.
        time.sleep(max(_SHORTEST_FRAME, 4 * (time.monotonic() - started)))
        watches.wait()


def _stream_documents(frames: Iterator[Overview], output: str) -> None:
    last = None
    for frame in frames:
        if frame != last:
            click.echo("---\n" if output == "yaml" else "", nl=False)
            print_structured(frame.document(), output)
        last = frame


def _stream_rows(frames: Iterator[Overview], namespaces: bool) -> None:
    """As `kubectl get -w` does, a row for each change."""
    known: dict[tuple[str, str], Standing] = {}
    warnings: list[str] = []
    for count, frame in enumerate(frames):
        current = {(namespace, each.name): each for namespace, each in frame.subjects}
        changed = [(key[0], each) for key, each in current.items() if known.get(key) != each]
        for key in sorted(known.keys() - current.keys()):
            gone = replace(known[key], reason="Gone", work="", message="it is no longer in this list")
            changed.append((key[0], replace(gone, since=utc_now())))
        # With all the others, so that the columns keep their widths.
        lines = replace(frame, subjects=changed + frame.subjects).subject_lines(
            utc_now(), namespaces=namespaces
        )
        for line in lines[bool(count) : len(changed) + 1]:
            click.echo(line)
        for warning in (each for each in frame.warnings if each not in warnings):
            _warn(warning)
        known, warnings = current, frame.warnings


def _redraw(frames: Iterator[Overview], namespaces: bool, nothing: str) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        for frame in frames:
            head = [click.style(fitted(printable(one_line(each))), fg="yellow") for each in frame.warnings]
            foot = frame.capacity_lines(namespaces=namespaces)
            room = max(5, shutil.get_terminal_size().lines - len(head) - len(foot) - 3)
            shown = replace(frame, subjects=frame.subjects[:room])
            hidden = f" ({len(frame.subjects) - room} not shown)" if frame.subjects[room:] else ""
            body = [*shown.subject_lines(utc_now(), namespaces=namespaces), frame.tally() + hidden]
            lines = [*head, *(body if frame.subjects else [nothing]), *foot]
            live.update(Text.from_ansi("\n".join(lines), no_wrap=True), refresh=True)
