"""How many plays fit in the container's CPU and memory limits."""

import math
from pathlib import Path

DEFAULT_SLOTS = 4

# Plays mostly wait for other systems.
_SLOTS_PER_CPU = 2
_MIB = 1024 * 1024
_RESERVED_MEMORY = 192 * _MIB
_MEMORY_PER_SLOT = 128 * _MIB


def default_slots(cgroup: Path = Path("/sys/fs/cgroup")) -> tuple[int, str]:
    """The number of slots, and the reason for it."""
    choices = [(DEFAULT_SLOTS, "the default")]
    if cpus := _cpu_limit(cgroup):
        choices.append((math.ceil(cpus * _SLOTS_PER_CPU), f"the CPU limit is {cpus:g}"))
    if memory := _number(cgroup / "memory.max") or _number(cgroup / "memory/memory.limit_in_bytes"):
        fitting = max(1, (memory - _RESERVED_MEMORY) // _MEMORY_PER_SLOT)
        choices.append((fitting, f"the memory limit is {memory // _MIB} MiB"))
    return min(choices, key=lambda choice: choice[0])


def _cpu_limit(cgroup: Path) -> float | None:
    quota = _number(cgroup / "cpu.max") or _number(cgroup / "cpu/cpu.cfs_quota_us")
    period = _number(cgroup / "cpu.max", field=1) or _number(cgroup / "cpu/cpu.cfs_period_us")
    return quota / period if quota and period else None


def _number(path: Path, field: int = 0) -> int | None:
    """None for no limit, which cgroup v2 spells `max` and v1 `-1`."""
    try:
        number = int(path.read_text().split()[field])
    except (OSError, ValueError, IndexError):
        return None
    return number if number > 0 else None
