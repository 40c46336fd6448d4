"""What plays create through the proxy: its owner, and the runs that its changes trigger."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import requests
import websocket
import yaml

from anarchy_operator.kube.client import KubeClient
from anarchy_operator.local.node.node import SimulatedNode
from anarchy_operator.local.node.rules import Rules
from anarchy_operator.local.node.volumes import CLAIM
from anarchy_operator.local.process import free_port
from anarchy_operator.resources.kinds import POD, SECRET, SERVICE
from tests.support.cluster import can
from tests.support.space import name_of, unique
from tests.support.waiting import wait_for
from tests.watches.sites import CONFIG_MAP, Site, conditions, crd, is_true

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
PERMISSIONS = (
    "",
    "configmaps services secrets persistentvolumeclaims pods pods/exec pods/log pods/portforward",
)
APPLY = "application/apply-patch+yaml"
WRITES = [
    ("PUT", "application/json"),
    ("PUT", "application/yaml"),
    ("PATCH", APPLY),
    ("PATCH", "application/merge-patch+json"),
    ("PATCH", "application/strategic-merge-patch+json"),
]


def owners(obj):
    return obj["metadata"].get("ownerReferences", [])


def true_ones(obj):
    return {name for name in conditions(obj) if is_true(obj, name)}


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

    def send(self, method, path, body, content_type):
        url = f"{self.url}/api/v1/namespaces/{self.site.namespace}/{path}?fieldManager=play"
        headers, auth = {"Content-Type": content_type}, (urlsplit(url).username, "")
        return requests.request(method, url, data=body, headers=headers, auth=auth, timeout=30)

    def apply(self, kind, name, content, **metadata):
        obj = {"apiVersion": "v1", "kind": kind.name, "metadata": {"name": name, **metadata}, **content}
        return self.send("PATCH", f"{kind.plural}/{name}", yaml.safe_dump(obj), APPLY).json()

    def kubectl(self, *arguments, stdin=""):
        options = f"--kubeconfig={self.kubeconfig}", f"--namespace={self.site.namespace}"
        return self.site.plane.run_kubectl(*options, *arguments, stdin=stdin)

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


def test_an_async_task_outlives_its_play_and_still_reaches_kubernetes(site, tmp_path):
    tasks = f"""
    - shell: until [ -e {tmp_path}/go ]; do sleep 0.1; done; kubectl -n NAMESPACE create configmap NAME
      async: 120
      poll: 0
    """
    owner = site.succeeded(site.create("Plain", tasks=tasks))
    (tmp_path / "go").touch()
    wait_for(lambda: site.space.get(CONFIG_MAP, owner), "the async task's ConfigMap")
    counted = {(sample.name, sample.labels.get("route")) for sample in site.samples() if sample.value}
    assert {("anarchy_engine_plays_total", "warm"), ("anarchy_engine_tasks_total", "payload")} <= counted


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

    def apply(name):
        return play.apply(CONFIG_MAP, name, {"data": {"a": "b"}})

    service = {
        "metadata": {"name": unique("put")},
        "spec": {"type": "ExternalName", "externalName": "a.test"},
    }
    put = play.client.replace(SERVICE, service)
    applied, empty = apply(unique("applied")), play.apply(CONFIG_MAP, unique("empty"), {})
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
        site.get(put),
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


def test_a_role_disowns_by_any_verb_and_data_is_owned_only_as_under_operator_sdk(site):
    play = Play(site)
    claim = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    spared = [play.apply(CLAIM, unique("claim"), claim), play.apply(SECRET, unique("secret"), {"data": {}})]
    spared.append(play.apply(CLAIM, unique("claim"), claim, ownerReferences=None))
    assert owners(play.create(SECRET)) == [play.reference]
    for nothing in (None, []):
        assert owners(play.create(CONFIG_MAP, ownerReferences=nothing)) == []
        assert owners(play.apply(CONFIG_MAP, unique("applied"), {}, ownerReferences=nothing)) == []
        for method, content_type in WRITES:
            name = name_of(play.create(CONFIG_MAP))
            body = {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": name, "ownerReferences": nothing},
            }
            answer = play.send(method, f"configmaps/{name}", json.dumps(body), content_type).json()
            assert owners(answer) == owners(site.get(answer)) == [], (nothing, content_type)
    assert [owners(site.get(each)) for each in spared] == [[], [], []]
    play.end()
    site.settle()
    runs = len(site.runs(play.owner))
    site.delete(spared[1])
    site.succeeded(play.owner, runs + 1)


def test_a_put_keeps_the_owner_unless_its_sender_saw_it_and_dropped_it(site):
    play, other = Play(site), Play(site)
    name, secret = name_of(play.create(CONFIG_MAP)), play.apply(SECRET, unique("secret"), {})
    manifest = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{day: 2026-01-02}}"
    written = [
        play.client.replace(CONFIG_MAP, {"metadata": {"name": name}}),
        other.client.replace(CONFIG_MAP, {"metadata": {"name": name}, "data": {"by": "other"}}),
        json.loads(play.kubectl("replace", "-f-", "-ojson", "--validate=false", stdin=manifest)),
        play.send("PUT", f"configmaps/{name}", manifest + "\nimmutable: no", "application/yaml").json(),
    ]
    assert [owners(each) for each in written] == [[play.reference]] * 4
    assert written[-1]["data"] == {"day": "2026-01-02"}
    replaced = play.client.replace(SECRET, {"metadata": {"name": name_of(secret)}})
    assert replaced["metadata"]["annotations"] == secret["metadata"]["annotations"]

    del written[-1]["metadata"]["ownerReferences"]
    assert owners(play.client.replace(CONFIG_MAP, written[-1])) == []
    assert owners(play.client.replace(CONFIG_MAP, {"metadata": {"name": name}})) == []
    play.end(), other.end()


def test_repeated_headers_pass_both_ways(site):
    play = Play(site, "Deaf")
    site.plane.run_kubectl(
        "create", "clusterrole", site.namespace, "--verb=impersonate", "--resource=users,groups"
    )
    account = f"--serviceaccount={site.namespace}:operator"
    site.plane.run_kubectl(
        "create", "clusterrolebinding", site.namespace, f"--clusterrole={site.namespace}", account
    )
    wait_for(lambda: can(site.plane, site.namespace, "operator", "impersonate", "users"), "the permission")
    me = json.loads(
        play.kubectl("--as=pat", "--as-group=red", "--as-group=green", "auth", "whoami", "-ojson")
    )
    assert me["status"]["userInfo"]["groups"] == ["red", "green", "system:authenticated"]
    body = json.dumps({"metadata": {"name": unique("odd")}, "one": 1, "two": 2})
    warnings = play.send("POST", "configmaps", body, "application/json").raw.headers.getlist("Warning")
    assert warnings == [f'299 - "unknown field \\"{field}\\""' for field in ("one", "two")]
    play.end()


def test_modules_and_kubectl_reach_into_a_pod(site, tmp_path):
    rule = {"log": "up\n", "exec": [{"match": "^hello", "stdout": "hi", "exitCode": 3}]}
    rules = Rules.model_validate({"pods": [rule | {"ports": [{"port": 80, "body": "served"}]}]})
    tasks = f"""
    - module_defaults:
        kubernetes.core.k8s_cp: {{namespace: NAMESPACE, pod: NAME}}
      block:
      - kubernetes.core.k8s_exec: {{namespace: NAMESPACE, pod: NAME, command: hello there}}
        register: ran
        failed_when: (ran.rc, ran.stdout) != (3, 'hi')
      - kubernetes.core.k8s_log: {{namespace: NAMESPACE, name: NAME}}
        register: logged
        failed_when: logged.log_lines[0] != 'up'
      - kubernetes.core.k8s_cp: {{content: copied, remote_path: /data/a}}
      - shell: |
          set -ex; cd {tmp_path}
          kubectl -n NAMESPACE exec NAME -- hello > said || echo " $?" >> said
          kubectl -n NAMESPACE cp NAME:/data/a a
          kubectl -n NAMESPACE cp a NAME:/data/b
          kubectl -n NAMESPACE port-forward NAME --address=127.0.0.1 {(port := free_port())}:80 > forwarding &
          until [ -s forwarding ]; do kill -0 $!; sleep 0.1; done
          {sys.executable} -c "import http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); \\
            c.request('GET', '/'); print(c.getresponse().read().decode())" > page
          kill $!
      - kubernetes.core.k8s_cp: {{state: from_pod, remote_path: /data, local_path: {tmp_path}}}
    """
    with SimulatedNode(site.plane, rules, namespace=site.namespace):
        pod = site.create(POD, {"containers": [{"name": "main", "image": "app"}]})
        site.wait(pod, lambda found: found["status"]["phase"] == "Running")
        owner = site.create("Deaf", tasks=tasks, name=name_of(pod))
        assert is_true(
            site.wait(owner, lambda found: {"Successful", "Failure"} & true_ones(found)), "Successful"
        ), site.get(owner)
    found = {name: (tmp_path / name).read_text() for name in ("said", "page", "data/a", "data/b")}
    assert found == {"said": "hi 3\n", "page": "served\n", "data/a": "copied", "data/b": "copied"}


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
            f"ws://127.0.0.1:{address.port}/api/v1/namespaces/a/pods/b/attach", header=header
        )
    assert b"pods/attach" in refused.value.resp_body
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


def test_a_secret_is_masked_by_whatever_route_the_play_has_read_it(site, control_plane, tmp_path):
    routes = ("applied", "lookup", "jsonpath", "hidden", "watched")
    names = {route: unique(route) for route in routes}
    for route, name in names.items():
        secret = {"metadata": {"name": name}, "stringData": {"key": f"Tr0ub4dor&3 {route} battery"}}
        (tmp_path / f"{route}.json").write_text(json.dumps(secret | {"apiVersion": "v1", "kind": "Secret"}))
    apply = [
        control_plane.kubectl,
        "--kubeconfig",
        site.operator.settings["KUBECONFIG"],
        "apply",
        "-f",
        tmp_path,
    ]
    subprocess.run(apply, check=True, capture_output=True)
    watch = "/api/v1/namespaces/NAMESPACE/secrets?watch=1&timeoutSeconds=1"
    watch += f"&fieldSelector=metadata.name%3D{names['watched']}"
    tasks = f"""
    - kubernetes.core.k8s_info: {{kind: Secret, namespace: NAMESPACE, name: {names["applied"]}}}
      register: applied
    - debug: {{var: applied}}
    - debug:
        msg: "{{{{ query('kubernetes.core.k8s', kind='Secret', namespace='NAMESPACE',
          resource_name='{names["lookup"]}')[0].data.key | b64decode }}}}"
    - shell: kubectl get secret -n NAMESPACE {names["jsonpath"]} -o jsonpath={{.data.key}} | base64 -d
      register: printed
    - {{command: kubectl get secret -n NAMESPACE {names["hidden"]} -o json, register: hidden, no_log: true}}
    - {{command: "kubectl get --raw {watch}", register: watched, no_log: true}}
    - fail:
        msg: >-
          {{{{ printed.stdout }}}}; {{{{ (hidden.stdout | from_json).data.key | b64decode }}}};
          {{{{ (watched.stdout | from_json).object.data.key | b64decode }}}}
    """

    obj = site.create("Plain", tasks=tasks)

    assert site.failed(obj)["message"].endswith(": ********; ********; ********")
    site.delete(obj)
    assert "last-applied-configuration" in site.operator.log
    assert "Tr0ub4dor" not in site.operator.log and "battery" not in site.operator.log
