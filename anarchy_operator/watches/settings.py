"""The settings of watches, each named after its environment variable."""

import logging
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from anarchy_operator.errors import StartupError
from anarchy_operator.resources.durations import parse_duration
from anarchy_operator.resources.runner import DEFAULT_RUNNER
from anarchy_operator.resources.validation import problems_in
from anarchy_operator.settings import BindAddress, NameList
from anarchy_operator.watches.config import GVK

log = logging.getLogger(__name__)

MAX_VERBOSITY = 7


def _split_arguments(text: str) -> list[str]:
    enclosed = len(text) > 1 and text[0] == text[-1] == "'"
    return shlex.split(text[1:-1] if enclosed else text)


class WatchSettings(BaseModel):
    model_config = ConfigDict(alias_generator=str.upper, frozen=True)

    watches_file: Path
    # Empty for all.
    watch_namespace: NameList = frozenset()
    watches_runner: str = DEFAULT_RUNNER
    watches_reconcile_period: Annotated[float, BeforeValidator(parse_duration)] = 10 * 3600
    watches_max_concurrent: Annotated[int, Field(ge=1)] | None = None
    watches_verbosity: Annotated[int, Field(ge=0, le=MAX_VERBOSITY)] = 2
    watches_ansible_args: Annotated[list[str], BeforeValidator(_split_arguments)] = []
    watches_log_events: Annotated[Literal["tasks", "everything", "nothing"], BeforeValidator(str.lower)] = (
        "tasks"
    )
    watches_inject_owner_ref: bool = True
    watches_mark_unsafe: bool = False
    ansible_debug_logs: Annotated[bool, BeforeValidator(lambda text: text.lower() in ("true", "t", "1"))] = (
        False
    )

    watches_probe_bind: BindAddress | None = None
    watches_metrics_bind: BindAddress | None = None
    watches_metrics_secure: bool = False
    watches_metrics_require_rbac: bool = False

    # For the variables that are named after a kind.
    environment: Mapping[str, str] = Field(repr=False)

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        """An empty variable counts as unset."""
        given = {name: value.strip() for name, value in environment.items() if value.strip()}
        try:
            settings = cls.model_validate({**given, "ENVIRONMENT": given})
        except ValidationError as error:
            raise StartupError("Bad setting: " + "; ".join(map(str, problems_in(error)))) from None
        if settings.watches_metrics_require_rbac and not settings.watches_metrics_secure:
            raise StartupError(
                "--metrics-require-rbac needs --metrics-secure, or tokens would go unencrypted"
            )
        return settings

    def max_concurrent(self, gvk: GVK, *, all_in_one: bool) -> int | None:
        """Our own CPUs say nothing of what runner pods can do, so with those there is no default limit."""
        own = self._for_kind(gvk, ("MAX_CONCURRENT_RECONCILES", "WORKER"), range(1, 2**31))
        return own or self.watches_max_concurrent or (os.cpu_count() if all_in_one else None)

    def verbosity(self, gvk: GVK) -> int:
        own = self._for_kind(gvk, ("ANSIBLE_VERBOSITY",), range(MAX_VERBOSITY + 1))
        return self.watches_verbosity if own is None else own

    def _for_kind(self, gvk: GVK, prefixes: tuple[str, ...], allowed: range) -> int | None:
        suffix = f"{gvk.kind}_{gvk.group}".upper().replace(".", "_")
        for name in (f"{prefix}_{suffix}" for prefix in prefixes):
            if text := self.environment.get(name):
                if text.isdecimal() and int(text) in allowed:
                    return int(text)
                log.warning("Ignoring %s: %r is not a whole number in its range", name, text)
        return None
