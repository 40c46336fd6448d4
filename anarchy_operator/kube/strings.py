"""Lets cached objects share the strings that they repeat."""

from typing import Any

_LONGEST_SHARED = 80
_POOL_SIZE = 8192


class StringPool:
    """Not `sys.intern`: UIDs and versions pass through too, and Python 3.12 never frees interned strings."""

    def __init__(self) -> None:
        self._strings: dict[str, str] = {}

    def copy(self, value: Any) -> Any:
        """A deep copy of a JSON value, with keys and short strings shared."""
        if len(self._strings) > _POOL_SIZE:
            self._strings = {}  # What is really common is back after one object.
        return self._copy(value, self._strings.setdefault)

    def _copy(self, value: Any, share: Any) -> Any:
        kind = type(value)
        if kind is dict:
            return {
                share(key, key): (
                    share(item, item)
                    if type(item) is str and len(item) <= _LONGEST_SHARED
                    else self._copy(item, share)
                )
                for key, item in value.items()
            }
        if kind is list:
            return [self._copy(item, share) for item in value]
        return share(value, value) if kind is str and len(value) <= _LONGEST_SHARED else value
