"""Tidying that can wait: deleting what has expired, and whatever has no subject."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from anarchy_operator.plays.steps import Delete, Edit, Step, batch, edit_metadata, edit_status_keys
from anarchy_operator.resources.action import Action
from anarchy_operator.resources.governor import DEFAULT_RETENTION, Governor
from anarchy_operator.resources.run import Run
from anarchy_operator.resources.subject import Subject
from anarchy_operator.resources.work import Work


@dataclass(frozen=True)
class Family:
    """Everything that names one subject, which need not exist."""

    name: str
    subject: Subject | None
    governor: Governor | None
    actions: Sequence[Action]
    runs: Sequence[Run]


def tidy(family: Family, now: datetime) -> Step | None:
    return (
        batch("removing the finalizer of Anarchy v0.25", map(_drop_legacy_finalizer, _touchable(family)))
        or batch("deleting what has passed its retention period", map(Delete, expired(family, now)))
        or batch(f"subject {family.name} does not exist", _orphan_messages(family))
    )


def expired(family: Family, now: datetime) -> Iterator[Work]:
    return (work for work, expiry in _expiries(family) if expiry <= now)


def next_expiry(family: Family) -> datetime | None:
    return min((expiry for _, expiry in _expiries(family)), default=None)


def _touchable(family: Family) -> Iterator[Action | Run]:
    if family.subject and family.subject.ignored:
        return
    ignored = {action.name for action in family.actions if action.ignored}
    yield from (action for action in family.actions if not action.ignored)
    yield from (run for run in family.runs if not run.ignored and run.action_name not in ignored)


def _drop_legacy_finalizer(work: Work) -> Edit | None:
    legacy = work.domain.legacy_finalizer
    if legacy not in work.finalizers:
        return None
    return edit_metadata(work, finalizers=[name for name in work.finalizers if name != legacy])


def orphans(family: Family) -> list[Action | Run]:
    """What has an owner is left to the garbage collector."""
    return [] if family.subject else [w for w in _touchable(family) if not w.owners and not w.deleting]


def _orphan_messages(family: Family) -> Iterator[Edit | None]:
    message = {"message": f"subject {family.name} does not exist"}
    return (edit_status_keys(work, message) for work in orphans(family))


def _expiries(family: Family) -> Iterator[tuple[Work, datetime]]:
    subject = family.subject
    if not subject:
        for orphan in orphans(family):
            if (period := _period(family, orphan)) is not None:
                yield orphan, orphan.created + period
        return
    # Deleting an action takes its runs along, so it waits for those that may not go yet.
    needed = [run for run in family.runs if run.ignored or _is_needed(subject, run)]
    kept = {run.name for run in needed}
    kept_actions = {run.action_name for run in needed}
    for work in _touchable(family):
        if (
            work.deleting
            or not work.finished
            or work.name in (kept if isinstance(work, Run) else kept_actions)
        ):
            continue
        if (period := _period(family, work)) is not None:
            yield work, work.finished_at + period


def _is_needed(subject: Subject, run: Run) -> bool:
    """Until the subject's status has moved past a run, the run is the only record of what happened."""
    return not run.finished or run.name in subject.listed_runs or subject.is_new


def _period(family: Family, work: Work) -> timedelta | None:
    if not family.governor:
        return DEFAULT_RETENTION
    return family.governor.run_retention if isinstance(work, Run) else family.governor.action_retention
