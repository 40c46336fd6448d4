"""`/metrics`: the operator's figures, for Prometheus."""

from flask import Blueprint, Response, request
from prometheus_client import generate_latest

from api.inputs import current_operator

blueprint = Blueprint("metrics", __name__)


@blueprint.get("/metrics")
def scrape() -> Response:
    operator = current_operator()
    text = generate_latest(operator.metrics.registry)
    if operator.watches:
        text += generate_latest(operator.watches.registry)
    return Response(text, content_type="text/plain; version=0.0.4; charset=utf-8")


@blueprint.after_app_request
def count(response: Response) -> Response:
    # Labels come from our own routes alone, so that no caller can make up new series.
    method, route = (request.method, request.url_rule.rule) if request.url_rule else ("other", "other")
    current_operator().metrics.answered(method, route, response.status_code)
    return response
