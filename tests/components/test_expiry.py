"""`Expiry` in someone's own program."""

import pulumi
import pytest
from mocked import ZONE, run

from components import Expiry, GpuPool, NcclBenchmark

ARGS = {"ttl": "4h", "cluster": "team", "region": "us-east5", "pools": ["gpus"]}


def program():
    expiry = Expiry("ttl", ARGS)
    args = {"cluster": "team", "zone": ZONE, "machine_type": "g4-standard-96"}
    pool = GpuPool("gpus", args, pulumi.ResourceOptions(depends_on=expiry.guards))
    NcclBenchmark("nccl", {"pools": [pool.description], "kubeconfig": "", "deadline": expiry.expires})


def test_the_job_has_the_deadline_s_schedule_and_may_be_in_another_region_than_its_pool():
    made = run(program)
    job = made.one("Job", "ttl-gpus")
    assert [job.inputs[key] for key in ("schedule", "timeZone", "region")] == ["6 5 4 3 *", "UTC", "us-east4"]
    assert job.inputs["httpTarget"]["uri"].endswith("/team-project/locations/us-east5/clusters/team/nodePools/gpus")
    assert job.urn in made.one("NodePool").request.dependencies
    assert made.one("Collector").inputs["deadline"] == "2999-03-04T05:06:00Z"


def test_no_pool_is_made_under_a_deadline_that_was_missed(monkeypatch):
    made = []
    monkeypatch.setattr("mocked.Registered", lambda urn, *_: made.append(urn))
    with pytest.raises(pulumi.RunError, match="passed during the update, and guards nothing"):
        run(program, {"expires": "2020-01-01T00:00:00Z"})
    assert any(":Job::ttl-gpus" in urn for urn in made) and not any(":NodePool::" in urn for urn in made)


@pytest.mark.parametrize(("edit", "said"), [({"ttl": "5m"}, "ttl = .*1h or more"), ({"pools": []}, "pools: is empty")])
def test_bad_arguments_are_refused(edit, said):
    with pytest.raises(pulumi.RunError, match=said):
        run(lambda: Expiry("ttl", ARGS | edit))


def test_a_run_refuses_a_deadline_that_is_no_time():
    args = {"pools": [{"name": "a", "machine_type": "g4-standard-96"}], "kubeconfig": "", "deadline": "4h"}
    with pytest.raises(pulumi.RunError, match=r"deadline = .*must be a time with its zone"):
        run(lambda: NcclBenchmark("nccl", args))
