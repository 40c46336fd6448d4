"""Fixtures that every area shares."""

import uuid

import pytest

from anarchy_operator.local.control_plane import ControlPlane
from anarchy_operator.resources.crds import crds
from anarchy_operator.resources.domain import Domain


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
