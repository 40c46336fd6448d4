"""Most examples are tested as their users would test them, by the playbooks in their `tests/`."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from anarchy_operator.local.node.node import SimulatedNode
from anarchy_operator.local.operator_log import Terminal
from anarchy_operator.local.project import Project
from anarchy_operator.local.testing.playbooks import play_test
from tests.support.cluster import REPOSITORY
from tests.support.space import SUBJECTS, status_of
from tests.watches.sites import environment_cache

EXAMPLES = REPOSITORY / "examples"


def wait_state(space, subject, state):
    return space.wait(SUBJECTS, subject, lambda found: found["spec"]["vars"].get("current_state") == state)


@pytest.mark.slow
@pytest.mark.parametrize("playbook", sorted(EXAMPLES.glob("*/tests/*.yml")), ids=lambda path: path.parts[-3])
def test_an_example_passes_its_own_test(control_plane, playbook, monkeypatch):
    monkeypatch.setenv("ANARCHY_CACHE_DIR", str(environment_cache()))
    project = Project.of([playbook.parents[1]])
    control_plane.install_crds(project.definitions())
    with SimulatedNode(control_plane, project.node_rules()):
        outcome = play_test(control_plane, project, playbook, Terminal(print, print), timeout=240)
    assert outcome.failure is None, outcome.report


@pytest.fixture
def site():
    """A web server that answers with its `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.authorizations.append(self.headers["Authorization"])
            self.send_response(server.status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.authorizations = 503, []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def test_an_uptime_check_counts_failures_and_sends_its_token(space, example_subject, site):
    secret = space.secret({"token": "open-sesame"})
    variables = {"url": f"http://127.0.0.1:{site.server_port}/", "interval": "0s", "failure_threshold": 2}
    subject = example_subject("uptime-check", variables, varSecrets=[{"name": secret}])

    assert "503" in status_of(wait_state(space, subject, "down"))["answer"]
    assert len(site.authorizations) >= 2
    site.status = 200
    wait_state(space, subject, "up")

    assert set(site.authorizations) == {"Bearer open-sesame"}
    space.delete(SUBJECTS, subject)
