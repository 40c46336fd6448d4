"""Finds the playbook or role that a watch names."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_COLLECTIONS = "/usr/share/ansible/collections:~/.ansible/collections"
# Where Operator SDK's image keeps a project. Older projects spell it out.
_IMAGE_HOME = Path("/opt/ansible")


@dataclass(frozen=True)
class Content:
    type: Literal["playbook", "role"]
    path: Path


class ContentFinder:
    """Relative paths start at the working directory, and failing that at the watches file's."""

    def __init__(self, project: Path, environment: Mapping[str, str]) -> None:
        self._bases = list(dict.fromkeys([Path.cwd(), project.absolute()]))
        self._environment = environment

    def playbook(self, name: str) -> Content:
        return _first("playbook", name, list(self._places(Path(name))))

    def role(self, name: str) -> Content:
        names = [Path(name)] if Path(name).is_absolute() else self._role_names(name)
        return _first("role", name, [place for each in names for place in self._places(each)])

    def _role_names(self, name: str) -> Iterator[Path]:
        if len(parts := name.split(".")) == 3:
            for root in [*self._search_path("ANSIBLE_COLLECTIONS_PATH", _COLLECTIONS), Path("collections")]:
                yield root.joinpath("ansible_collections", parts[0], parts[1], "roles", parts[2])
        for root in self._search_path("ANSIBLE_ROLES_PATH", ""):
            yield from (root / name, root / "roles" / name)
        yield from (Path("roles", name), Path(name))

    def _search_path(self, variable: str, default: str) -> list[Path]:
        home = self._environment.get("HOME") or str(Path.home())
        entries = filter(None, (self._environment.get(variable) or default).split(os.pathsep))
        return [Path(home, entry[2:]) if entry.startswith("~/") else Path(entry) for entry in entries]

    def _places(self, path: Path) -> Iterator[Path]:
        yield from (base / path for base in self._bases)
        if path.is_relative_to(_IMAGE_HOME):
            yield from (base / path.relative_to(_IMAGE_HOME) for base in self._bases)


def _first(type: Literal["playbook", "role"], name: str, places: list[Path]) -> Content:
    exists = os.path.isfile if type == "playbook" else os.path.isdir
    if found := next(filter(exists, places), None):
        return Content(type, Path(os.path.normpath(found)))
    raise ValueError(f"there is no {type} {name!r}; looked for {', '.join(map(str, dict.fromkeys(places)))}")
