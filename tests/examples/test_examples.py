"""The website's plain life is covered by the test of `anarchy demo`."""

import base64
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from anarchy_operator.resources.kinds import DEPLOYMENT, SECRET, SERVICE, Kind
from tests.support.space import SUBJECTS, status_of
from tests.support.waiting import wait_for

CONFIG_MAP = Kind("", "v1", "ConfigMap", "configmaps")


def wait_state(space, subject, state):
    return space.wait(SUBJECTS, subject, lambda found: found["spec"]["vars"].get("current_state") == state)


def test_a_website_follows_changes_made_before_and_after_its_approval(
    examples_installation, space, example_subject
):
    subject = example_subject("website", {}, name="1.a-name-as-long-as-they-come.".ljust(63, "x"))

    def part(kind):
        return space.list(kind, f"website={subject}")

    wait_state(space, subject, "awaiting-approval")
    space.set_vars(subject, desired_state="stopped", page="{{ 7*7 }}")
    (provision,) = space.actions(subject, "provision")
    space.callback(examples_installation.replicas[0].url, provision, "approved", {"by": "dana"})

    assert status_of(wait_state(space, subject, "stopped"))["approvedBy"] == "dana"
    assert part(DEPLOYMENT)[0]["spec"]["replicas"] == 0
    assert part(CONFIG_MAP)[0]["data"] == {"index.html": "{{ 7*7 }}"}

    space.set_vars(subject, desired_state="started")
    wait_state(space, subject, "started")
    assert part(DEPLOYMENT)[0]["spec"]["replicas"] == 1

    space.delete(SUBJECTS, subject)
    space.wait_gone(SUBJECTS, subject)
    assert part(DEPLOYMENT) == part(SERVICE) == part(CONFIG_MAP) == []


def test_a_certificate_is_issued_renewed_and_deleted_with_its_subject(space, example_subject):
    subject = example_subject("certificate", {"renew_after": "0s"})
    secret = f"{subject}-tls"

    first = wait_for(lambda: space.get(SECRET, secret), "the first certificate")["data"]
    renewed = space.wait(SECRET, secret, lambda found: found["data"] != first)["data"]

    certificate = x509.load_pem_x509_certificate(base64.b64decode(renewed["tls.crt"]))
    key = load_pem_private_key(base64.b64decode(renewed["tls.key"]), None)
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    lifetime = certificate.not_valid_after_utc - certificate.not_valid_before_utc
    assert names.get_values_for_type(x509.DNSName) == ["shop.example.com", "www.shop.example.com"]
    assert certificate.public_key() == key.public_key()
    assert abs(lifetime - timedelta(days=90)) < timedelta(minutes=1)
    assert "PRIVATE KEY" not in str(space.runs(subject))

    space.delete(SUBJECTS, subject)
    space.wait_gone(SECRET, secret)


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
