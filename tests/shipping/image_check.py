"""`make test-image`. It needs root, buildah and debootstrap, so its name keeps it out of `make test`."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import psutil
import pytest
import yaml
from rich.console import Console

from anarchy_operator.local import LocalError
from anarchy_operator.local.demo import Tour
from anarchy_operator.local.process import free_port
from anarchy_operator.local.serving import is_ready
from tests.shipping.image import Image, init_process
from tests.shipping.source import copy_source
from tests.support.cluster import REPOSITORY, install_rbac, operator_kubeconfig, render
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(1800)

PROJECT = REPOSITORY / "examples/memcached"
USERS_FILES = {
    "roles/own/tasks/main.yml": "- set_fact: {from_role: role}",
    "playbooks/tasks.yml": "- set_fact: {from_playbooks: playbooks}",
    "collections/ansible_collections/acme/tools/roles/own/tasks/main.yml": (
        "- set_fact: {from_collection: collection}"
    ),
    "vendor/fetched/meta/main.yml": "galaxy_info: {author: acme}",
    "vendor/fetched/tasks/main.yml": "- set_fact: {from_requirements: requirements}",
    "requirements.yml": "roles: [{name: fetched, src: vendor/fetched.tar.gz}]",
}
PROBE = """
apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchyGovernor
metadata: {name: probe}
spec:
  subjectEventHandlers:
    create:
      roles: [{role: own}, {role: acme.tools.own}, {role: fetched}]
      tasks:
        - include_tasks: /opt/app-root/src/playbooks/tasks.yml
        - name: Use what needs a passwd entry; -G only prints ssh's settings
          shell: set -e; ssh -G localhost; git init ~/repository; whoami
          register: tools
        - name: Leave orphans
          command: "true"
          async: 10
          poll: 0
          loop: [1, 2, 3]
        - name: Leave one more
          shell: (true &)
        - command: touch /opt/app-root/src/written
          register: write
          failed_when: false
        - anarchy_subject_update:
            status:
              probe:
                found: "{{ [from_role, from_collection, from_requirements, from_playbooks] }}"
                user: "{{ tools.stdout_lines[-1] }}"
                write: "{{ write.stderr }}"
