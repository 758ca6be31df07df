"""A run with a schedule: its settings, its resources, and what its pod is given."""

import gzip
import io
import json
import random
import re
import zipfile

import pulumi
import pytest
from conftest import ROOT, mega, of_kind, plan_of, settings_of
from packaging.utils import canonicalize_name

from fabricbench.errors import BadInputError
from fabricbench.hardware.images import COLLECTOR
from fabricbench.hardware.labels import label_in, passed_all
from fabricbench.plan.text import to_tree
from fabricbench.results.files import read_result
from fabricbench.results.model import Figure, Gpu, GpuTest, Host, Node, Result
from fabricbench.settings.jobs import jobs_of
from fabricbench.tick import layout
from fabricbench.tick.events import events_of
from fabricbench.tick.latest import MOST_BYTES, packed
from fabricbench.tick.package import zipped
from stacks.kubernetes import Cluster
from stacks.runs import start_runs

NIGHTLY = {"kind": "health", "schedule": "0 3 * * *"}
THEIRS = {"existingCluster": {"context": "a", "namespace": "team"}}


@pytest.mark.parametrize(
    ("run", "keys", "said"),
    [
        ({"schedule": "nightly"}, {}, "schedule.*must be minute, hour"),
        ({"schedule": "0 24 * * *"}, {}, "has 24 as its hour"),
        ({"schedule": "0 3 * * 7"}, {}, "has 7 as its weekday"),
        ({"schedule": "0 3 30 feb *"}, {}, "never comes"),
        ({"schedule": "TZ=UTC 0 3 * * *"}, {}, "Put that in timeZone"),
        ({**NIGHTLY, "timeZone": "PST"}, {}, "is not a time zone"),
        ({"timeZone": "Asia/Tokyo"}, {}, "does nothing without schedule"),
        ({"schedule": "@daily", "baseline": "a.log"}, {}, "a tick cannot read"),
        ({"kind": "osu", "launcher": "flux", "schedule": "@daily"}, {}, "schedule.*launcher flux"),
        ({"kind": "osu", "launcher": "flux"}, THEIRS, "cannot use existingCluster.namespace"),
        ({"priorityClass": "low"}, {}, "a new one has none"),
        ({"queue": "ours"}, {"existingCluster": {"context": "a"}}, "Set existingCluster.namespace"),
        ({"queue": "ours", "idleOnly": True}, THEIRS, "all or none"),
        ({**NIGHTLY, "name": "a" * 32}, {**THEIRS, "name": "b" * 24}, "Use 27 characters"),
        ({}, {"notify": {"webhook": "hooks.example.com/a"}}, "notify.webhook.*starts with https://"),
        ({}, {"notify": {"pushgateway": "http://a:b@example.com"}}, "no user or password"),
        ({}, {"collector": {"image": "a", "indexUrl": "https://example.com"}}, "Remove image or indexUrl"),
    ],
)
def test_a_mistake_is_named(run, keys, said):
    with pytest.raises(BadInputError, match=said):
        settings_of(**mega(run=run, **keys))


def test_slurm_has_no_schedule():
    with pytest.raises(BadInputError, match=r"schedule: is not available on Slurm"):
        settings_of(slurm={}, runs=[{"name": "a", "kind": "ucc", "schedule": "@daily"}])


@pytest.mark.parametrize(("given", "hours"), [({}, 0), ({"validityHours": 24}, 24), ({"schedule": None}, 24)])
def test_a_tick_spares_no_node_unless_asked(given, hours):
    (run,) = settings_of(**mega(run=NIGHTLY | given)).runs
    as_a_component_reads_it = type(run).model_validate(run.arguments(), by_alias=False, by_name=True)
    assert run.validity_hours == as_a_component_reads_it.validity_hours == hours
    assert type(run).model_validate(run.chosen()).validity_hours == hours


