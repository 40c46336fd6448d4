"""A runner's hold on a run."""

from dataclasses import dataclass
from typing import Self

from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import as_mapping


@dataclass(frozen=True)
class Slot:
    """A place in a runner that plays one run at a time."""

    runner: str
    pod: str
    # Absent for the all-in-one runner when the operator is not in a pod.
    pod_uid: str = ""
    id: str = ""
    heartbeats: bool = False


@dataclass(frozen=True)
class Claim:
    run: str
    run_uid: str
    attempt: str
    slot: Slot

    def to_json(self) -> Json:
        slot = self.slot
        return {
            "run": self.run,
            "runUid": self.run_uid,
            "attempt": self.attempt,
            "runner": slot.runner,
            "pod": slot.pod,
            "podUid": slot.pod_uid,
            "slot": slot.id,
            "heartbeats": slot.heartbeats,
        }

    @classmethod
    def from_json(cls, value: object) -> Self | None:
        stored = as_mapping(value)
        run, run_uid, attempt, runner, pod, pod_uid, slot = (
            str(stored.get(key, ""))
            for key in ("run", "runUid", "attempt", "runner", "pod", "podUid", "slot")
        )
        if not (run and attempt and pod):
            return None
        return cls(run, run_uid, attempt, Slot(runner, pod, pod_uid, slot, bool(stored.get("heartbeats"))))
