"""`make chaos` in small."""

from tests.chaos.campaign import Plan, run_modes
from tests.chaos.faults import WEIGHTS

# Other tests share this control plane.
KINDS = tuple(kind for kind in WEIGHTS if kind != "restart_api_server")


def test_every_invariant_holds_under_one_fault_of_each_kind(control_plane, tmp_path):
    plan = Plan(seed=1, subjects=4, faults=len(KINDS), time_limit=240, kinds=KINDS)

    for outcome in run_modes(control_plane, tmp_path, plan):
        assert outcome.problems(plan) == [], f"See {tmp_path / outcome.mode}"
        assert set(outcome.struck) == set(KINDS)


def test_the_checker_catches_a_callback_that_was_acknowledged_but_not_stored(control_plane, tmp_path):
    plan = Plan(seed=1, subjects=1, faults=0, time_limit=240, stretch=4, lose_a_callback=True)

    [outcome] = run_modes(control_plane, tmp_path, plan, ["all-in-one"])

    [violation] = outcome.violations
    assert violation.invariant == "no acknowledged callback lost"
    assert violation.detail.startswith("plain-000-progress-")
