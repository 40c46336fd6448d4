"""Which version of each collection a play would get, and whether that is what a requirements file asks."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

_NAME = re.compile(r"\w+\.\w+")


def installed_collections(search_path: Iterable[Path]) -> dict[str, Path]:
    """Each collection's folder, by name. As in Ansible, the first of a name hides the others."""
    found: dict[str, Path] = {}
    for root in search_path:
        root = root if root.name == "ansible_collections" else root / "ansible_collections"
        for folder in root.glob("*/*/"):
            found.setdefault(f"{folder.parent.name}.{folder.name}", folder)
    return found


def version_of(collection: Path) -> str | None:
    """A built collection has a manifest, and a checkout a galaxy.yml."""
    info = _mapping_in(collection / "MANIFEST.json").get("collection_info")
    version = (info if isinstance(info, dict) else _mapping_in(collection / "galaxy.yml")).get("version")
    return str(version) if version else None


def wanted_collections(requirements: Path) -> dict[str, str]:
    """The range of versions by name. Those given by a URL or a path do not say which collection they are."""
    wanted = {}
    for entry in _mapping_in(requirements).get("collections") or ():
        details = entry if isinstance(entry, dict) else {"name": entry}
        if details.get("type") in (None, "galaxy") and _NAME.fullmatch(name := str(details.get("name"))):
            wanted[name] = str(details.get("version") or "*")
    return wanted


def unmet_collections(requirements: Path, search_path: Iterable[Path]) -> Iterator[str]:
    """A phrase for each collection that plays would not get as `requirements` asks for it."""
    installed = installed_collections(search_path)
    for name, versions in wanted_collections(requirements).items():
        asked = name if versions == "*" else f"{name} {versions}"
        if name not in installed:
            yield f"{asked} is not installed"
        elif (version := version_of(installed[name])) and not _is_within(version, versions):
            yield f"{asked} is asked for, but plays get {version} from {installed[name]}"


def _is_within(version: str, versions: str) -> bool:
    from packaging.specifiers import SpecifierSet  # Not at the top: it is large, and seldom needed.

    clauses = (clause.strip() for clause in versions.split(",") if clause.strip() != "*")
    try:
        return SpecifierSet(",".join(re.sub(r"^=?(?=\s*\d)", "==", each) for each in clauses)).contains(
            version, prereleases=True
        )
    except ValueError:
        return version == versions


def _mapping_in(file: Path) -> dict[str, Any]:
    """Empty if it is absent or broken. ansible-galaxy says what is wrong with it."""
    try:
        # BaseLoader keeps the version 1.10 from becoming the number 1.1.
        found = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except (OSError, yaml.YAMLError):
        return {}
    return found if isinstance(found, dict) else {}
