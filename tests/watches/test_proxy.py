"""What plays create through the proxy: its owner, and the runs that its changes trigger."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests
import websocket

from anarchy_operator.kube.client import KubeClient
from anarchy_operator.resources.kinds import SERVICE
from tests.support.space import name_of, unique
from tests.watches.sites import CONFIG_MAP, Site, crd

WATCHES = """
- group: GROUP
  version: v1
  kind: Plain
  role: probe
  blacklist: [{group: GROUP, version: v1, kind: Shunned}]
- {group: GROUP, version: v1, kind: Wide, role: probe, watchClusterScopedResources: true}
- {group: GROUP, version: v1, kind: Deaf, role: probe, watchDependentResources: false}
- {group: GROUP, version: v1, kind: Global, role: probe}
"""
PERMISSIONS = ("", "configmaps services services/proxy")


@pytest.fixture(scope="module")
def site(control_plane, tmp_path_factory):
    with Site(control_plane, tmp_path_factory.mktemp("site")) as site:
        kinds = [site.kind(name) for name in ("Part", "Shunned", "Restored")]
        kinds += [site.kind(name, namespaced=False) for name in ("Global", "Landmark")]
        site.watch(WATCHES, crds=[crd(kind) for kind in kinds])
        site.start(site.grant(PERMISSIONS), WATCH_NAMESPACE="")
        yield site


class Play:
    """A run that is held at its start, so that the test can use its kubeconfig as a play would."""

    def __init__(self, site, kind="Plain"):
        self.site = site
        self.owner = site.create(kind, held=True)
        site.wait_runs(self.owner, 1)
        self.kubeconfig = Path(site.notes(self.owner, "run")[0]["kubeconfig"])
        self.client = KubeClient.connect(kubeconfig=self.kubeconfig)
        self.client.namespace = site.namespace
        self.url = json.loads(self.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        metadata = self.owner["metadata"]
        self.reference = {key: (self.owner | metadata)[key] for key in ("apiVersion", "kind", "name", "uid")}

    def create(self, kind, **metadata):
        kind = self.site.kinds.get(kind, kind)
        return self.client.create(kind, {"metadata": {"name": unique("made"), **metadata}})

    def end(self):
        self.site.release(self.owner)
        return self.site.succeeded(self.owner)


def test_a_real_play_sees_its_own_writes_and_repairs_drift(site):
    tasks = """
    - kubernetes.core.k8s:
        definition:
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: NAME, namespace: NAMESPACE, labels: {app: NAME}}
          data: {color: green}
    - kubernetes.core.k8s_info: {kind: ConfigMap, namespace: NAMESPACE, label_selectors: [app=NAME]}
      register: listed
    - assert: {that: listed.resources | length == 1}
    """
    owner = site.succeeded(site.create("Plain", tasks=tasks))
    made = site.space.get(CONFIG_MAP, owner)
    assert [reference["uid"] for reference in made["metadata"]["ownerReferences"]] == [
        owner["metadata"]["uid"]
    ]
    site.settle()
    assert len(site.runs(owner)) == 1
    site.patch(made, {"data": {"color": "red"}})
    site.wait(made, lambda found: found["data"] == {"color": "green"})
    site.succeeded(owner, runs=3)  # The repair is an edit too.
    site.delete(made)
    site.wait(made, lambda found: found["metadata"]["uid"] != made["metadata"]["uid"])


def test_kubectl_creates_and_waits_through_the_proxy(site):
    tasks = """
    - command: kubectl -n NAMESPACE create configmap NAME
    - command: kubectl -n NAMESPACE wait configmap/NAME --for=jsonpath={.data.ready}=yes --timeout=50s
    """
    owner = site.create("Deaf", tasks=tasks)
    made = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": owner["metadata"]}

    def is_watched(_):
        watches = [each for each in site.plane.audit_events(site.namespace) if each["verb"] == "watch"]
        return any(name_of(owner) in each["requestURI"] for each in watches)

    assert site.wait(made, is_watched)["metadata"]["ownerReferences"][0]["name"] == name_of(owner)
    site.patch(made, {"data": {"ready": "yes"}})
    site.succeeded(owner)
    site.settle("Deaf")
    assert len(site.runs(owner)) == 1


def test_whichever_verb_creates_marks_and_what_exists_is_never_adopted(site):
    play, existing = Play(site), site.create(CONFIG_MAP)
    services, maps = (f"/api/v1/namespaces/{site.namespace}/{each}" for each in ("services", "configmaps"))

    def apply(name, data="data: {a: b}"):
        body = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n{data}"
        headers = {"Content-Type": "application/apply-patch+yaml"}
        url = f"{play.url}{maps}/{name}?fieldManager=play"
        return requests.patch(
            url, data=body, headers=headers, auth=(urlsplit(play.url).username, ""), timeout=10
        ).json()

    service = {
        "metadata": {"name": unique("put")},
        "spec": {"type": "ExternalName", "externalName": "a.test"},
    }
    put = play.client.replace(SERVICE, service)
    applied, empty = apply(unique("applied")), apply(unique("empty"), data="")
    other = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": name_of(existing),
        "uid": existing["metadata"]["uid"],
    }
    posted = play.create(CONFIG_MAP, ownerReferences=[other])
    assert posted["metadata"]["ownerReferences"] == [other, play.reference]
    for obj in (
        put,
        empty,
        applied,
        apply(name_of(applied)),
        play.client.request("GET", f"{services}/{name_of(put)}"),
    ):
        assert obj["metadata"]["ownerReferences"] == [play.reference]
    assert "ownerReferences" not in apply(name_of(existing))["metadata"]
    assert "ownerReferences" not in play.client.replace(CONFIG_MAP, site.get(existing))["metadata"]
    review = play.client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    assert review["status"]["userInfo"]["username"].endswith(":operator")
    play.end()
    site.settle()
    assert len(site.runs(play.owner)) == 1

    site.patch(applied, {"metadata": {"ownerReferences": None}})
    site.succeeded(play.owner, runs=2)


def test_status_changes_in_the_same_fields_trigger_nothing(site):
    play = Play(site)
    part, shunned = play.create("Part"), play.create("Shunned")
    play.end()
    site.patch(part, {"status": {"count": 0}}, "status")
    site.succeeded(play.owner, runs=2)
    for count in range(1, 21):
        site.patch(part, {"status": {"count": count}}, "status")
    assert site.patch(shunned, {"spec": {"size": 2}})["metadata"]["ownerReferences"] == [play.reference]
    site.settle()
    assert len(site.runs(play.owner)) == 2
    site.patch(part, {"spec": {"size": 2}})
    site.succeeded(play.owner, runs=3)
    site.settle()
    assert len(site.runs(play.owner)) == 3


def test_what_cannot_have_an_owner_reference_is_annotated(site):
    elsewhere = unique("elsewhere")
    site.plane.create_namespace(elsewhere)
    plain, wide = Play(site), Play(site, "Wide")
    far, unheard, heard = (
        plain.create(CONFIG_MAP, namespace=elsewhere),
        plain.create("Landmark"),
        wide.create("Landmark"),
    )
    for obj in (far, unheard):
        assert "ownerReferences" not in obj["metadata"]
        assert obj["metadata"]["annotations"] == {
            "operator-sdk/primary-resource": f"{site.namespace}/{name_of(plain.owner)}",
            "operator-sdk/primary-resource-type": f"Plain.{site.group}",
        }
    plain.end(), wide.end()
    site.delete(unheard), site.delete(heard)
    site.succeeded(wide.owner, runs=2)
    site.settle()
    assert len(site.runs(plain.owner)) == 1
    site.delete(far)
    site.succeeded(plain.owner, runs=2)


def test_a_cluster_scoped_owner_owns_everything_by_reference(site):
    play = Play(site, "Global")
    made = [play.create("Landmark"), play.create("Part")]
    assert site.folder(play.end()).is_dir()
    for runs, obj in enumerate(made, start=2):
        assert obj["metadata"]["ownerReferences"] == [play.reference]
        site.delete(obj)
        site.succeeded(play.owner, runs)


def test_reading_a_marked_object_starts_the_watch_as_after_a_restart(site):
    play = Play(site)
    made = site.create("Restored", ownerReferences=[play.reference])
    assert play.client.get(site.kinds["Restored"], site.namespace, name_of(made)) == made
    play.end()
    site.patch(made, {"spec": {"size": 2}})
    site.succeeded(play.owner, runs=2)


def test_streams_and_upgrades_pass_and_end_with_the_run_as_its_secret_does(site):
    play, name = Play(site, "Deaf"), unique("streamed")
    address = urlsplit(play.url)
    plain_url, auth = f"http://127.0.0.1:{address.port}", (address.username, "")
    path = f"/api/v1/namespaces/{site.namespace}/configmaps?watch=true&fieldSelector=metadata.name={name}"
    header = [f"Authorization: {play.client.credentials.headers()['Authorization']}"]
    upgraded = websocket.create_connection(plain_url.replace("http", "ws") + path, header=header, timeout=30)
    lines = requests.get(plain_url + path, auth=auth, stream=True, timeout=30).iter_lines(chunk_size=None)
    site.create(CONFIG_MAP, name=name, body={"data": {"large": "x" * 300_000}})
    assert json.loads(upgraded.recv()) == json.loads(next(lines))
    upgraded.ping("both ways")
    assert upgraded.recv_frame().data == b"both ways"

    with pytest.raises(websocket.WebSocketBadStatusException, match="403") as refused:
        websocket.create_connection(
            f"ws://127.0.0.1:{address.port}/api/v1/namespaces/a/pods/b/exec", header=header
        )
    assert b"pods/exec" in refused.value.resp_body
    assert requests.get(f"{plain_url}/version", timeout=10).status_code == 401
    listening = [each for each in site.operator.runner.net_connections() if each.status == psutil.CONN_LISTEN]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    play.end()
    with pytest.raises(websocket.WebSocketConnectionClosedException):
        upgraded.recv()
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(lines)
    assert requests.get(f"{plain_url}/version", auth=auth, timeout=10).status_code == 401
    assert "Traceback" not in site.operator.log
