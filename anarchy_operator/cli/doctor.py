"""`anarchy doctor`."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from anarchy_operator.cli.common import (
    EXIT_FAILING,
    Failure,
    cluster_options,
    output_option,
    print_structured,
    printable,
)
from anarchy_operator.errors import StartupError

if TYPE_CHECKING:
    from anarchy_operator.kube.client import KubeClient

_COLOURS = {"ok": "green", "note": "blue", "warning": "yellow", "problem": "red"}
_FROM_THE_SHELL = ("ANARCHY_DOMAIN", "ANARCHY_RUNNING_ALL_IN_ONE", "ANARCHY_SERVICE", "CALLBACK_BASE_URL")


@click.command()
@click.option(
    "--service-account", default="anarchy", show_default=True, help="The operator's service account."
)
@output_option
@cluster_options
def doctor(client: "KubeClient", service_account: str, output: str | None) -> None:
    """Check a namespace before or after installing, and say what a takeover will change.

    It writes nothing. Settings come from the operator's Deployment, unless ANARCHY_DOMAIN,
    ANARCHY_RUNNING_ALL_IN_ONE, ANARCHY_SERVICE or CALLBACK_BASE_URL is set here. Exits 3 on a problem.
    """
    from anarchy_operator.controller.checkup import Checkup, installed_settings
    from anarchy_operator.settings import Settings

    given = {name: os.environ[name] for name in _FROM_THE_SHELL if os.environ.get(name)}
    try:
        settings = Settings.read(installed_settings(client, given.get("ANARCHY_SERVICE", "anarchy")) | given)
    except StartupError as error:
        raise Failure(printable(str(error)), EXIT_FAILING) from error

    findings = []
    for finding in Checkup(client, settings, service_account).findings():
        findings.append(finding)
        if not output:
            level = click.style(f"{finding.level:<8}", fg=_COLOURS[finding.level])
            click.echo(f"{level} {finding.check:<13} {printable(finding.message)}")
    if output:
        print_structured([asdict(finding) for finding in findings], output)
    if any(finding.level == "problem" for finding in findings):
        raise click.exceptions.Exit(EXIT_FAILING)
