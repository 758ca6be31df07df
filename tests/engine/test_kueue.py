"""A queued pool through `pulumi up`, on a real API server that holds Kueue's real schemas."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from conftest import Stage, codes, config_of, read_until, rehearsed, settings_of, shared

from components.kubernetes.queue import LOCAL_QUEUE, kueue_configuration
from fabricbench.rehearsal.control_plane import KEY
from fabricbench.rehearsal.layout import CERTIFICATE, ENDPOINT, HOME
from fabricbench.rehearsal.ticks import Ticks

pytestmark = pytest.mark.slow
KUEUE = "kueue.x-k8s.io"
NAMESPACE = settings_of(pools={"g4": {"machineType": "g4-standard-48"}}, runs=[{"name": "x", "pool": "g4"}]).prefix
# The controller watches these too. We make none of them, so any schema will do.
OTHER_KINDS = (
    ("autoscaling.x-k8s.io", "v1", "ProvisioningRequest", "provisioningrequests", "Namespaced"),
    (KUEUE, "v1beta2", "Cohort", "cohorts", "Cluster"),
    (KUEUE, "v1beta2", "WorkloadPriorityClass", "workloadpriorityclasses", "Cluster"),
)


def queued(**pool):
    pools = {"g4": {"machineType": "g4-standard-48", "nodes": 2, "capacity": "queued", **pool}}
    runs = [{"name": "sweep", "pool": "g4", "collectives": ["all_reduce"]}]
    config = rehearsed(config_of(existingCluster={"context": "rehearsal"}, installKueue=False, pools=pools, runs=runs))
    return config | {"fabricbench:pools": pools}


def create(stage, *documents):
    stage.write(HOME / "objects.yaml", "".join(f"---\n{each}\n" for each in documents))
    stage.kubectl("create", "--filename", str(HOME / "objects.yaml"))


def install_schemas(stage, *others):
    create(stage, *(file.read_text() for file in shared("crds").glob(f"{KUEUE}_*.yaml")), *others)
    # Established. `--for=condition` gives up on a definition that has no conditions yet.
    stage.kubectl("wait", "--for=jsonpath={.status.conditions[1].status}=True", "crd", "--all")


def set_condition(stage, thing, name, message=""):
    condition = {"type": name, "status": "True", "reason": name, "message": message}
    status = {"conditions": [{**condition, "lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    patch = ("--subresource=status", "--type=merge", "--patch", json.dumps({"status": status}))
    stage.kubectl("patch", thing, "--namespace", NAMESPACE, *patch)


def wait_for(stage, thing, condition="create"):
    stage.kubectl("wait", f"--for={condition}", thing, "--namespace", NAMESPACE, "--timeout=90s")


def test_a_queue_that_never_delivers_is_called_that():
    shared("crds")
    with Stage(queued(capacityWait="3s")) as stage:
        assert "Install it, or set installKueue" in stage.pulumi("preview").stdout
        install_schemas(stage)
        up = stage.start_up()
        wait_for(stage, f"localqueue/{LOCAL_QUEUE}")
        set_condition(stage, f"localqueue/{LOCAL_QUEUE}", "Active")
        output = up.communicate()[0]
        assert up.returncode != 0, output
        result = stage.latest()
        assert (result.verdict, codes(result)) == ("inconclusive", ["queue-timeout"])
        # Left behind, it could still buy nodes.
        assert stage.objects("jobs") == stage.objects("pods") == []
        stage.destroy()


def any_schema(group, version, kind, plural, scope):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [served]}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return json.dumps({**head, "metadata": {"name": f"{plural}.{group}"}, "spec": spec})


def webhooks(stage, kind, verb):
    authority = base64.b64encode(stage.path(CERTIFICATE).read_bytes()).decode()
    ours = (("batch", "v1", "job"), *((KUEUE, "v1beta2", name) for name in ("clusterqueue", "resourceflavor")))
    hooks = [
        {
            "name": f"{name}.{KUEUE}",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": f"https://{ENDPOINT}:9443/{verb}-{group.replace('.', '-')}-{version}-{name}",
                "caBundle": authority,
            },
            "rules": [
                {
                    **{"apiGroups": [group], "apiVersions": [version], "resources": [f"{name}s"]},
                    "operations": ["CREATE"] + ["UPDATE"] * (verb == "validate"),
                }
            ],
        }
        for group, version, name in ours
    ]
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
    return json.dumps({**head, "metadata": {"name": "kueue"}, "webhooks": hooks})


def start_kueue(stage, program):
    """With the configuration that our Helm release gives it, and the sandbox's certificate."""
    folder = "/etc/kueue/metrics/certs"
    outside_a_pod = {
        "internalCertManagement": {"enable": False},
        "webhook": {"certDir": folder},
        "leaderElection": {"leaderElect": False},
    }
    stage.write(HOME / "kueue.json", json.dumps(kueue_configuration(NAMESPACE) | outside_a_pod))
    stage.run("sh", "-c", f"mkdir -p {folder}; cp {CERTIFICATE} {folder}/tls.crt; cp {KEY} {folder}/tls.key")
    flags = f"--config={HOME}/kueue.json --feature-gates=VisibilityOnDemand=false,MultiKueue=false"
    # Its log would fill a pipe.
    stage.start("sh", "-c", f'"$0" {flags} >{HOME}/kueue.log 2>&1', program)
    create(stage, webhooks(stage, "Mutating", "mutate"), webhooks(stage, "Validating", "validate"))
    ready = f"until grep -q 'Serving webhook server' {HOME}/kueue.log; do sleep 0.1; done"
    assert stage.run("timeout", "30", "sh", "-c", ready).returncode == 0, stage.path(HOME / "kueue.log").read_text()[
        -2000:
    ]


