"""What the commands that talk to a cluster share: kubectl's options, output formats and error handling."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from anarchy_operator.kube.errors import KubeError
from anarchy_operator.resources.times import parse_interval

if TYPE_CHECKING:
    from anarchy_operator.kube.client import KubeClient

Command = Callable[..., Any]


class Failure(click.ClickException):
    """One message on standard error, and an exit code that scripts can tell from others."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code  # type: ignore[misc]


@dataclass(frozen=True)
class Target:
    """Where the user points us."""

    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None

    def connect(self) -> "KubeClient":
        """A client whose `.namespace` is the chosen one, or else the context's."""
        from anarchy_operator.kube.client import KubeClient  # Not at the top: --help must answer at once.

        client = KubeClient.connect(kubeconfig=self.kubeconfig, context=self.context)
        client.namespace = self.namespace or client.namespace
        return client


def cluster_options(command: Command) -> Command:
    """Add -n, --context and --kubeconfig, and pass the command a `client`. A KubeError ends it cleanly."""

    @click.option("-n", "--namespace", metavar="NAME", help="The namespace. Default: the context's.")
    @click.option("--context", metavar="NAME", help="The kubeconfig context to use.")
    @click.option("--kubeconfig", type=click.Path(), help="The kubeconfig file. Default: KUBECONFIG.")
    @functools.wraps(command)
    def connected(
        *args: Any, namespace: str | None, context: str | None, kubeconfig: str | None, **kwargs: Any
    ) -> Any:
        try:
            return command(*args, client=Target(namespace, context, kubeconfig).connect(), **kwargs)
        except KubeError as error:
            raise Failure(str(error)) from error

    return connected


def output_option(command: Command) -> Command:
    """Add -o, and pass the command `output`: "json", "yaml", or None for people."""
    formats = click.Choice(["json", "yaml"])
    return click.option("-o", "--output", type=formats, help="Print this format instead of text.")(command)


def print_structured(value: object, output: str) -> None:
    if output == "json":
        click.echo(json.dumps(value, indent=2, ensure_ascii=False))
    else:
        import yaml

        click.echo(yaml.safe_dump(value, sort_keys=False, allow_unicode=True), nl=False)


def print_table(headings: list[str], rows: list[list[str]]) -> None:
    """Columns as kubectl prints them: never wrapped, so that grep and awk work."""
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def printable(text: str) -> str:
    """Others' text, with the characters that would steer a terminal spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def seconds(context: click.Context, parameter: click.Parameter, value: str | None) -> float | None:
    """An option's callback that reads an interval such as 90, 2.5s or 1h30m."""
    try:
        return None if value is None else parse_interval(value).total_seconds()
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