---
apiVersion: anarchy.gpte.redhat.com/v1
kind: AnarchySubject
metadata: {name: probe}
spec: {governor: probe}
"""


@pytest.fixture(scope="module", autouse=True)
def builder():
    if os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("debootstrap")):
        pytest.fail("Run this as root, with buildah and debootstrap installed.", pytrace=False)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("image")
    source = copy_source(directory / "source")
    for name, text in USERS_FILES.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
    subprocess.run(["tar", "-czf", "fetched.tar.gz", "fetched"], cwd=source / "vendor", check=True)
    try:
        yield Image(source, directory / "storage")
    finally:
        shutil.rmtree(directory)


@pytest.fixture
def project_image(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project-image")
    source = copy_source(directory / "source")
    shutil.copy(PROJECT / "watches.yaml", source)
    shutil.copytree(PROJECT / "roles", source / "roles")
    try:
        yield Image(source, directory / "storage")
    finally:
        shutil.rmtree(directory)


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@contextmanager
def serving(image, control_plane, namespace, scratch):
    install_rbac(control_plane, namespace, "all-in-one")
    operator_kubeconfig(control_plane, namespace, scratch / "kubeconfig").chmod(0o640)
    address = f"127.0.0.1:{free_port()}"
    settings = {
        "KUBECONFIG": "/tmp/kubeconfig",
        "ANARCHY_API_BIND": address,
        "CALLBACK_BASE_URL": f"http://{address}",
    }
    with image.run(scratch, settings) as container:
        container.wait_until(lambda: is_ready(f"http://{address}"))
        yield container


def test_a_subject_lives_its_life_and_sigterm_ends_the_container(image, control_plane, namespace, scratch):
    control_plane.run_kubectl("-n", namespace, "apply", "-f", REPOSITORY / "examples/website/rbac.yaml")
    with serving(image, control_plane, namespace, scratch) as container:
        Tour(control_plane, namespace, Console(soft_wrap=True), container.check).run()

        init_process(container).terminate()
        with pytest.raises(LocalError, match="ended with status 0"):
            container.wait_until(lambda: False, timeout=30)


def test_plays_find_built_in_content_and_a_user_and_leave_no_zombies(
    image, control_plane, namespace, scratch
):
    def kubectl(*arguments, stdin=""):
        return control_plane.run_kubectl("-n", namespace, *arguments, stdin=stdin)

    with serving(image, control_plane, namespace, scratch) as container:
        kubectl("apply", "-f", "-", stdin=PROBE)
        kubectl("wait", "anarchysubject/probe", "--for=condition=Ready", "--timeout=90s")

        probe = yaml.safe_load(kubectl("get", "anarchysubject/probe", "-o=yaml"))["status"]["probe"]
        assert probe["found"] == ["role", "collection", "requirements", "playbooks"]
        assert probe["user"] == "anarchy"
        assert "Read-only file system" in probe["write"]
        init = init_process(container)
        wait_for(lambda: len(init.children()) == 1, "PID 1 to reap its orphans")
        assert init.children()[0].status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("component", "complaint"), [("runner", "ANARCHY_URL"), ("rnner", "ANARCHY_COMPONENT")]
)
def test_the_component_is_chosen_by_a_variable(image, scratch, component, complaint):
    with image.run(scratch, {"ANARCHY_COMPONENT": component}) as container:
        with pytest.raises(LocalError, match=r"ended with status [1-9]"):
            container.wait_until(lambda: False, timeout=30)
        assert complaint in container.log.read_text()


def test_the_deployment_runs_the_command_that_these_tests_run(image, control_plane):
    items = render(control_plane.kubectl, "namespaced/all-in-one")
    (pod,) = (item["spec"]["template"]["spec"] for item in items if item["kind"] == "Deployment")
    assert pod["containers"][0]["command"] == image.config["Cmd"]


def test_the_image_has_bytecode_a_numeric_user_and_no_local_control_plane(image):
    (packages,) = (image.root / "opt/app-root/lib").glob("python3*/site-packages")
    assert list(packages.glob("ansible/cli/__pycache__/playbook.*.pyc"))
    assert list(image.root.glob("opt/app-root/src/anarchy_operator/__pycache__/protocol.*.pyc"))
    assert not (packages / "rattler").exists()
    assert int(image.config["User"]) > 0


def test_an_operator_sdk_project_runs_offline_with_only_its_deployments_flags(
    project_image, control_plane, namespace, scratch
):
    def kubectl(*arguments):
        return control_plane.run_kubectl("-n", namespace, *arguments)

    control_plane.install_crds([yaml.safe_load((PROJECT / "config/crd.yaml").read_text())])
    install_rbac(control_plane, namespace, "all-in-one")
    account = f"--serviceaccount={namespace}:anarchy"
    kubectl("create", "rolebinding", "project", "--clusterrole=cluster-admin", account)
    operator_kubeconfig(control_plane, namespace, scratch / "kubeconfig").chmod(0o640)
    settings = {"KUBECONFIG": "/tmp/kubeconfig", "WATCH_NAMESPACE": namespace, "PIP_NO_INDEX": "1"}
    probes = f"127.0.0.1:{free_port()}"
    flags = ["--leader-elect", f"--health-probe-bind-address={probes}", "--metrics-bind-address=0"]

    with project_image.run(scratch, settings, flags) as container:
        container.wait_until(lambda: is_ready(f"http://{probes}"))
        kubectl("apply", "-f", PROJECT / "config/directory.yaml", "-f", PROJECT / "config/sample.yaml")
        kubectl("wait", "memcached/sessions", "--for=condition=Successful", "--timeout=60s")
        assert "sessions" in kubectl("get", "deployments", "-o=name")
        assert "Watches will run" not in container.log.read_text()
    assert list(project_image.root.glob("opt/app-root/share/anarchy/**/ansible_core-2.18.*"))
