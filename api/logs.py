"""The output of plays that are still running, which only the leader has."""

import hmac

from flask import Blueprint, request

from anarchy_operator.controller.errors import Denied, Refusal, Unauthenticated
from anarchy_operator.resources.kinds import Json
from anarchy_operator.resources.view import as_count
from api.forwarding import current_term
from api.inputs import current_operator

blueprint = Blueprint("logs", __name__)

# Not `Authorization`, which the API server's service proxy does not pass on.
_LOG_TOKEN = "X-Anarchy-Log-Token"


@blueprint.get("/logs/runs/<name>")
def run_log(name: str) -> Json:
    """The token in the run's status shows that the caller may read the run."""
    offset, given = _offset(), request.headers.get(_LOG_TOKEN)
    if not given:
        raise Unauthenticated(f"send the run's status.logToken as {_LOG_TOKEN}")
    term, governors = current_term(), current_operator().governors
    run = governors.caches.run(name) if governors else None
    token = str(run.status.get("logToken", "")) if run else ""
    if not run or not token or not hmac.compare_digest(token.encode(), given.encode()):
        raise Denied(f"that is not the token of a running attempt of {name}")
    hold = next((hold for hold in term.dispatcher.holds() if hold.claim.attempt == run.attempt), None)
    text, end = hold.log.read(offset) if hold else ("", offset)
    return {"text": text, "offset": max(offset, end), "running": hold is not None}


def _offset() -> int:
    offset = as_count(request.args.get("offset", "0"))
    if offset is None:
        raise Refusal("offset must be a whole number, 0 or more")
    return offset
