"""Probes."""

from flask import Blueprint

from anarchy_operator.errors import Unavailable
from anarchy_operator.resources.kinds import Json
from api.inputs import current_operator

blueprint = Blueprint("health", __name__)


@blueprint.get("/healthz")
def healthz() -> Json:
    if stalled := current_operator().stalled():
        raise Unavailable(f"these loops have stopped making progress: {', '.join(stalled)}")
    return {"status": "ok"}


@blueprint.get("/readyz")
def readyz() -> Json:
    operator = current_operator()
    if cause := operator.waiting_for():
        raise Unavailable(f"waiting for {cause}")
    return {"status": "ok", "leader": operator.term is not None}
