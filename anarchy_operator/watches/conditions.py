"""The three conditions that Operator SDK keeps in an object's status. No I/O and no clock."""

from collections.abc import Callable

from anarchy_operator.resources.kinds import Json

OWN_TYPES = ("Running", "Successful", "Failure")

Conditions = list[Json]
# From the stored conditions and the time to the new ones.
Transition = Callable[[Conditions, str], Conditions]


def started(conditions: Conditions, now: str) -> Conditions:
    conditions = _flip(conditions, "Successful")
    return _set(conditions, now, "Running", "True", "Running", "Running reconciliation")


def succeeded(conditions: Conditions, now: str, result: Json) -> Conditions:
    conditions = _set(
        conditions, now, "Running", "True", "Successful", "Awaiting next reconciliation", result
    )
    conditions = _set(conditions, now, "Successful", "True", "Successful", "Last reconciliation succeeded")
    return _set(conditions, now, "Failure", "False")


def failed(conditions: Conditions, now: str, message: str, result: Json) -> Conditions:
    """Without a result, Ansible did not get to its end."""
    conditions = _flip(conditions, "Running")
    if not result:
        return _set(_flip(conditions, "Successful"), now, "Failure", "True", "Failed", message)
    conditions = _set(conditions, now, "Failure", "True", "Failed", message, result)
    return _set(conditions, now, "Successful", "False")


def _set(
    conditions: Conditions,
    now: str,
    type: str,
    status: str,
    reason: str = "",
    message: str = "",
    result: Json | None = None,
) -> Conditions:
    old = _find(conditions, type)
    same_status = old.get("status") == status
    if same_status and old.get("reason", "") == reason and type != "Failure":
        return conditions
    new: Json = {"type": type, "status": status, "reason": reason, "message": message}
    new["lastTransitionTime"] = old.get("lastTransitionTime", now) if same_status else now
    return _move_to_end(conditions, new | ({"ansibleResult": result} if result else {}))


def _flip(conditions: Conditions, type: str) -> Conditions:
    old = _find(conditions, type)
    return (
        _move_to_end(conditions, old | {"status": "False"})
        if old and old.get("status") != "False"
        else conditions
    )


def _find(conditions: Conditions, type: str) -> Json:
    return next((each for each in conditions if each.get("type") == type), {})


def _move_to_end(conditions: Conditions, new: Json) -> Conditions:
    return [*(each for each in conditions if each.get("type") != new["type"]), new]
