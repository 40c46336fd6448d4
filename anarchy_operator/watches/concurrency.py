"""How many plays of each kind the all-in-one runner plays at once."""

import os

from anarchy_operator.settings import Settings
from anarchy_operator.watches.config import Watch

_MOST_SLOTS = 1000


def with_slots_for_each_kind(settings: Settings, watches: list[Watch], fitting: int, least: int) -> Settings:
    """Every kind can use its limit at once, since a play may wait for an object of another kind.

    `fitting` plays fit in the container's memory. Its CPU limit does not count: such a wait takes none.
    """
    cpus = os.cpu_count() or 1
    # A second slot lets a play wait for an object of its own kind.
    share = min(fitting, max(2, fitting // max(1, len(watches))))
    default = settings.watches_max_concurrent or (cpus if settings.runner_concurrency else min(cpus, share))
    settings = settings.model_copy(update={"watches_max_concurrent": default})
    total = sum(settings.max_concurrent_of(each.gvk.kind, each.gvk.group) or default for each in watches)
    slots = settings.runner_concurrency or min(max(total, least), _MOST_SLOTS)
    return settings.model_copy(update={"runner_concurrency": slots})
