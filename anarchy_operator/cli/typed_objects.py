"""Explaining an object of a typed API from its own status, where its subject has no more to tell."""

from anarchy_operator.cli.finding import Found
from anarchy_operator.insight.explain import Explanation, Standing
from anarchy_operator.resources.conditions import failing_condition, ready_condition
from anarchy_operator.resources.times import parse_time
from anarchy_operator.resources.typed_api import OBJECT_REASONS, ObjectKey
from anarchy_operator.resources.view import as_mapping, as_time


def has_own_trouble(found: Found) -> bool:
    return ready_condition(as_mapping(found.raw.get("status"))).get("reason") in OBJECT_REASONS


def explain_object(found: Found) -> Explanation:
    status = as_mapping(found.raw.get("status"))
    ready, failure = ready_condition(status), failing_condition(status)
    message = str(ready.get("message", "its subject is being created"))
    since = as_time(ready.get("lastTransitionTime")) or parse_time(found.raw["metadata"]["creationTimestamp"])
    standing = Standing(
        name=str(ObjectKey.of_object(found.raw)),
        governor="",
        state="",
        work="",
        reason=str(ready.get("reason", "Pending")),
        message=message,
        failing=bool(failure) or has_own_trouble(found),
        since=since,
        cause=str(failure.get("message", "")),
    )
    facts = [
        (key, str(value)) for key, value in status.items() if key not in ("conditions", "observedGeneration")
    ]
    facts += [("Error", standing.cause)] if standing.cause and standing.cause not in message else []
    return Explanation(standing, f"{message[:1].upper()}{message[1:].removesuffix('.')}.", facts, [])
