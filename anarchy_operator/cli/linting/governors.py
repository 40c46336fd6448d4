"""Checks a governor's handlers, and what they ask of Anarchy's own modules."""

import importlib
import json
from collections.abc import Collection, Iterator
from functools import partial

from anarchy_operator.cli.common import did_you_mean
from anarchy_operator.cli.linting.ansible_syntax import Call, Surroundings, check_tasks
from anarchy_operator.cli.linting.findings import Finding, Place
from anarchy_operator.cli.linting.templates import check_templates, is_template
from anarchy_operator.resources.times import resolve_after, utc_now


def check_governor(spec: Place) -> Iterator[Finding]:
    actions = spec.at("actions").entries()
    handlers = [(handler, False) for handler in spec.at("subjectEventHandlers").entries().values()]
    for action in actions.values():
        handlers += [(each, True) for each in (action, *action.at("callbackHandlers").entries().values())]
    # A var is only a mistake once a task uses it.
    yield from check_templates(spec.at("vars"), "warning")
    for handler, in_action in handlers:
        around = Surroundings(
            has_roles=bool(handler.at("roles").value) or '_role"' in json.dumps(handler.value),
            has_collections=bool(spec.at("ansibleGalaxyRequirements", "collections").value),
            check_call=partial(_check_call, actions=actions, in_action=in_action),
            is_applied=True,
        )
        yield from check_templates(handler.at("vars"), "warning")
        yield from check_templates(handler.at("roles"))
        for section in ("preTasks", "tasks", "postTasks"):
            # The schema reports the others.
            tasks = [task for task in handler.at(section).items() if isinstance(task.value, dict)]
            yield from check_tasks(tasks, around)


def unknown_action(name: object, actions: Collection[str]) -> str | None:
    if name is None or is_template(name) or str(name) in actions:
        return None
    hint = did_you_mean(str(name), actions) or f" It has: {', '.join(sorted(actions)) or 'none'}."
    return f"the governor has no action {name}.{hint}"


def _check_call(call: Call, actions: Collection[str], in_action: bool) -> Iterator[Finding]:
    plugin = importlib.import_module(f"anarchy_operator.execution.plugins.action.{call.module}").ActionModule
    place, arguments = call.place, call.arguments
    if plugin.NEEDS_ACTION and not in_action:
        yield place.finding(f"{call.module} works only in an action or its callbacks")
    if "_raw_params" in arguments or "_variable_params" in arguments:
        return  # Its arguments come from a template.
    for key in (key for key in arguments if key not in plugin.ARGUMENTS):
        yield place.at(key).finding(
            f"{call.module} has no argument {key}.{did_you_mean(key, plugin.ARGUMENTS)}"
        )
    for key in (
        key for key, rule in plugin.ARGUMENTS.items() if rule.get("required") and key not in arguments
    ):
        yield place.finding(f"{call.module} needs the argument {key}")
    if arguments.get("after") is not None and not is_template(arguments["after"]):
        try:
            resolve_after(arguments["after"], utc_now())
        except ValueError as error:
            yield place.at("after").finding(str(error))
    if call.module == "anarchy_schedule_action":
        yield from _check_scheduling(call, actions)


def _check_scheduling(call: Call, actions: Collection[str]) -> Iterator[Finding]:
    if not call.arguments:
        yield call.place.finding(f"{call.module} needs the argument action or cancel")
    if problem := unknown_action(call.arguments.get("action") or None, actions):
        yield call.place.at("action").finding(problem)
    for each in call.place.at("cancel").items():
        if problem := unknown_action(each.value, actions):
            yield each.finding(f"this cancels nothing: {problem}", "warning")
