"""The page of an object that a watches file names, and its buttons."""

from typing import TYPE_CHECKING

from flask import Blueprint, render_template, request, url_for

from anarchy_operator.errors import Missing
from anarchy_operator.insight import steering
from anarchy_operator.resources.kinds import Json, Kind
from api.dashboard.context import current_viewer, leading_dispatcher
from api.dashboard.steering import Button, done
from api.dashboard.watched_rows import conditions_of, watched_row
from api.inputs import current_operator, watched_kind

if TYPE_CHECKING:
    from anarchy_operator.watches.component import Watches

blueprint = Blueprint("watched", __name__)


@blueprint.get("/watched/<resource>/<name>")
def page(resource: str, name: str) -> str:
    watches, kind, obj = _find(resource, name)
    namespace = obj["metadata"].get("namespace")
    leads = leading_dispatcher() is not None
    row = watched_row(current_operator().runners.directory.domain, kind, obj)
    output, _, playing = watches.output(kind, namespace, name, 0) if leads else ("", 0, False)
    paused = row.phase == "paused"
    place = {"resource": resource, "name": name, "namespace": namespace}
    toggle = "resume" if paused else "pause"
    buttons = [
        Button("retry", "Rerun", None if paused else url_for(".steer", verb="rerun", **place)),
        Button("pause", toggle.capitalize(), url_for(".steer", verb=toggle, **place)),
    ]
    return render_template(
        "watched.html",
        row=row,
        verdict=watches.describe(kind, namespace, name) if leads else "no replica leads at the moment",
        conditions=conditions_of(obj),
        output=output,
        # The output says so itself.
        cut=0,
        playing=playing,
        buttons=buttons if current_viewer().may("patch", kind, namespace, name) else [],
    )


@blueprint.post("/watched/<resource>/<name>/<any(rerun, pause, resume):verb>")
def steer(resource: str, name: str, verb: str) -> Json:
    _, kind, obj = _find(resource, name)
    edit = {"rerun": steering.rerun, "pause": steering.pause, "resume": steering.resume}[verb]
    return done(edit(current_viewer().client, current_operator().runners.directory.domain, kind, obj))


def _find(resource: str, name: str) -> tuple["Watches", Kind, Json]:
    watches, kind = watched_kind(resource)
    viewer = current_viewer()
    namespace = (request.args.get("namespace") or viewer.client.namespace) if kind.namespaced else None
    viewer.require("get", kind, namespace, name)
    for obj in watches.objects(kind):
        if obj["metadata"]["name"] == name and obj["metadata"].get("namespace") == namespace:
            return watches, kind, obj
    raise Missing(f"this operator watches no {kind.name} {name}")