def jobs(*runs):
    keys = mega() | {"runs": [{"name": f"r{n}", "pool": "mega", **run} for n, run in enumerate(runs)]}
    return list(jobs_of(settings_of(**keys), {}).values())


def test_a_tick_s_job_keeps_its_name_through_edits():
    assert jobs(NIGHTLY) == jobs({**NIGHTLY, "repeats": 9, "schedule": "@hourly"})


def test_a_nightly_check_repeats_no_run_of_the_update_and_feeds_scheduled_ones():
    accept = ({"kind": "health"}, {"onlyHealthyNodes": True})
    assert jobs(accept[0], accept[1], NIGHTLY)[:2] == jobs(*accept)
    check, nightly, sweep = jobs(accept[0], NIGHTLY | accept[1], accept[1])
    assert nightly.checks == sweep.checks == [check.name]
    nightly, sweep = jobs(NIGHTLY, {"onlyHealthyNodes": True, "schedule": "@daily"})
    assert passed_all(sweep.checks) == [label_in("fabricbench/passed-tick", "true")]
    with pytest.raises(BadInputError, match="cannot wait for a check that has a schedule"):
        jobs(NIGHTLY, {"onlyHealthyNodes": True})


def test_a_run_that_no_node_could_have_the_labels_for_is_refused():
    runs = [{"name": "one", "kind": "health", "pool": "a"}, {"name": "two", "pool": "b", **NIGHTLY}]
    runs.append({"name": "both", "pool": "a,b", "onlyHealthyNodes": True, "schedule": "@daily"})
    with pytest.raises(BadInputError, match="Schedule both checks"):
        settings_of(pools={name: {"machineType": "a3-megagpu-8g"} for name in "ab"}, runs=runs)


@pytest.mark.parametrize(("keys", "is_told"), [({"ttl": "4h"}, True), ({}, False)])
def test_a_tick_knows_the_deadline_unless_the_ttl_was_just_removed(monkeypatch, keys, is_told):
    given = []
    monkeypatch.setattr("stacks.runs.Run", lambda name, args, opts: given.append(args))
    cluster = Cluster(pulumi.ResourceOptions(), "", {"mega": []}, deadline="2030-01-01T00:00:00Z")
    start_runs(settings_of(**mega(run=NIGHTLY, **keys)), cluster, {}, "")
    assert ("deadline" in given[0]) == is_told


def test_it_is_a_cron_job_and_the_update_collects_nothing():
    keys = {"bucket": {"create": True}, "imageRegistry": "mirror.example.com", "ttl": "1h"}
    plan = plan_of(**mega(run=NIGHTLY | {"idleOnly": True, "timeZone": "asia/tokyo"}, **keys))
    assert of_kind(plan, "batch/v1:Job") == of_kind(plan, "Collector") == of_kind(plan, "Gate") == []
    ((cron_job,), (template,), (priority,)) = (
        of_kind(plan, kind) for kind in ("CronJob", "PodTemplate", "PriorityClass")
    )
    assert (cron_job["spec"]["concurrencyPolicy"], cron_job["spec"]["timeZone"]) == ("Forbid", "Asia/Tokyo")
    pod, tick = template["template"]["spec"], cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    assert pod["automountServiceAccountToken"] is False and pod["priorityClassName"] == priority["metadata"]["name"]
    assert priority["value"] < -10 and priority["preemptionPolicy"] == "Never"
    assert tick["containers"][0]["image"] == plan["images"][COLLECTOR] != COLLECTOR
    (grant,) = of_kind(plan, "BucketIAMMember")
    assert grant["member"].endswith(f"/sa/{tick['serviceAccountName']}") and grant["role"].endswith("objectCreator")
    assert "at each tick of 0 3 * * * (Asia/Tokyo)" in to_tree(plan) and "will find no nodes" in to_tree(plan)


