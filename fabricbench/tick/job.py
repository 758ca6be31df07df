"""The Job that a tick measures with. Each tick makes it anew, under the one name that the nodes' labels hold."""

import contextlib
from collections.abc import Iterator

from fabricbench.collect.kubernetes.pods import Object, condition
from fabricbench.hardware.labels import GPU, KUEUE_APIS
from fabricbench.kinds.backend import HaltError
from fabricbench.tick.cluster import Cluster


@contextlib.contextmanager
def started(cluster: Cluster, described: Object) -> Iterator[None]:
    jobs, name = cluster.path("batch/v1", "jobs"), described["metadata"]["name"]
    template = cluster.connection.get(cluster.path("v1", "podtemplates", name))["template"]
    # That of a tick that was killed.
    if left := cluster.connection.find(f"{jobs}/{name}"):
        cluster.remove(jobs, left)
    job = cluster.claim(jobs, {**described, "spec": {**described["spec"], "template": template}})
    if not cluster.is_ours(job):
        raise HaltError("no-turn", f"The Job {name} of an earlier tick has not gone.", "Look at its finalizers.")
    try:
        yield
    finally:
        cluster.remove(jobs, job)


def stand_back_for_the_queue(cluster: Cluster) -> None:
    """Kueue can count our pods' nodes as full, and then never admits the job that would pre-empt them."""
    lists = (cluster.connection.find(f"/apis/{api}/workloads") for api in KUEUE_APIS)
    for workload in next(filter(None, lists), {}).get("items", ()):
        if _waits_for_gpus(workload):
            message = "It stood back for {namespace}/{name}, which waits for GPUs.".format(**workload["metadata"])
            raise HaltError("jobs-waiting", message, "If jobs always wait, use queue in place of idleOnly.")


def _waits_for_gpus(workload: Object) -> bool:
    is_served = any(condition(workload, name).get("status") == "True" for name in ("QuotaReserved", "Finished"))
    pods = (each["template"]["spec"] for each in workload["spec"]["podSets"])
    asked = (container.get("resources", {}) for pod in pods for container in pod["containers"])
    wants_gpus = any(GPU in each.get(amount, ()) for each in asked for amount in ("limits", "requests"))
    return wants_gpus and not is_served and workload["spec"].get("active", True)
