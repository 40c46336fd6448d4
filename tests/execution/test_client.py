import json

import pytest
import requests
import responses
from responses import matchers

from anarchy_operator.execution.client import OperatorClient, OperatorError
from anarchy_operator.execution.settings import Identity

URL = "http://anarchy.test:5000"


@pytest.fixture
def http():
    with responses.RequestsMock() as mock:
        yield mock


@pytest.fixture
def client():
    return OperatorClient(Identity(URL, "default", "pod-1", "token"), slots=1, poll_timeout=30)


@pytest.mark.parametrize("body", ["null", '{"run": {"metadata": {"name": "one"}}}'])
def test_a_poll_names_its_runner_slot_and_features(http, client, body):
    headers = {
        "Authorization": "Bearer default:pod-1:token",
        "X-Anarchy-Slot": "3",
        "X-Anarchy-Features": "heartbeats",
    }
    timeouts = matchers.request_kwargs_matcher({"timeout": (5, 60)})
    http.get(f"{URL}/run", body=body, match=[matchers.header_matcher(headers), timeouts])

    assert client.poll(3) == json.loads(body)


@pytest.mark.parametrize("body", ["<html>", "", "[]", "{}", '{"run": {"metadata": {"name": 1}}}'])
def test_an_answer_that_is_no_run_is_an_error(http, client, body):
    http.get(f"{URL}/run", body=body)

    with pytest.raises(OperatorError, match="is not a run"):
        client.poll(0)


@pytest.mark.parametrize(
    ("answer", "message", "temporary"),
    [
        ({"status": 400, "json": {"error": "not your run"}}, "not your run", False),
        ({"status": 302, "headers": {"Location": "http://elsewhere.test"}}, "HTTP 302 Found", False),
        ({"status": 429, "json": []}, "HTTP 429 Too Many Requests", True),
        ({"status": 502, "body": "<html>"}, "HTTP 502 Bad Gateway", True),
        ({"body": requests.ConnectionError("refused")}, f"cannot reach {URL}: refused", True),
    ],
)
def test_errors_name_their_cause_and_whether_to_retry(http, client, answer, message, temporary):
    http.post(f"{URL}/run/one", **answer)

    with pytest.raises(OperatorError) as raised:
        client.post_result("one", {"rc": 0, "status": "successful"}, "attempt-1")

    assert (str(raised.value), raised.value.temporary) == (message, temporary)
