import pytest
import yaml

from anarchy_operator.resources.manifests import read_manifests
from tests.support.cluster import REPOSITORY
from tests.support.operator import Installation
from tests.support.space import unique

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture(scope="module")
def examples_installation(control_plane, tmp_path_factory):
    """One operator for all the examples, whose plays have only the permissions that the examples grant."""
    with Installation(control_plane, tmp_path_factory.mktemp("examples")) as installation:
        files = [*EXAMPLES.glob("*/governor.yaml"), *EXAMPLES.glob("*/rbac.yaml")]
        files = [file for file in files if (file.parent / "subject.yaml").exists()]
        control_plane.run_kubectl("-n", installation.namespace, "apply", *(f"-f={file}" for file in files))
        installation.start()
        yield installation


@pytest.fixture
def space(examples_installation):
    return examples_installation.space


@pytest.fixture
def example_subject(space, control_plane):
    """Creates an example's own subject, under a new name and with some changes. Returns the name."""

    def create(example, variables, name=None, **spec):
        (manifest,) = read_manifests(EXAMPLES / example / "subject.yaml")
        subject = manifest.body
        subject["metadata"]["name"] = name or unique(example)
        subject["spec"] |= {"vars": subject["spec"]["vars"] | variables, **spec}
        control_plane.run_kubectl("-n", space.namespace, "create", "-f-", stdin=yaml.safe_dump(subject))
        return subject["metadata"]["name"]

    return create
