"""A run as one Indexed Job, with a pod on each node."""

from functools import partial

import pulumi
import pulumi_kubernetes as k8s
from pulumi_kubernetes.batch.v1 import JobSpecArgsDict

from fabricbench.kinds.workload import Workload
from fabricbench.units import MINUTE

from ..inputs import when_known
from ..kubernetes.objects import NO_WAIT, metadata
from ..kubernetes.queue import LOCAL_QUEUE
from .attempt import Attempt
from .pod import PodBuilder, Surroundings, annotations

_RUN_LABEL = "fabricbench/run"
_ANNOTATIONS = {
    **NO_WAIT,
    # The name is free at once for a replacement, even if a pod on a dead node never goes.
    "pulumi.com/deletionPropagationPolicy": "background",
    # A collector ends a Job through its deadline. If a refresh saw that, the field is taken back in place.
    "pulumi.com/patchForce": "true",
}


def create_service(name: str, around: Surroundings, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    """Gives the lead a name from the moment it has an address."""
    return k8s.core.v1.Service(
        name,
        metadata=metadata(name, around.labels, around.namespace),
        spec={"cluster_ip": "None", "publish_not_ready_addresses": True, "selector": {_RUN_LABEL: name}},
        opts=opts,
    )


def create_job(
    shape: Workload,
    attempt: pulumi.Input[Attempt],
    job_name: pulumi.Input[str],
    around: Surroundings,
    opts: pulumi.ResourceOptions,
) -> k8s.batch.v1.Job:
    labels, notes = dict(around.labels), dict(_ANNOTATIONS)
    if shape.queued:
        lifetime = shape.pools[0].max_run_duration or max(10 * MINUTE, shape.holding_limit)
        labels["kueue.x-k8s.io/queue-name"] = LOCAL_QUEUE
        notes["provreq.kueue.x-k8s.io/maxRunDurationSeconds"] = str(lifetime)
        # That Kueue resumed the Job is no reason to buy nodes again after a refresh. The next Job inherits
        # an ignored value, and Kueue's webhook suspends it all the same.
        opts = opts.merge(pulumi.ResourceOptions(ignore_changes=["spec.suspend"]))
    return k8s.batch.v1.Job(
        shape.run.name,
        metadata=metadata(job_name, labels, around.namespace, notes),
        spec=when_known(attempt, partial(_spec, around=around)),
        opts=opts,
    )


def _spec(attempt: Attempt, around: Surroundings) -> JobSpecArgsDict:
    workload = attempt.workload
    return {
        "completion_mode": "Indexed",
        "completions": workload.nodes,
        "parallelism": workload.nodes,
        # No pod is retried, and one that fails does not take the others, or their logs, with it.
        "backoff_limit_per_index": 0,
        # Only a backstop. A collector keeps that of pods that stand by much nearer, but may itself start late.
        "active_deadline_seconds": workload.longest_life,
        "suspend": workload.queued,
        "template": {
            "metadata": {"labels": {_RUN_LABEL: workload.run.name}, "annotations": annotations(workload, around)},
            "spec": PodBuilder(attempt, around).spec(),
        },
    }