def test_the_real_kueue_asks_for_nodes_and_admits_the_job():
    program = shutil.which("kueue") or pytest.skip("needs the real kueue controller on PATH")
    shared("crds")
    with Stage(queued(maxRunDuration="2h", capacityWait="40s"), also_share=(Path(program).parent,)) as stage:
        install_schemas(stage, *(any_schema(*kind) for kind in OTHER_KINDS))
        start_kueue(stage, program)
        up = stage.start_up()
        read_until(up, "waiting for capacity")
        stage.kubectl("wait", "--for=condition=Active", "clusterqueues,admissionchecks", "--all")
        asked = "until kubectl get provisioningrequests -A -o name | grep .; do sleep 0.2; done"
        name = stage.run("timeout", "30", "sh", "-c", asked).stdout.strip()
        [request] = stage.objects("provisioningrequests")
        assert request["spec"]["provisioningClassName"] == "queued-provisioning.gke.io"
        assert request["spec"]["parameters"] == {"maxRunDurationSeconds": "7200"}
        assert [each["count"] for each in request["spec"]["podSets"]] == [2]
        assert stage.objects("pods") == []

        # The nodes as GKE delivers them.
        stage.kubectl("label", "nodes", "--all", "cloud.google.com/gke-flex-start=true")
        stage.kubectl("taint", "nodes", "--all", "cloud.google.com/gke-queued=true:NoSchedule")
        set_condition(stage, name, "Provisioned")
        output = up.communicate()[0]
        assert up.returncode == 0, output
        assert stage.latest().verdict == "pass"
        consumes = "autoscaling.x-k8s.io/consume-provisioning-request"
        assert [pod["metadata"]["annotations"][consumes] for pod in stage.objects("pods")] == [
            request["metadata"]["name"]
        ] * 2

        # Kueue has resumed the Job. Taking that for drift would buy the nodes again.
        assert stage.pulumi("refresh", "--yes", "--skip-preview").returncode == 0
        again = stage.pulumi("preview", "--diff", "--expect-no-changes")
        assert again.returncode == 0, again.stdout[:3000]

        # The next Job waits for the queue like the first.
        stage.configure(queued(maxRunDuration="3h", capacityWait="1s"))
        assert stage.up().returncode != 0
        assert codes(stage.latest()) == ["queue-timeout"]

        # With no try left, Kueue gives up at the first failure, and so does the run.
        stage.configure(queued(maxRunDuration="4h"))
        up = stage.start_up()
        read_until(up, "waiting for capacity")
        [config] = stage.objects("provisioningrequestconfigs")
        assert config["spec"]["retryStrategy"]["backoffLimitCount"] == 10
        no_retries = json.dumps({"spec": {"retryStrategy": {"backoffLimitCount": 0}}})
        stage.kubectl("patch", "provisioningrequestconfig", NAMESPACE, "--type=merge", "--patch", no_retries)
        stage.run("timeout", "30", "sh", "-c", f"{asked.replace('grep .', f'grep -v {name}')}")
        for request in stage.objects("provisioningrequests"):
            set_condition(stage, f"provisioningrequest/{request['metadata']['name']}", "Failed", "NodepoolSizeReached")
        up.communicate(timeout=90)
        (finding,) = stage.latest().findings
        assert finding.code == "queue-rejected" and "NodepoolSizeReached" in finding.evidence, finding
        stage.destroy()


