"""Scheduled runs with the real CronJob controller, scheduler and RBAC, in a namespace that is a team's."""

import contextlib
import json
import sys

import pytest
from conftest import ROOT, Stage, codes, fabricbench, mega, rehearsed, settings_of, shipped

from fabricbench.errors import BadInputError
from fabricbench.hardware.labels import HEALTH
from fabricbench.rehearsal import layout
from fabricbench.rehearsal.ticks import Ticks

pytestmark = pytest.mark.slow
RECEIVER = f"http://{layout.GATEWAY}:9091"
HEARD = layout.HOME / "heard"


@pytest.fixture(scope="module")
def config():
    config = rehearsed(shipped("fleet-watch"))
    # Never by itself, within a test.
    health = {**config["fabricbench:runs"][1], "schedule": "0 0 29 2 *", "repeats": 1, "dryRun": False}
    sweep = {key: health[key] for key in ("pool", "minBytes", "maxBytes", "iters", "cpus", "gpusPerNode")}
    sweep |= {"nodes": 2, "collectives": ["all_reduce"]}
    runs = [{**sweep, "name": "now", "priorityClass": "theirs"}, health]
    runs.append({**sweep, "name": "sweep", "schedule": health["schedule"]})
    config["fabricbench:existingCluster"]["namespace"] = "team"
    notify = {"webhook": f"{RECEIVER}/hook", "pushgateway": RECEIVER}
    return config | {"fabricbench:runs": runs, "fabricbench:notify": notify, "fabricbench:bucket": "kept"}


@pytest.fixture(scope="module")
def stage(config):
    with Stage(config, also_share=(ROOT / "tests",)) as stage:
        listen = f'"$0" {ROOT}/tests/receiver.py {layout.GATEWAY} 9091 >{HEARD}'
        stage.start("sh", "-c", listen, sys.executable)
        assert "there is no team. Create it" in stage.pulumi("preview").stdout
        stage.kubectl("create", "namespace", "team")
        stage.kubectl("create", "configmap", "runner", "--namespace", "team")
        stage.kubectl("create", "priorityclass", "theirs", "--value", "5")
        assert stage.up().returncode == 0
        yield stage


def heard(stage, method="POST"):
    requests = map(json.loads, stage.path(HEARD).read_text().splitlines())
    return [json.loads(body)["text"] if how == "POST" else path for how, path, body in requests if how == method]


def labels(stage):
    return {node["metadata"]["name"]: node["metadata"]["labels"] for node in stage.objects("nodes")}


def until_it_says(stage, job, words):
    logs = f"until kubectl logs --namespace team {job} 2>&1 | grep -q '{words}'; do sleep 0.5; done"
    assert stage.run("timeout", "180", "sh", "-c", logs).returncode == 0


def test_a_plain_up_tells_both_receivers_and_waits_for_no_tick(stage):
    assert list(stage.outputs()["runs"]) == ["now"] and heard(stage)[0].startswith("fabricbench test, now: pass.")
    assert heard(stage, "PUT") == ["/metrics/job/fabricbench/run/now/stack/test"]
    assert {pod["spec"]["priority"] for pod in stage.objects("pods")} == {5}


def test_a_tick_taints_a_bad_node_and_says_so(stage):
    health = Ticks(stage, "health")
    stage.set_fault("wrong", "gke-ultra-1")
    log = health.log_of(health.start())
    assert "Verdict: fail" in log and "warning: could not" not in log, log
    stage.clear_fault("wrong")

    result = health.latest()
    assert [node.verdict for node in result.nodes] == ["pass", "fail", "pass", "pass"]
    assert labels(stage)["gke-ultra-1"][f"{HEALTH}-result"] == "fail"
    assert "CheckFailed" in stage.kubectl("describe", "node", "gke-ultra-1")
    assert "Check" not in stage.kubectl("describe", "node", "gke-ultra-0").partition("Events:")[2]
    assert "Rejected: gke-ultra-1" in heard(stage)[1]
    assert stage.path(layout.BUCKETS / "kept/test" / result.run_id / "rounds").is_dir()
    latest = stage.outputs()["ticks"]["health"]["latest"]
    assert "3 of 4 nodes accepted" in stage.run("sh", "-c", latest).stdout


