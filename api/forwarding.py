"""A standby passes on to the leader what only the leader can answer."""

import urllib3
from flask import Response, request

from anarchy_operator.controller.errors import Unavailable
from anarchy_operator.controller.operator import Operator
from anarchy_operator.controller.term import Term
from api.inputs import current_operator, raw_body

_FORWARDED = "X-Anarchy-Forwarded"
_PASSED_ON = ("authorization", "content-type", "accept", "cookie", "x-anarchy-")
_CONNECT_SECONDS = 2
_TAKING_OFFICE_SECONDS = 5
_LARGEST_BODY = 16 * 1024 * 1024


class NotLeading(Exception):
    """The request is to be passed on."""


def current_term() -> Term:
    term = current_operator().await_term(_TAKING_OFFICE_SECONDS)
    if not term:
        raise NotLeading
    return term


def forward(operator: Operator) -> Response:
    leader = operator.leader_url()
    if not leader or _FORWARDED in request.headers:
        raise Unavailable("no replica leads at the moment")
    headers = {name: value for name, value in request.headers if name.lower().startswith(_PASSED_ON)}
    timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=operator.settings.poll_timeout + 30)
    try:
        with urllib3.PoolManager(retries=False, timeout=timeout) as pool:
            answer = pool.request(
                request.method,
                leader + request.environ["RAW_URI"],
                body=raw_body(_LARGEST_BODY) or None,
                headers=headers | {_FORWARDED: "true"},
                redirect=False,
            )
    except urllib3.exceptions.HTTPError as error:
        raise Unavailable(f"the leader at {leader} did not answer: {error}") from None
    return Response(answer.data, answer.status, content_type=answer.headers.get("Content-Type"))
