"""`anarchy demo` and `anarchy dev`: the operator on this machine, without a cluster."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import click
from rich.console import Console

from anarchy_operator.local import LocalError
from anarchy_operator.local.demo import run_demo
from anarchy_operator.local.dev import default_state_directory, run_dev
from anarchy_operator.local.node.rules import Rules, read_rules
from anarchy_operator.resources.manifests import ManifestError
from anarchy_operator.watches.config import load_watches


@click.command()
def demo() -> None:
    """Take an example subject through its life on a temporary local control plane.

    Needs no cluster. The first run downloads Kubernetes and etcd into your cache directory.
    """
    with _supervising():
        run_demo(Console(highlight=False, soft_wrap=True))


@click.command()
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--reset", is_flag=True, help="Forget every object from earlier starts.")
@click.option(
    "--state-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=default_state_directory,
    show_default="~/.local/state/anarchy",
    help="Where objects are kept between starts. Give each project its own to keep them apart.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    help="The operator's port on 127.0.0.1. By default 5000, or another if that is taken.",
)
@click.option(
    "--watches-file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also serve this Operator SDK project. Give its CRDs among the FILES.",
)
@click.option(
    "--node/--no-node",
    default=True,
    help="Simulate a node, on which pods become ready and Jobs complete. It runs no container.",
)
@click.option(
    "--node-rules",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Rules that make simulated pods fail or wait, and give them logs and answers to exec.",
)
def dev(
    files: tuple[Path, ...],
    reset: bool,
    state_dir: Path,
    port: int | None,
    watches_file: Path | None,
    node: bool,
    node_rules: Path | None,
) -> None:
    """Run a local control plane and the operator until Ctrl-C.

    Applies FILES, which may be directories, and applies them again when they are saved. Plays find the
    roles/ and collections/ of the current directory, and are administrators of the local control plane.
    """
    warn = partial(click.secho, fg="red", err=True)
    with suppress(KeyboardInterrupt), _supervising():
        if watches_file:
            load_watches(watches_file, os.environ)  # A mistake should not have to wait for the control plane.
        rules = read_rules(node_rules) if node_rules else Rules()
        run_dev(
            files,
            state_dir,
            port=port,
            reset=reset,
            say=click.echo,
            warn=warn,
            watches_file=watches_file,
            node_rules=rules if node else None,
        )


@contextmanager
def _supervising() -> Iterator[None]:
    """Clean up after any request to end, and turn a failure into a message."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Honour nohup.
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except (LocalError, ManifestError, OSError) as error:
        raise click.ClickException(str(error)) from error
