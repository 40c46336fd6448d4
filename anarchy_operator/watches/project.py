"""Reads the watches file for an operator that is starting."""

import logging
from pathlib import Path

from anarchy_operator.errors import StartupError
from anarchy_operator.resources.manifests import ManifestError
from anarchy_operator.settings import Settings
from anarchy_operator.watches.config import Watch, load_watches

log = logging.getLogger(__name__)


def read_project(path: Path, settings: Settings) -> list[Watch]:
    """The watches, once their warnings are logged."""
    try:
        watches, warnings = load_watches(path, settings.environment)
    except ManifestError as error:
        raise StartupError(str(error)) from None
    for warning in warnings:
        log.warning("%s", warning)
    trusting = [
        watch.gvk.kind for watch in watches if not (watch.mark_unsafe or settings.watches_mark_unsafe)
    ]
    if trusting:
        log.warning(
            "Ansible evaluates templates in the spec of a %s, so whoever can write one runs code as the "
            "operator. Set markUnsafe in the watch, or pass --mark-unsafe.",
            " or ".join(trusting),
        )
    return watches
