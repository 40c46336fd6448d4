"""Checks tasks with Ansible's own parser. Nothing is played, and no template is evaluated."""

import copy
import functools
import importlib.util
import io
import pkgutil
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path

from ansible import modules as builtin_modules
from ansible.errors import AnsibleError, AnsiblePluginRemovedError
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.mod_args import ModuleArgsParser
from ansible.playbook.block import Block
from ansible.playbook.play import Play
from ansible.playbook.task import Task
from ansible.plugins.loader import action_loader, init_plugin_loader, module_loader

from anarchy_operator.cli.common import did_you_mean
from anarchy_operator.cli.linting.findings import Finding, Place
from anarchy_operator.cli.linting.templates import check_conditions, check_templates, is_template
from anarchy_operator.execution.environments import PLUGINS
from anarchy_operator.resources.kinds import Json

_BUILTIN = "ansible.builtin"
_BLOCK_PARTS = ("block", "rescue", "always")
_CONDITIONS = ("when", "changed_when", "failed_when", "until")
_KEYWORDS = frozenset({*Task.fattributes, "async", "local_action", "listen"} - {"async_val", "loop_with"})


@dataclass(frozen=True)
class Call:
    """A task's use of a module."""

    place: Place
    module: str
    arguments: Json


@dataclass(frozen=True)
class Surroundings:
    """What the tasks can use beyond what is installed here."""

    # Whether roles or a `collections` keyword may give meaning to a short name.
    has_roles: bool
    has_collections: bool
    check_call: Callable[[Call], Iterator[Finding]] = lambda call: iter(())
    # Whether the tasks are part of a Kubernetes object, and not of a file that Ansible reads.
    is_applied: bool = False


def own_modules() -> list[str]:
    return [module.name for module in pkgutil.iter_modules([str(PLUGINS / "action")])]


def check_tasks(tasks: Iterable[Place], around: Surroundings) -> Iterator[Finding]:
    _prepare_ansible()
    for task in tasks:
        if not isinstance(task.value, dict):
            yield task.finding("expected a task, which is a mapping")
            continue
        is_block = any(part in task.value for part in _BLOCK_PARTS)
        yield from _check_block(task, around) if is_block else _check_task(task, around)
        for key, entry in task.entries().items():
            if key in _CONDITIONS:
                yield from check_conditions(entry)
            if key not in _BLOCK_PARTS:
                # Ansible shows a name that it cannot template as it is.
                yield from check_templates(entry, "warning" if key == "name" else "error")


@functools.cache
def _prepare_ansible() -> None:
    with _quietly():
        init_plugin_loader([str(Path.cwd() / "collections")])


@contextmanager
def _quietly() -> Iterator[None]:
    """Ansible prints its warnings, with no file or line."""
    with redirect_stderr(io.StringIO()):
        yield


def _check_block(block: Place, around: Surroundings) -> Iterator[Finding]:
    keywords = {key: value for key, value in block.value.items() if key not in _BLOCK_PARTS}
    yield from _try_loading(block, lambda: Block.load(keywords | {"block": []}, play=Play()))
    for part in (block.at(name) for name in _BLOCK_PARTS):
        if not isinstance(part.value, list | None):
            yield part.finding(f"{part.keys[-1]}: expected a list of tasks")
        yield from check_tasks(part.items(), around)


def _check_task(task: Place, around: Surroundings) -> Iterator[Finding]:
    others = [key for key in task.value if key not in _KEYWORDS and not key.startswith("with_")]
    misspelt = {key: hint for key in others if (hint := did_you_mean(key, _KEYWORDS)) and not _exists(key)}
    if misspelt and len(others) > 1:
        yield from (
            task.at(key).finding(f"a task has no keyword {key}.{hint}") for key, hint in misspelt.items()
        )
        return
    try:
        with _quietly():
            parser = ModuleArgsParser(copy.deepcopy(task.value))
            module, arguments, _ = parser.parse(skip_action_validation=True)
    except (AnsibleError, TypeError, ValueError, AttributeError, IndexError) as error:
        yield task.finding(_first_line(error))
        return
    place = task.at(module) if module in task.value else task
    if around.is_applied and module in task.value and place.value is None:
        advice = f"`kubectl apply` drops a key without a value, and so this module; write `{module}: {{}}`"
        yield place.finding(advice, "warning")
    loadable = copy.deepcopy(task.value)
    if module in own_modules():
        yield from around.check_call(Call(place, module, arguments))
    elif not is_template(module) and not _exists(module):
        yield from _report_unknown(place, module, around, task.value)
    if not _exists(module):
        # So that the rest of the task is still checked.
        loadable = {
            key: value for key, value in loadable.items() if key not in (module, "action", "local_action")
        }
        loadable["debug"] = None
    yield from _try_loading(task, lambda: Task.load(loadable, loader=DataLoader()))


def _try_loading(place: Place, load: Callable[[], object]) -> Iterator[Finding]:
    try:
        with _quietly():
            load()
    except (AnsibleError, TypeError, ValueError, AttributeError) as error:
        message = _first_line(error)
        yield next((at for key, at in place.entries().items() if f"'{key}'" in message), place).finding(
            message
        )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@functools.cache
def _exists(module: str) -> bool:
    with _quietly():
        try:
            return any(
                each.find_plugin_with_context(module).resolved for each in (module_loader, action_loader)
            )
        except AnsiblePluginRemovedError:
            return True  # Loading the task says what has replaced it.
        except (AnsibleError, ValueError):
            return False


def _report_unknown(
    place: Place, module: str, around: Surroundings, task: Container[str]
) -> Iterator[Finding]:
    collection, _, name = module.rpartition(".")
    if not collection:
        known = [*own_modules(), *_modules_in(_BUILTIN)]
        hint = did_you_mean(name, known)
        if not (around.has_roles or "collections" in task):
            yield place.finding(f"there is no module {module}.{hint}")
        elif hint:
            yield place.finding(f"there is no module {module}, unless a role brings it.{hint}", "warning")
    elif names := _modules_in(collection):
        # A requirement can bring a newer version than the one that is installed here.
        is_sure = collection == _BUILTIN or not around.has_collections
        message = f"the collection {collection} has no module {name}.{did_you_mean(name, names)}"
        yield place.finding(message, "error" if is_sure else "warning")
    elif not around.has_collections:
        message = f"the collection {collection} is neither installed here nor in ansibleGalaxyRequirements"
        yield place.finding(message, "warning")


def _modules_in(collection: str) -> list[str]:
    """Empty if it is not installed."""
    folders: Iterable[str] = builtin_modules.__path__
    if collection != _BUILTIN:
        try:
            spec = importlib.util.find_spec(f"ansible_collections.{collection}.plugins.modules")
        except (ImportError, ValueError):
            spec = None
        folders = (spec.submodule_search_locations if spec else None) or ()
    return [file.stem for folder in folders for file in Path(folder).glob("*.py")]
