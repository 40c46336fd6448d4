"""The variables that a play sees, with everything that must never be a template marked unsafe."""

import re
from collections.abc import Iterator
from typing import Any

from anarchy_operator.protocol import Assignment, VarLayer
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.masking import secret_strings

_UNSAFE = "__ansible_unsafe"
# Ansible's JSON reader takes a mapping with one of these keys for a tagged string.
_TAGS = (_UNSAFE, "__ansible_vault")
_CALLBACK_VARS = ("anarchy_action_callback_name", "anarchy_action_callback_data")
_PREVIOUS_STATE = "anarchy_subject_previous_state"

_TEMPLATE_START = re.compile(r"\{(?=[{%#])")

_Path = list[str]


def play_variables(assignment: Assignment, runner_variables: Json, *, keys_are_safe: bool) -> Json:
    """The content of `group_vars/all`, as JSON for Ansible to read.

    Before 2.19, ansible-core templates a key that a play copies into a variable, and no mark stops it.
    """
    secrets = assignment.get("secretVars") or {}
    distrust = bool(_at(assignment["governor"], ["spec", "markUnsafe"]))

    def protect(source: Json, layer: VarLayer, *, wholly: bool) -> Json:
        paths = [[*place, *path] for place in (["vars"], ["spec", "vars"]) for path in secrets.get(layer, [])]
        return _protect(_with_shortcuts(source), [["spec"], ["vars"]] if wholly else paths)

    governor = protect(assignment["governor"], "governor", wholly=False)
    subject = protect(assignment["subject"], "subject", wholly=distrust)
    action = protect(found, "action", wholly=distrust) if (found := assignment.get("action")) else None
    run = _protect(_with_shortcuts(assignment["run"]), [["spec"]] if distrust else _data_in_run())
    if not keys_are_safe:
        subject, action, run = _defuse_keys([subject, action, run])
    handler_vars = _escape(assignment["handler"].get("vars") or {}, secrets.get("handler", []))

    supplied = {**subject["vars"], **(action["vars"] if action else {})}
    if distrust:
        # Connection variables such as ansible_python_interpreter run code without any template.
        supplied = {name: value for name, value in supplied.items() if not name.startswith("ansible_")}
    return {
        **governor["vars"],
        **handler_vars,
        **supplied,
        **(_at(run, ["spec", "handler", "vars"]) or {}),
        **_unsafe(runner_variables | _names(assignment)),
        "anarchy_governor": governor,
        "anarchy_subject": subject,
        "anarchy_run": run,
        **({"anarchy_action": action} if action else {}),
    }


def assignment_secrets(assignment: Assignment) -> Iterator[str]:
    """The text of every secret value and token in an assignment."""
    holders: dict[VarLayer, Json | None] = {
        "governor": assignment["governor"],
        "handler": assignment["handler"],
        "subject": assignment["subject"],
        "action": assignment.get("action"),
    }
    for layer, paths in (assignment.get("secretVars") or {}).items():
        for path in paths:
            for place in (["vars"], ["spec", "vars"]):
                yield from secret_strings(_at(holders.get(layer), [*place, *path]))
    yield from secret_strings(_at(assignment.get("action"), ["spec", "callbackToken"]))


def _names(assignment: Assignment) -> Json:
    handler = _at(assignment["run"], ["spec", "handler"]) or {}
    names = {
        "anarchy_governor_name": assignment["governor"]["metadata"]["name"],
        "anarchy_subject_name": assignment["subject"]["metadata"]["name"],
        "anarchy_namespace": assignment["run"]["metadata"].get("namespace"),
    }
    if handler.get("type") == "subjectEvent":
        names["anarchy_event_name"] = handler.get("name")
    if handler.get("type") == "actionCallback" and not _at(handler, ["vars", _CALLBACK_VARS[0]]):
        names[_CALLBACK_VARS[0]] = handler.get("name")
    if action := assignment.get("action"):
        spec = action["spec"]
        parameter = _at(assignment["governor"], ["spec", "actions", spec["action"], "callbackNameParameter"])
        names |= {
            "anarchy_action_name": action["metadata"]["name"],
            "anarchy_action_config_name": spec["action"],
            "anarchy_action_callback_url": spec.get("callbackUrl"),
            "anarchy_action_callback_token": spec.get("callbackToken"),
            "anarchy_action_callback_name_parameter": parameter or "event",
        }
    return {name: value for name, value in names.items() if value is not None}


def _with_shortcuts(resource: Json) -> Json:
    metadata = resource["metadata"]
    own_vars = resource["vars"] if "vars" in resource else _at(resource, ["spec", "vars"])
    return {
        **resource,
        **{key: metadata.get(key) for key in ("name", "namespace", "uid")},
        "vars": own_vars or {},
    }


def _data_in_run() -> list[_Path]:
    handler = ["spec", "handler"]
    return [
        [*handler, "name"],
        [*handler, "vars", _PREVIOUS_STATE, "metadata"],
        *([*handler, "vars", name] for name in _CALLBACK_VARS),
    ]


def _protect(resource: Json, paths: list[_Path]) -> Json:
    protected: Json = _escape(resource, [["metadata"], ["status"], *paths])
    return protected


def _escape(value: Any, unsafe_paths: list[_Path]) -> Any:
    """A copy in which the values at those paths are unsafe, and the rest are templates."""
    if [] in unsafe_paths:
        return _unsafe(value)
    if isinstance(value, list):
        return [_escape(item, []) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and any(isinstance(value.get(tag), str) for tag in _TAGS):
        # An author's own tagged string, unless a secret put it there.
        return _unsafe(value) if unsafe_paths else value
    return {
        _plain_key(key): _escape(item, [path[1:] for path in unsafe_paths if path[0] == key])
        for key, item in value.items()
    }


def _unsafe(value: Any) -> Any:
    match value:
        case str():
            return {_UNSAFE: value}
        case list():
            return [_unsafe(item) for item in value]
        case dict():
            return {_plain_key(key): _unsafe(item) for key, item in value.items()}
    return value


def _defuse_keys(value: Any) -> Any:
    if isinstance(value, dict):
        return {_TEMPLATE_START.sub("{ ", key): _defuse_keys(item) for key, item in value.items()}
    return [_defuse_keys(item) for item in value] if isinstance(value, list) else value


def _plain_key(key: str) -> str:
    # A malformed tag would make Ansible read the whole file as YAML, in which nothing is unsafe.
    return f"{key}_" if key in _TAGS else key


def _at(value: Any, path: _Path) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value
