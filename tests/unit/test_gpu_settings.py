"""A GPU check's settings, its Job, and its place among a stack's runs."""

from types import SimpleNamespace

import pytest
from conftest import fabricbench, mega, of_kind, plan_of, settings_of

from fabricbench.errors import BadInputError
from fabricbench.settings.jobs import jobs_of
from stacks import runs as wiring

ON_SLURM = {"name": "gpus", "kind": "gpu", "gpusPerNode": 8}


def gpu(pool=None, **run):
    return mega(pool, {"kind": "gpu", **run})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        *((gpu(**{key: 2}), f"{key}: is not a setting") for key in ("minBytes", "iters", "repeats", "baseline")),
        (gpu(duration="2h"), "duration.*is over the limit"),
        (gpu(timeout="21s"), "timeout.*no time for.*Raise it, or remove it"),
        (gpu(dcgm=3, image="mine:1", timeout="2m"), "timeout.*no time for"),
        (gpu({"capacity": "flexStart", "maxRunDuration": "1h"}, duration="1h"), "timeout.*Raise that, or shorten"),
        (gpu(nodes=1) | {"retest": True}, "nodes.*a retest could miss.*onlyNodes"),
        (gpu(dcgm=2), "dcgm.*the default image lacks"),
        (gpu(dcgm=5, image="mine:1"), "dcgm.*4 or less"),
        (gpu(floors={"to_gpu": 1}), "floors.to_gpu: is not a setting here. Did you mean toGpu"),
        (gpu(python="python3 -x"), "python.*a program's name or path"),
        (gpu(gpusPerNode=4), "gpusPerNode.*tests all 8"),
        (gpu(onlyNodes="a", excludeNodes="a"), "excludeNodes.*leaves none"),
        ({"slurm": {}, "runs": [ON_SLURM | {"dryRun": False}]}, "dryRun: is not available on Slurm"),
        ({"slurm": {}, "runs": [ON_SLURM | {"gpusPerNode": None}]}, "gpusPerNode: is required on Slurm"),
    ],
)
def test_a_wrong_setting_is_named_with_its_way_out(keys, said):
    with pytest.raises(BadInputError, match=said):
        settings_of(**keys)


def test_the_limits_count_the_pull_and_dcgm():
    plain, deep = (settings_of(**gpu(**run)).workloads[0] for run in ({}, {"dcgm": 3, "image": "mine:1"}))
    assert plain.extent["pullMinutes"] == 15 and plain.run.start_timeout == 35 * 60
    assert deep.measuring_limit - plain.measuring_limit >= 2 * 35 * 60
    own, pyxis = (settings_of(slurm={}, runs=[ON_SLURM | run]).workloads[0] for run in ({}, {"image": "mine:1"}))
    assert pyxis.measuring_limit - own.measuring_limit == 15 * 60


def test_its_pod_has_the_mirrored_image_and_needs_no_ssh_or_sidecar():
    (job,) = of_kind(plan_of(**gpu(), imageRegistry="mirror.example.com/all"), ":Job")
    pod = job["spec"]["template"]["spec"]
    (main,) = pod["containers"]
    assert main["image"] == "mirror.example.com/all/nvidia/pytorch:25.06-py3" and "readinessProbe" not in main
    assert [each["name"] for each in pod["initContainers"]] == ["prepare"]
    assert {each["name"] for each in pod["volumes"]} == {"runner", "plan", "work", "shm"}
    assert {"aiinfra/gpu-healthcheck", "aiinfra/nccl-healthcheck"} <= {each["key"] for each in pod["tolerations"]}


def test_a_g4_s_own_nccl_variables_reach_the_probe():
    (workload,) = settings_of(**gpu({"machineType": "g4-standard-384"})).workloads
    assert workload.pod_env == {"NCCL_P2P_LEVEL": "SYS"}


def test_a_run_is_limited_by_every_check_before_it():
    kinds = {"first": "health", "gpus": "gpu", "second": "health"}
    runs = [{"name": name, "kind": kind, "pool": "mega"} for name, kind in kinds.items()]
    keys = mega() | {"runs": [*runs, {"name": "sweep", "pool": "mega", "onlyHealthyNodes": True}]}
    jobs = jobs_of(settings_of(**keys), {})
    assert jobs["sweep"].earlier_checks == [jobs["first"].name]
    selector = of_kind(plan_of(**keys), ":Job", "sweep")[0]["spec"]["template"]["spec"]["nodeSelector"]
    assert selector["fabricbench/passed"] == jobs["second"].name
    assert selector["fabricbench/gpu-passed"] == jobs["gpus"].name
    assert jobs_of(settings_of(**keys, retest=True), {}) == jobs


@pytest.mark.parametrize(("attempt", "is_retest"), [(1, False), (2, True)])
def test_a_check_that_passed_is_no_retest_of_itself_when_its_job_is_replaced(monkeypatch, attempt, is_retest):
    monkeypatch.setattr(wiring, "_on_kubernetes", lambda settings, cluster, workload, args, opts: args)
    settings = settings_of(**gpu(name="gpus"), retest=True)
    started = wiring.start_runs(settings, SimpleNamespace(pools={}), {"gpus": attempt}, "", {"gpus": {"attempt": 1}})
    assert ("retest_of" in started["gpus"]) == is_retest


def test_plan_says_what_the_pull_may_cost():
    assert "15 minutes for pulling its image" in fabricbench("plan", "gpu-check").stdout
