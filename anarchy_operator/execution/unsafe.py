"""Marks values in a JSON file of variables so that Ansible never takes them for templates."""

import re
from typing import Any

_UNSAFE = "__ansible_unsafe"
# Ansible's JSON reader takes a mapping with one of these keys for a tagged string.
_TAGS = (_UNSAFE, "__ansible_vault")
_TEMPLATE_START = re.compile(r"\{(?=[{%#])")

KeyPath = list[str]


def escape(value: Any, unsafe_paths: list[KeyPath]) -> Any:
    """A copy in which the values at those paths are unsafe, and the rest are templates."""
    if [] in unsafe_paths:
        return unsafe(value)
    if isinstance(value, list):
        return [escape(item, []) for item in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and any(isinstance(value.get(tag), str) for tag in _TAGS):
        # An author's own tagged string, unless a secret put it there.
        return unsafe(value) if unsafe_paths else value
    return {
        _plain_key(key): escape(item, [path[1:] for path in unsafe_paths if path[0] == key])
        for key, item in value.items()
    }


def unsafe(value: Any, *, only_templates: bool = False) -> Any:
    """The mark spreads to whatever a play makes of a string. `only_templates` spares those that need none."""
    match value:
        case str():
            is_plain = only_templates and "{" not in value and not value.startswith("#jinja2")
            return value if is_plain else {_UNSAFE: value}
        case list():
            return [unsafe(item, only_templates=only_templates) for item in value]
        case dict():
            return {
                _plain_key(key): unsafe(item, only_templates=only_templates) for key, item in value.items()
            }
    return value


def defuse_keys(value: Any) -> Any:
    """Before 2.19, ansible-core templates a key that a play copies into a variable, and no mark stops it."""
    if isinstance(value, dict):
        return {_TEMPLATE_START.sub("{ ", key): defuse_keys(item) for key, item in value.items()}
    return [defuse_keys(item) for item in value] if isinstance(value, list) else value


def _plain_key(key: str) -> str:
    # A malformed tag would make Ansible read the whole file as YAML, in which nothing is unsafe.
    return f"{key}_" if key in _TAGS else key
