"""The buttons, and what they do. Each edit is made with the viewer's token."""

from collections.abc import Iterator
from dataclasses import dataclass

from flask import Blueprint, request, url_for

from anarchy_operator.errors import Missing
from anarchy_operator.governors.rules.state import State
from anarchy_operator.insight import steering
from anarchy_operator.insight.explain import current_action, current_run, standing
from anarchy_operator.resources.action import Action
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.run import RETRY_STATES, Run
from api.dashboard.context import current_caches, current_viewer, state_named
from api.dashboard.viewer import Viewer

blueprint = Blueprint("steering", __name__)


@dataclass(frozen=True)
class Button:
    # A button that turns into its opposite keeps its id, and so the keyboard's focus.
    id: str
    label: str
    url: str
    # What to ask first.
    question: str = ""


def subject_buttons(viewer: Viewer, state: State) -> list[Button]:
    subject, run = state.subject, current_run(state)
    may_edit = viewer.may("patch", state.domain.subjects, subject.namespace, subject.name)
    buttons = []
    if may_edit and standing(subject).reason == "DeletionStalled":
        buttons.append(_subject_button("retry", "retry", subject.name))
    elif run and not subject.ignored:
        buttons += _retry_button(viewer, run)
    if may_edit:
        buttons.append(_subject_button("pause", "resume" if subject.ignored else "pause", subject.name))
    if work := current_action(state) or run:
        buttons += _cancel_buttons(viewer, work, run if run and state.is_playing(run) else None)
    return buttons


def run_buttons(viewer: Viewer, run: Run) -> list[Button]:
    may_retry = viewer.may("get", run.domain.subjects, run.namespace, run.subject_name)
    retry = _retry_button(viewer, run) if may_retry else ()
    return [*retry, *_cancel_buttons(viewer, run, run if run.pod else None)]


def _subject_button(button_id: str, verb: str, name: str) -> Button:
    return Button(button_id, verb.capitalize(), url_for("ui.steering.steer", name=name, verb=verb))


def _retry_button(viewer: Viewer, run: Run) -> Iterator[Button]:
    if run.state in RETRY_STATES and viewer.may("patch", run.domain.runs, run.namespace, run.name):
        yield _subject_button("retry", "retry", run.subject_name)


def _cancel_buttons(viewer: Viewer, work: Action | Run, playing: Run | None) -> Iterator[Button]:
    what, kind = ("action", work.domain.actions) if isinstance(work, Action) else ("run", work.domain.runs)
    if work.finished or not viewer.may("patch", kind, work.namespace, work.name):
        return
    url = url_for("ui.steering.cancel", what=f"{what}s", name=work.name)
    if not work.canceled:
        effect = "Its play goes on to its end." if playing else "It will not run again."
        yield Button("cancel", "Cancel", url, f"Cancel {what} {work.name}? {effect}")
    if playing and viewer.may("patch", work.domain.runs, work.namespace, playing.name):
        question = f"Cancel {what} {work.name} and end its play now? A task may be left half done."
        yield Button("kill", "Kill", f"{url}?kill=true", question)


@blueprint.post("/subjects/<name>/<any(retry, pause, resume):verb>")
def steer(name: str, verb: str) -> Json:
    viewer, domain = current_viewer(), current_caches().domain
    # The answer tells how the subject stands.
    viewer.require("get", domain.subjects, viewer.client.namespace, name)
    state = state_named(name)
    if verb == "retry":
        return done(steering.retry(viewer.client, state))
    edit = steering.pause if verb == "pause" else steering.resume
    return done(edit(viewer.client, domain, domain.subjects, state.subject.raw))


@blueprint.post("/<any(actions, runs):what>/<name>/cancel")
def cancel(what: str, name: str) -> Json:
    """By name, so that a page that is out of date cannot cancel whatever came next."""
    viewer, caches = current_viewer(), current_caches()
    kind = caches.domain.actions if what == "actions" else caches.domain.runs
    viewer.require("patch", kind, viewer.client.namespace, name)
    work = caches.action(name) if what == "actions" else caches.run(name)
    if not work:
        raise Missing(f"{kind.name} {name} does not exist")
    kill = request.args.get("kill") == "true"
    return done(steering.cancel(viewer.client, state_named(work.subject_name), work, kill=kill))


def done(message: str) -> Json:
    return {"success": True, "message": message}
