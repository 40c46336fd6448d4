"""A watched object as its watch sees it. No I/O and no clock."""

import hashlib
import json
import re
from collections.abc import Hashable
from typing import NamedTuple

from anarchy_operator.kube.selectors import parse_selector
from anarchy_operator.resources.conditions import conditions_in
from anarchy_operator.resources.domain import Domain
from anarchy_operator.resources.durations import parse_duration
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import View, as_mapping
from anarchy_operator.watches.conditions import OWN_TYPES
from anarchy_operator.watches.config import GVK, Watch

_PREFIXES = ("ansible.sdk.operatorframework.io/", "ansible.operator-sdk/")


class Key(NamedTuple):
    gvk: GVK
    # Empty for a cluster-scoped object.
    namespace: str
    name: str

    def __str__(self) -> str:
        """Also the name of its runs."""
        return ".".join(filter(None, [self.gvk.kind.lower(), self.namespace, self.name]))


class Watched(View):
    def __init__(self, domain: Domain, watch: Watch, raw: Json) -> None:
        super().__init__(domain, raw)
        self.watch = watch
        self.status = as_mapping(self.status)
        self.conditions = conditions_in(self.status)

    @property
    def has_finalizer(self) -> bool:
        return self.watch.finalizer is not None and self.watch.finalizer.name in self.finalizers

    @property
    def selected(self) -> bool:
        return parse_selector(self.watch.selector)(self.labels)

    @property
    def why_skipped(self) -> str | None:
        """Why no run may start, whatever triggers one."""
        if self.ignored:
            return f"Paused until the label {self.domain.ignore_label} is removed"
        if self.deleting:
            return None if self.has_finalizer else "Being deleted, with no finalizer of this watch to run"
        return (
            None if self.selected else f"Its labels do not match the watch's selector {self.watch.selector}"
        )

    @property
    def period_problem(self) -> str | None:
        try:
            self.period(0)
        except ValueError as error:
            return f"Unable to parse reconcile period annotation: {error}"
        return None

    def period(self, default: float) -> float:
        """In seconds; not positive if there are no periodic runs."""
        text = self._annotation("reconcile-period")
        return self.watch.reconcile_period or default if text is None else parse_duration(text)

    def number(self, annotation: str, default: int) -> int:
        text = self._annotation(annotation) or ""
        return max(0, int(text)) if re.fullmatch(r"[-+]?[0-9]{1,9}", text) else default

    @property
    def fingerprint(self) -> Hashable:
        """Differs between two states of the object exactly if the change triggers a run."""
        generation = self.metadata.get("generation")
        return (
            generation or digest(self._content()),
            digest(self._others(self.annotations)) if self.watch.watch_annotations_changes else None,
            self.annotations.get(self.domain.rerun_annotation),
            self.deleting,
            self.period_problem,
        )

    def _annotation(self, name: str) -> str | None:
        return next(
            (self.annotations[key] for prefix in _PREFIXES if (key := prefix + name) in self.annotations),
            None,
        )

    def _content(self) -> Json:
        """All but what changes with our own writes, and the metadata that steers us."""
        metadata = {"resourceVersion": None, "managedFields": None, "labels": self._others(self.labels)}
        metadata["annotations"] = self._others(self.annotations)
        conditions = [each for each in self.conditions if each.get("type") not in OWN_TYPES]
        status = self.status | {"conditions": conditions}
        return self.raw | {"metadata": self.metadata | metadata, "status": status}

    def _others(self, entries: dict[str, str]) -> dict[str, str]:
        return {key: value for key, value in entries.items() if not key.startswith(f"{self.domain.name}/")}


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]
