"""One real operator, which tests may restart, and for each test a runner worked by hand."""

import pytest

from tests.capacity.fleet import Fleet
from tests.support.cluster import REPOSITORY
from tests.support.operator import Installation

EXAMPLE = REPOSITORY / "examples/preview-environments"


@pytest.fixture(scope="package")
def capacity_installation(control_plane, tmp_path_factory):
    with Installation(control_plane, tmp_path_factory.mktemp("capacity"), "scaled-out") as installation:
        installation.start(POLL_TIMEOUT="0.2").wait_until_leading()
        yield installation


@pytest.fixture
def space(capacity_installation):
    return capacity_installation.space


@pytest.fixture
def fleet(capacity_installation):
    return Fleet(capacity_installation)


@pytest.fixture(scope="package")
def previews(control_plane, tmp_path_factory):
    """Real plays, with only the permissions that the example grants."""
    with Installation(control_plane, tmp_path_factory.mktemp("previews")) as installation:
        files = (f"-f={EXAMPLE / name}" for name in ("rbac.yaml", "governor.yaml"))
        control_plane.run_kubectl("-n", installation.namespace, "apply", *files)
        installation.start(RUNNER_CONCURRENCY="3")
        yield installation
