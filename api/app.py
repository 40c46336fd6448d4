"""The Flask application."""

import logging

from flask import Flask, Response, jsonify, request
from flask.json.provider import DefaultJSONProvider
from werkzeug.exceptions import HTTPException

from anarchy_operator.controller.errors import Refusal
from anarchy_operator.controller.operator import Operator
from anarchy_operator.kube.errors import Invalid, KubeError
from api import callbacks, health, runs
from api.forwarding import NotLeading, forward

log = logging.getLogger(__name__)


def create_app(operator: Operator) -> Flask:
    app = Flask(__name__, static_folder=None)
    app.json = provider = DefaultJSONProvider(app)
    provider.sort_keys = False
    app.extensions["anarchy"] = operator
    for routes in (callbacks, health, runs):
        app.register_blueprint(routes.blueprint)
    runs.limit_polls(app)

    @app.errorhandler(NotLeading)
    def pass_on(_: NotLeading) -> Response:
        try:
            return forward(operator)
        except Exception as error:
            return _error_response(error)

    app.register_error_handler(Exception, _error_response)
    return app


def _error_response(error: Exception) -> Response:
    status, message = _describe(error)
    response = jsonify({"success": False, "error": message})
    response.status_code = status
    if isinstance(error, HTTPException):
        response.headers.update({name: value for name, value in error.get_headers() if name == "Allow"})
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def _describe(error: Exception) -> tuple[int, str]:
    match error:
        case Refusal():
            return error.status, str(error)
        case HTTPException(code=404 | 405 as code):
            return code, f"there is no route {request.method} {request.path}"
        case HTTPException():
            return error.code or 500, error.description or error.name
        case Invalid():
            return 400, str(error)
        case KubeError() if "too large" in str(error):
            return 413, str(error)
        case KubeError() | TimeoutError():
            log.warning("%s %s failed: %s", request.method, request.path, error)
            return 503, str(error)
    log.error("%s %s failed", request.method, request.path, exc_info=error)
    return 500, "the operator failed; its log has the cause"
