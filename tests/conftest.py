"""Fixtures that every area shares."""

import os
import signal
import uuid

import pytest

from anarchy_operator.local.control_plane import ControlPlane
from anarchy_operator.resources.crds import crds
from anarchy_operator.resources.domain import Domain

# These start first, so that no worker is left with one of them when the others have finished.
LONGEST_FILES = (
    "engines/test_differential.py",
    "capacity/test_preview_environments.py",
    "runners/test_disruptions.py",
    "watches/test_operating.py",
    "chaos/test_short_run.py",
    "faults/test_failover.py",
    "faults/test_api_trouble.py",
    "plays/test_plays.py",
    "local/test_commands.py",
)


def pytest_addoption(parser):
    parser.addoption(
        "--full-size", action="store_true", help="run the tests that are scaled down at full size"
    )


def pytest_configure():
    # The control plane then trades memory for CPU time.
    os.environ.setdefault("GOGC", "400")
    # A script's background job ignores SIGINT, and so would the commands that tests interrupt.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.path.as_posix().endswith(LONGEST_FILES))


@pytest.fixture
def full_size(request):
    return request.config.getoption("--full-size")


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    """One real control plane for each pytest process, with our CRDs installed."""
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), crds=crds(Domain()), audit=True) as plane:
        yield plane


@pytest.fixture
def namespace(control_plane):
    """The name of a fresh namespace. It is not deleted, which would cost more than most tests do."""
    name = f"test-{uuid.uuid4().hex[:10]}"
    control_plane.create_namespace(name)
    return name
