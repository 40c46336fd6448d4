"""The `anarchy` command. A command's module is imported only when it is used."""

import importlib

import click

# Where each command is, and its line in `--help`.
_COMMANDS = {
    "Run the operator": {
        "serve": ("serve", "Run the operator."),
        "crds": ("serve", "Print the CustomResourceDefinitions."),
        "demo": ("local", "Take an example subject through its life on a local control plane."),
        "dev": ("local", "Run a local control plane and the operator, and apply files as they are saved."),
    },
    "Locks": {
        "lock": ("locks", "Run a command while holding a lock."),
        "locks": ("locks", "List the locks that are held."),
    },
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in _COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for section in _COMMANDS.values():
            if cmd_name in section:
                module = importlib.import_module(f"{__package__}.{section[cmd_name][0]}")
                command: click.Command = getattr(module, cmd_name)
                return command
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in _COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name, summary) for name, (_, summary) in section.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="anarchy-operator")
def cli() -> None:
    """Write Kubernetes operators in Ansible."""