def test_a_benchmark_s_tick_changes_nothing_outside_its_namespace_and_reads_no_secret():
    plan = plan_of(**mega(run={"schedule": "@daily"}))
    assert [role["rules"] for role in of_kind(plan, "ClusterRole")] == [
        [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    ]
    (role,) = of_kind(plan, ":Role")
    assert not re.search(r"secrets|exec|\*", json.dumps(role))


def test_two_stacks_share_a_team_s_namespace_and_queue():
    def objects(name):
        runs = [{"name": "sweep", "pool": "mega", "queue": "ours"}, {"name": "nightly", "pool": "mega", **NIGHTLY}]
        plan = plan_of(**mega(name=name, **THEIRS) | {"runs": runs})
        (job,) = of_kind(plan, "batch/v1:Job")
        assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "ours" and job["spec"]["suspend"]
        assert of_kind(plan, "Namespace") == of_kind(plan, "LocalQueue") == []
        made = (each for each in plan["resources"] if each["type"].startswith("kubernetes:"))
        return {(each["type"], each["inputs"]["metadata"]["name"]) for each in made}

    assert objects("one").isdisjoint(objects("two"))


def test_the_package_fits_a_config_map_with_room_to_grow_and_holds_no_date():
    entries = zipfile.ZipFile(io.BytesIO(zipped())).infolist()
    assert len(zipped()) < 600_000 and {entry.date_time[0] for entry in entries} == {1980}


def pins(*files):
    found = re.findall(r"^([\w.-]+)==([\w.]+)(?!.*== \"darwin)", "".join(file.read_text() for file in files), re.M)
    return {canonicalize_name(name): version for name, version in reversed(found)}


def test_a_tick_has_the_versions_that_are_tested_and_the_dockerfile_its_image():
    tested, ticks = pins(ROOT / "requirements.txt"), pins(*layout.requirement_files(with_bucket=True))
    both = tested.keys() & ticks.keys()
    assert len(both) > 9 and {name: ticks[name] for name in both} == {name: tested[name] for name in both}
    assert f"BASE={COLLECTOR.rpartition('/')[2]}\n" in (ROOT / "fabricbench/tick/Dockerfile").read_text()


def test_an_event_is_for_a_node_whose_verdict_changed():
    now = {"first": "pass", "same": "fail", "broke": "fail", "mended": "pass", "new-bad": "fail"}
    nodes = [Node(name=name, verdict=verdict) for name, verdict in now.items()]
    nodes.append(Node(name="busy", verdict="inconclusive", state="busy"))
    before = {"same": "fail", "broke": "pass", "mended": "fail", "busy": "fail"}
    events = events_of(Result(nodes=nodes), "GPU check", before, before | now)
    found = {event["involvedObject"]["name"]: event["type"] for event in events}
    assert found == {"broke": "Warning", "mended": "Normal", "new-bad": "Warning"}


def test_the_result_of_2048_nodes_fits_with_all_that_is_known_of_the_rejected_one():
    noise, names = random.Random(1), [f"gke-a-long-cluster-name-pool-{n}" for n in range(2048)]

    def gpus():
        return [Gpu(index=n, name="H200", uuid=noise.randbytes(16).hex(), serial=str(noise.random())) for n in range(8)]

    def figures():
        return [Figure(check="matmul", value=noise.random(), unit="TFLOPS") for _ in range(3)]

    result = Result(
        verdict="fail",
        nodes=[Node(name=name, verdict="pass" if name != names[5] else "fail") for name in names],
        hosts=[Host(name=name, gpus=gpus()) for name in names],
        gpu_tests=[
            GpuTest(node=name, index=n, model="H200", verdict="pass", figures=figures())
            for name in names
            for n in range(8)
        ],
    )
    data = packed(result)
    assert len(gzip.compress(result.model_dump_json().encode())) > MOST_BYTES > len(data)
    kept = read_result(io.BytesIO(data), "latest")
    assert len(kept.nodes) == 2048 and [test.node for test in kept.gpu_tests] == [names[5]] * 8 and kept.hosts[5].gpus
