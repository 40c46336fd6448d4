"""What a project reports beside its conditions: `operator_sdk.util`, metrics and probes."""

import pytest
import requests

from tests.support.space import name_of
from tests.support.waiting import wait_for
from tests.watches.sites import Site, conditions


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    with Site(control_plane, tmp_path_factory.mktemp("site")) as site:
        site.watch("- {group: GROUP, version: v1, kind: Plain, role: probe}")
        site.start(site.grant(("", "events")))
        yield site


def test_the_util_modules_have_what_they_need(site):
    tasks = f"""
    - operator_sdk.util.k8s_status:
        api_version: {site.group}/v1
        kind: Plain
        name: NAME
        namespace: NAMESPACE
        status: {{phase: Ready, conditions: [{{type: Mine, status: "True", lastHeartbeatTime: then}}]}}
    - operator_sdk.util.k8s_event: {{name: NAME, namespace: NAMESPACE, reason: Hello}}
    - operator_sdk.util.osdk_metric: {{name: widgets, description: Made so far, counter: {{add: 2.5}}}}
    """
    obj = site.succeeded(site.create("Plain", tasks=tasks))
    assert (obj["status"]["phase"], conditions(obj)["Mine"]["lastHeartbeatTime"]) == ("Ready", "then")
    assert (
        site.client.request("GET", f"/api/v1/namespaces/{site.namespace}/events/{name_of(obj)}")["reason"]
        == "Hello"
    )
    for url in (None, f"{site.operator.url}/metrics"):
        assert [sample.value for sample in site.samples(url) if sample.name == "widgets"] == [2.5]


def test_bad_reports_of_user_metrics_are_refused(site):
    site.succeeded(site.create("Plain"))
    url = f"http://127.0.0.1:{site.settings['WATCHES_USER_METRICS_PORT']}/metrics"
    assert requests.get(url, timeout=10).status_code == 405
    for body, cause in (("{", "not JSON"), ('{"name": "a"}', "exactly one"), ("[]", "JSON object")):
        response = requests.post(url, data=body, timeout=10)
        assert (response.status_code, cause in response.text) == (400, True)


def test_the_probes_and_metrics(site):
    obj = site.succeeded(site.create("Plain"))
    for path in ("healthz", "readyz"):
        assert requests.get(f"http://{site.operator.probes}/{path}", timeout=10).status_code == 200
    gvk = f"{site.group}/v1, Kind=Plain"
    place = {
        "name": name_of(obj),
        "namespace": site.namespace,
        "group": site.group,
        "version": "v1",
        "kind": "Plain",
    }

    def value(name, labels):
        return next((each.value for each in site.samples() if (each.name, each.labels) == (name, labels)), 0)

    wait_for(lambda: value("ansible_operator_reconciles_sum", {"GVK": gvk}), "the histogram")
    assert value("ansible_operator_reconcile_result", {"GVK": gvk, "result": "succeeded"}) >= 1
    assert value("resource_created_at_seconds", place) > 1e9
    assert value("anarchy_leader", {}) == 1
    [build] = [each for each in site.samples() if each.name == "ansible_operator_build_info"]
    assert (set(build.labels), build.value) == ({"commit", "version"}, 1)
