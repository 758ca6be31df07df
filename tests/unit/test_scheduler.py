"""The rehearsal's Cloud Scheduler, given the job that the program makes."""

from datetime import datetime, timedelta

import pytest
from conftest import mega, plan_of

from fabricbench.deadlines import RETRY_SPAN, schedule_for
from fabricbench.recovery import google_id
from fabricbench.rehearsal import records
from fabricbench.rehearsal.scheduler import JOB, Scheduler

DEADLINE = "2027-01-01T02:31:00Z"
POOL = "test-project/us-central1/fb-test/mega"


def at(seconds):
    return datetime.fromisoformat(DEADLINE) + timedelta(seconds=seconds)


@pytest.fixture(scope="module")
def resources():
    return [
        each
        for each in plan_of(**mega(ttl="1h"))["resources"]
        if each["name"] in ("mega", "fb-test-ttl", "fb-test-ttl-mega")
    ]


@pytest.fixture(autouse=True)
def cloud(resources, tmp_path, monkeypatch):
    monkeypatch.setattr(records, "CLOUD", tmp_path)
    for each in (each for each in resources if each["type"].startswith("gcp:")):
        inputs = each["inputs"] | ({"name": "job", "schedule": schedule_for(DEADLINE)} if each["type"] == JOB else {})
        records.save(each["type"], google_id(each["type"], inputs, "test-project"), inputs)


def stands_at(scheduler, seconds):
    scheduler.tick(at(seconds))
    return records.exists(POOL)


def test_the_pool_goes_at_the_deadline_and_not_before():
    scheduler = Scheduler(at(-3600))
    assert [stands_at(scheduler, seconds) for seconds in (-1, 0)] == [True, False]


def test_a_schedule_that_is_set_too_late_guards_nothing():
    assert stands_at(Scheduler(at(1)), 2 * RETRY_SPAN)


@pytest.mark.parametrize(("busy_for", "stands"), [(RETRY_SPAN - 1, False), (RETRY_SPAN, True)])
def test_a_pool_that_is_still_coming_is_tried_until_the_last_retry(busy_for, stands):
    scheduler = Scheduler(at(-1))
    with records.busy(POOL):
        assert stands_at(scheduler, busy_for)
    assert stands_at(scheduler, 2 * RETRY_SPAN) == stands


def test_without_its_role_the_job_deletes_nothing(capsys):
    (grant,) = records.of_type("gcp:projects/iAMMember:IAMMember")
    records.remove(grant["id"])
    assert stands_at(Scheduler(at(-1)), 0) and "403" in capsys.readouterr().err
