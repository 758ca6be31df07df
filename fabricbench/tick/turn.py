"""One tick at a time on a pool. A CronJob sees to that only for its own ticks, and not for one started by hand."""

import contextlib
from collections.abc import Iterator

from fabricbench.collect.clock import Clock, Progress
from fabricbench.collect.kubernetes.pods import Object, Pod
from fabricbench.kinds.backend import HaltError
from fabricbench.tick.cluster import Cluster, owner_of
from fabricbench.tick.layout import TURN_SECONDS, lease_of
from fabricbench.units import format_duration

_POLL_SECONDS = 5


@contextlib.contextmanager
def turn_on(cluster: Cluster, pool: str, clock: Clock, progress: Progress, began: float) -> Iterator[None]:
    """The Lease needs no renewing: it holds for as long as the pod that owns it runs."""
    leases, wanted = cluster.path("coordination.k8s.io/v1", "leases"), {"metadata": {"name": lease_of(pool)}}
    while not cluster.is_ours(lease := cluster.claim(leases, wanted)):
        holder = owner_of(lease)
        if clock.now() - began > TURN_SECONDS:
            message = f"After {format_duration(TURN_SECONDS)}, pod {holder.get('name')} still had pool {pool}."
            raise HaltError("no-turn", message, "Put the pool's schedules further apart.")
        if holder and _is_running(cluster, holder):
            progress.say(f"waiting for {holder['name']}, which has pool {pool}")
            clock.sleep(_POLL_SECONDS)
        elif lease:
            cluster.remove(leases, lease)
        clock.stop_if_due()
    try:
        yield
    finally:
        cluster.remove(leases, lease)


def _is_running(cluster: Cluster, holder: Object) -> bool:
    pod = cluster.connection.find(cluster.path("v1", "pods", holder["name"]))
    return bool(pod) and pod["metadata"]["uid"] == holder["uid"] and not (Pod(pod).over or Pod(pod).silent)
