"""Has the real control plane accept and schedule a 1,000-pod run, on nodes that have no kubelet."""

import json
import sys
import time

from fabricbench.plan import graph
from fabricbench.project import shipped_program
from fabricbench.rehearsal import layout
from fabricbench.rehearsal.sandbox import Sandbox
from fabricbench.settings import validate

NODES = 1000
_LIMIT_SECONDS = 300
# Runs in the sandbox. Nodes need their leases renewed, or the control plane takes them for dead.
_KEEP_NODES = """
import datetime, itertools, sys
from concurrent.futures import ThreadPoolExecutor
from fabricbench.collect.kubernetes.connection import Connection

kube, names = Connection(sys.argv[1]), [f"node-{number}" for number in range(int(sys.argv[2]))]
room = {"nvidia.com/gpu": "8", "cpu": "208", "memory": "1872Gi", "pods": "110"}
status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}

def add(name):
    metadata = {"name": name, "labels": {"cloud.google.com/gke-nodepool": "mega"}}
    kube.request("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})

def renew(name):
    now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}}
    lease["spec"] = {"renewTime": now}
    path = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"
    kube.request("PATCH", path, lease, {"fieldManager": "node"}, "application/apply-patch+yaml")

list(ThreadPoolExecutor(4).map(add, names))
for lap in itertools.count():
    for name in names:
        renew(name)
    if not lap:
        print("ready", flush=True)
"""


def main() -> None:
    pools = {"mega": {"machineType": "a3-megagpu-8g", "nodes": NODES}}
    config = {"fabricbench:existingCluster": {"context": "rehearsal"}}
    run = {"fabricbench:pools": pools, "fabricbench:runs": [{"name": "sweep", "pool": "mega"}]}
    resources = graph.resources(validate(config | run, "large"), shipped_program())
    kinds = ("Namespace", "ServiceAccount", "Job")
    objects = [each["inputs"] for kind in kinds for each in resources if each["type"].endswith(f":{kind}")]
    with Sandbox(shipped_program(), "large", config) as sandbox:
        keeper = sandbox.start(sys.executable, "-c", _KEEP_NODES, str(layout.KUBECONFIG), str(NODES))
        assert keeper.stdout and keeper.stdout.readline() == "ready\n", keeper.communicate()[0]
        sandbox.write(layout.HOME / "run.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        sandbox.run("kubectl", "create", "--validate=strict", "--filename=../run.json").check_returncode()
        began, used = time.monotonic(), set[str]()
        while len(used) < NODES and time.monotonic() - began < _LIMIT_SECONDS:
            time.sleep(3)
            rows = sandbox.run("kubectl", "get", "pods", "-A", "-owide", "--no-headers").stdout.split()
            used = {word for word in rows if word.startswith("node-")}
        print(f"pods bound to {len(used)} of {NODES} nodes in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
