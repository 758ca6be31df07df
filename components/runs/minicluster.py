"""A run as a Flux MiniCluster, which the operator turns into a Job."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pulumi
from pulumi_kubernetes.apiextensions import CustomResource

from fabricbench.hardware.images import FLUX_VIEW, mirrored
from fabricbench.runner.plan import PLAN_FILE, RUNNER, RUNNER_DIR

from ..inputs import when_known
from ..kubernetes.objects import kubectl_for, metadata
from ..kubernetes.workspace import RUNNER_CONFIG_MAP, SERVICE_ACCOUNT, runner_files
from . import pod
from .attempt import Attempt
from .pod import Surroundings

_FLUX_SOCKET = "local:///mnt/flux/config/run/flux/local"


def create_minicluster(
    name: str,
    attempt: pulumi.Input[Attempt],
    job_name: pulumi.Input[str],
    around: Surroundings,
    opts: pulumi.ResourceOptions,
) -> CustomResource:
    return CustomResource(
        name,
        api_version="flux-framework.org/v1alpha2",
        kind="MiniCluster",
        metadata=metadata(job_name, around.labels, around.namespace),
        spec=when_known(attempt, partial(_spec, around=around)),
        opts=opts.merge(pulumi.ResourceOptions(replace_on_changes=["spec"])),
    )


def attach_commands(where: Mapping[str, str]) -> list[str]:
    """`where` has the job, namespace, kubeconfig and context."""
    job, kubectl = where["job"], kubectl_for(where)
    lead = f"--selector job-name={job},batch.kubernetes.io/job-completion-index=0"
    return [
        f"lead=$({kubectl} get pod {lead} --output name)",
        f'{kubectl} exec -it "$lead" --container {job} -- flux proxy {_FLUX_SOCKET} bash',
    ]


def _spec(attempt: Attempt, around: Surroundings) -> dict[str, Any]:
    workload = attempt.workload
    spec = {
        "size": workload.nodes,
        "tasks": workload.nodes * workload.ranks_per_node,
        "interactive": workload.interactive,
        "logging": {"quiet": True},
        # The image has its own Flux. The view's container runs all the same.
        "flux": {"container": {"disable": True, "image": mirrored(workload.target.image_registry, FLUX_VIEW)}},
        "containers": [_main(attempt, around)],
        "pod": {
            "serviceAccountName": SERVICE_ACCOUNT,
            "annotations": pod.annotations(workload, around),
            "nodeSelector": pod.node_selector(attempt),
            "tolerations": [each.arguments() for each in workload.tolerations],
        },
    }
    if not workload.interactive:
        spec["deadlineSeconds"] = workload.longest_life
    return spec


def _main(attempt: Attempt, around: Surroundings) -> dict[str, Any]:
    workload, job = attempt.workload, attempt.job
    plan: dict[str, Any] = {"configMapName": job, "items": {PLAN_FILE.name: PLAN_FILE.name}}
    if workload.target.holds_secrets:
        plan = {"secretName": job}
    runner = {"configMapName": RUNNER_CONFIG_MAP, "items": {name: name for name in runner_files()}}
    shared_memory = workload.machine.transport.shared_memory
    main: dict[str, Any] = {
        "image": mirrored(workload.target.image_registry, workload.images.main),
        "resources": {"limits": pod.limits(workload)},
        "securityContext": {"privileged": workload.run.privileged},
        # The operator needs each key to be the name of the object that it mounts.
        "volumes": {
            RUNNER_CONFIG_MAP: {**runner, "path": str(RUNNER_DIR)},
            job: {**plan, "path": str(PLAN_FILE.parent)},
            # It mounts any emptyDir at /dev/shm, where a container's own 64 MB are too few for a node's ranks.
            "shm": {"emptyDir": True, "emptyDirMedium": "memory", "emptyDirSizeLimit": shared_memory},
        },
    }
    if not workload.interactive:
        # The operator passes the command through a shell, so it holds nothing of the user's.
        main |= {"command": " ".join([*RUNNER, "flux"]), "launcher": True}
    if around.pull_secret_names:
        main["imagePullSecret"] = around.pull_secret_names[0]
    return main
