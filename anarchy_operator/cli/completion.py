"""`anarchy completion`: a script with which a shell completes commands and names."""

import click
from click.shell_completion import ShellComplete, get_completion_class

from anarchy_operator.cli.main import COMPLETE_VARIABLE, cli

_KUBECTL_SCRIPT = '#!/bin/sh\nexec kubectl-anarchy completion kubectl --answer -- "$@"'
# The last line of an answer to kubectl says whether the shell may offer file names too.
_FILES, _NO_FILES = ":0", ":4"


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "kubectl"]))
@click.option("--answer", is_flag=True, hidden=True)
@click.argument("words", nargs=-1, metavar="")
def completion(shell: str, answer: bool, words: tuple[str, ...]) -> None:
    """Print a script that completes commands, options and names.

    \b
    bash, in ~/.bashrc:  eval "$(anarchy completion bash)"
    zsh, in ~/.zshrc:    eval "$(anarchy completion zsh)"
    fish:                anarchy completion fish | source

    For `kubectl anarchy`, save the output of `anarchy completion kubectl` on your PATH, as an executable
    named kubectl_complete-anarchy.
    """
    if answer:
        _answer_kubectl(list(words[:-1]), words[-1] if words else "")
    elif completer := get_completion_class(shell):
        click.echo(completer(cli, {}, "anarchy", COMPLETE_VARIABLE).source())
    else:
        click.echo(_KUBECTL_SCRIPT)


def _answer_kubectl(words: list[str], incomplete: str) -> None:
    items = ShellComplete(cli, {}, "anarchy", COMPLETE_VARIABLE).get_completions(words, incomplete)
    for item in items:
        if item.type == "plain":
            click.echo(f"{item.value}\t{item.help}" if item.help else item.value)
    click.echo(_NO_FILES if all(item.type == "plain" for item in items) else _FILES)
