#!/usr/bin/env python3
"""The operator's entry point and the `anarchy` command. Run as a script with no arguments, it serves."""

import os
import sys

from anarchy_operator.cli.main import cli


def serve() -> None:
    """Wire the parts together and run them. They are imported here so that other commands start quickly."""
    from anarchy_operator.controller import preflight
    from anarchy_operator.controller.operator import Operator
    from anarchy_operator.controller.settings import Settings
    from anarchy_operator.logs import configure_logging
    from api import server

    settings = Settings.read(os.environ)
    configure_logging(settings.log_level, settings.log_format)
    client = preflight.connect(settings)
    preflight.check_installation(client, settings)
    client.close()
    server.serve(settings, lambda: Operator(client, settings))


def main(arguments: list[str] | None = None) -> None:
    cli.main(arguments, prog_name="anarchy", obj=serve)


if __name__ == "__main__":
    main(sys.argv[1:] or ["serve"])
