from datetime import UTC, datetime

import pytest

from anarchy_operator.kube.lease import check_timing
from anarchy_operator.kube.lease_record import (
    DATA_ANNOTATION,
    LockRecord,
    claimed,
    lease_name,
    observe,
    released,
)


def claim(lease, holder, year=2000):
    now = datetime(year, 1, 1, tzinfo=UTC)
    return claimed(lease, namespace="n", name="My Lock", holder=holder, duration=15, data={"a": 1}, now=now)


@pytest.mark.parametrize("year", [1990, 2990])
def test_expiry_counts_from_our_sighting_whatever_the_holders_clock_says(year):
    lease = claim(None, "them", year)
    seen = observe(observe(None, lease, 100), lease, 110)
    assert [seen.free_in(now, "us") for now in (110, 115)] == [5, 0]
    assert observe(seen, claim(lease, "them", year + 1), 110).free_in(110, "us") == 15


def test_a_released_lock_is_free_but_a_deleted_one_must_expire():
    lease = claim(None, "them")
    seen = observe(None, lease, 100)
    assert observe(seen, released(lease), 101).free_in(101, "us") == 0
    assert observe(seen, None, 101).free_in(101, "us") == 14


def test_adoption_keeps_the_tenure_and_a_takeover_starts_one():
    lease = claim(None, "them")
    assert observe(None, lease, 0).free_in(0, "them") == 0
    adopted, taken = claim(lease, "them", 2001), claim(lease, "us", 2001)
    assert [LockRecord.of(each).acquired.year for each in (adopted, taken)] == [2000, 2001]
    assert [each["spec"]["leaseTransitions"] for each in (adopted, taken)] == [0, 1]


def test_data_spoilt_by_hand_reads_as_none():
    lease = claim(None, "them")
    assert LockRecord.of(lease).data == {"a": 1}
    lease["metadata"]["annotations"][DATA_ANNOTATION] = "{oops"
    assert LockRecord.of(lease).data == {}


def test_names_stay_distinct_and_valid_ones_unchanged():
    assert lease_name("anarchy.leader-1") == "anarchy.leader-1"
    names = ["a-b", "a b", "A-B", "a/b", "a-b\n", "x" * 300, "x" * 301]
    assert len(set(map(lease_name, names))) == len(names)


@pytest.mark.parametrize("timing", [(10, 10, 2), (15, 2, 2), (15, 10, 0), (float("inf"), 10, 2)])
def test_unsafe_timing_is_refused(timing):
    with pytest.raises(ValueError, match="duration"):
        check_timing(*timing)