def of_kueue(kind, name, spec, **metadata):
    return json.dumps(
        {"apiVersion": f"{KUEUE}/v1beta2", "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}
    )


def test_a_team_s_real_queue_admits_a_check_and_an_idle_tick_stands_back_for_a_job_that_waits():
    program = shutil.which("kueue") or pytest.skip("needs the real kueue controller on PATH")
    shared("crds")
    check = {"kind": "gpu", "pool": "g4"}
    runs = [
        {**check, "name": "now", "queue": "ours"},
        {**check, "name": "queued", "queue": "ours", "schedule": "0 0 29 2 *"},
        {**check, "name": "idle", "idleOnly": True, "schedule": "0 0 29 2 *"},
    ]
    pools = {"g4": {"machineType": "g4-standard-96", "nodes": 2, "capacityWait": "20s"}}
    config = rehearsed(config_of(existingCluster={"context": "a", "namespace": NAMESPACE}, pools=pools, runs=runs))
    config["fabricbench:existingCluster"]["namespace"] = NAMESPACE
    for run in config["fabricbench:runs"][:2]:
        run["queue"] = "ours"
    quota = [{"name": "gpus", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 4}]}]
    groups = [{"coveredResources": ["nvidia.com/gpu"], "flavors": quota}]
    with Stage(config, also_share=(Path(program).parent,)) as stage:
        stage.kubectl("create", "namespace", NAMESPACE)
        install_schemas(stage, *(any_schema(*kind) for kind in OTHER_KINDS))
        start_kueue(stage, program)
        assert "has no LocalQueue ours" in stage.pulumi("preview").stdout
        create(
            stage,
            of_kueue("ResourceFlavor", "gpus", {}),
            of_kueue("ClusterQueue", "all", {"namespaceSelector": {}, "resourceGroups": groups}),
            of_kueue("LocalQueue", "ours", {"clusterQueue": "all"}, namespace=NAMESPACE),
        )
        assert stage.up().returncode == 0 and stage.verdict() == "pass"
        queued, idle = Ticks(stage, "queued"), Ticks(stage, "idle")
        assert "Verdict: pass" in queued.log_of(queued.start())

        stage.kubectl("patch", "clusterqueue", "all", "--type=merge", "--patch", '{"spec": {"stopPolicy": "Hold"}}')
        queued.log_of(queued.start())
        assert codes(queued.latest()) == ["queue-timeout"]
        container = {"name": "a", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 1}}}
        pods = [{"count": 1, "template": {"spec": {"containers": [container]}}}]
        create(stage, of_kueue("Workload", "training", {"queueName": "ours", "podSets": pods}, namespace=NAMESPACE))
        idle.log_of(idle.start())
        assert codes(idle.latest()) == ["jobs-waiting"]
        stage.destroy()