def test_a_tenant_preempts_a_tick_while_another_waits_its_turn(stage):
    health, sweep, before = Ticks(stage, "health"), Ticks(stage, "sweep"), labels(stage)
    stage.set_fault("hang", "gke-ultra-3")
    job = health.start()
    until_it_says(stage, job, "round 1")
    until_it_says(stage, second := sweep.start(), "which has pool ultra")
    (token,) = {
        pod["spec"]["automountServiceAccountToken"] for pod in stage.objects("pods") if "subdomain" in pod["spec"]
    }
    spec = {
        "nodeSelector": {"kubernetes.io/hostname": "gke-ultra-3"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "a", "image": "localhost/pause:1", "resources": {"limits": {"nvidia.com/gpu": "1"}}}],
    }
    stage.kubectl("run", "training", "--image=a", "--overrides", json.dumps({"spec": spec}))
    stage.kubectl("wait", "--for=condition=Ready", "pod/training", "--timeout=90s")
    log, result, after = health.log_of(job), health.latest(), labels(stage)
    stage.clear_fault("hang")
    gave_way = [node.name for node in result.nodes if node.state == "gave-way"]
    verdict = "inconclusive" if "gke-ultra-1" in gave_way else "pass"
    assert (result.verdict, len(gave_way), gave_way[-1], token) == (verdict, 2, "gke-ultra-3", False), log
    assert [name for name in before if before[name] == after[name]] == gave_way
    assert "gave-way" in codes(result) and f"{verdict} (was fail)" in heard(stage)[2]
    assert "create job --from=cronjob/fb-test-health" in result.nodes[3].action_command
    log = sweep.log_of(second)
    assert "Verdict: pass" in log and "warning: could not" not in log, log


def test_ticks_leave_nothing_to_update_and_no_right_to_spare(stage):
    stage.succeeds("up", "--yes", "--refresh")
    stage.succeeds("preview", "--expect-no-changes")
    assert Ticks(stage, "health").latest() and not stage.kubectl("get", "leases", "--namespace=team", "-o=name")
    account = "--as=system:serviceaccount:team:fb-test-health-tick"
    for refused in ("get secrets", "create pods", "get configmap/runner", "delete job/theirs", "delete nodes"):
        assert stage.run("kubectl", "auth", "can-i", *refused.split(), "--namespace=team", account).returncode


@pytest.mark.parametrize(
    "schedule",
    ["*/15 1-5,22 ? JAN-mar mon", "5/10 03 * * 0", "@weekly", "0 3 * * 7", "0 5-1 * * *", "*/0 * * * *", "0 0 L * *"],
)
def test_a_schedule_is_refused_exactly_where_the_api_server_refuses_it(stage, schedule):
    create = ("kubectl", "create", "cronjob", "a", "--image=a", "--dry-run=server", f"--schedule={schedule}")
    with pytest.raises(BadInputError) if stage.run(*create).returncode else contextlib.nullcontext():
        settings_of(**mega(run={"schedule": schedule}))


def test_a_tick_without_its_wheels_says_so_and_destroy_leaves_the_team_its_own(stage, config):
    # The schedule comes back after an update without it has failed, and so has deleted nothing.
    now, health, sweep = config["fabricbench:runs"]
    stage.configure(config | {"fabricbench:runs": [now, health, sweep | {"schedule": None, "minBusbw": 1000}]})
    assert stage.up().returncode != 0
    stage.configure(config | {"fabricbench:collector": {"image": "python:3.12.11-slim-bookworm"}})
    assert stage.up().returncode == 0
    assert "configmap/sweep-tick" in stage.kubectl("get", "configmaps", "--namespace=team", "-o=name")
    health = Ticks(stage, "health")
    health.log_of(health.start())
    assert heard(stage)[-1].startswith("fabricbench test, health: could not run.\nIts wheels could not be installed")
    stage.destroy()
    left = stage.kubectl("get", "cronjobs,jobs,configmaps,secrets,roles,podtemplates", "--namespace=team", "-o=name")
    assert left.split() == ["configmap/kube-root-ca.crt", "configmap/runner"]
    assert "fb-test" not in stage.kubectl("get", "clusterroles,priorityclasses,roles", "--all-namespaces", "-o=name")


def test_rehearse_ends_with_the_ticks_verdict():
    done = fabricbench("rehearse", "fleet-watch", "--weak-gpu", "2", "--json")
    assert done.returncode == 1, done.stderr
    result = json.loads(done.stdout)
    assert [node["verdict"] for node in result["nodes"]] == ["pass", "pass", "fail", "pass"]
    assert {name: run["verdict"] for name, run in result["context"]["runs"].items()} == {
        "gpus": "fail",
        "health": "pass",
    }
