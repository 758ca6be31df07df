"""Kueue, and the queues that ask Dynamic Workload Scheduler for nodes."""

from collections.abc import Sequence
from typing import Any, Required

import pulumi
from pulumi_kubernetes.apiextensions import CustomResource

from fabricbench.hardware import images
from fabricbench.hardware.labels import GPU, KUEUE
from fabricbench.hardware.labels import KUEUE_API as KUEUE_API

from ..checker import Checker
from ..component import Component, default_prefix
from .helm import OperatorOptions, image_values, install
from .objects import metadata, pull_secret_names

LOCAL_QUEUE = "dws-local-queue"
KUEUE_RELEASE = "kueue"
# Kueue wants a quota for every resource that a pod asks for. The pool's size is the real limit.
# It counts thousandths of a CPU in 64 bits, so 1E would overflow.
_UNLIMITED = "1P"
# A request never takes over the last run's nodes, and fails while those fill the pool. They go after ten idle
# minutes, which is about when Kueue's own three tries end.
_RETRIES = {"backoffLimitCount": 10, "backoffBaseSeconds": 60, "backoffMaxSeconds": 120}


class QueueArgs(OperatorOptions, total=False):
    namespace: Required[pulumi.Input[str]]
    """That of the `Workspace` whose runs are queued."""
    install_kueue: bool
    """Install Kueue, for that namespace alone. It stays at `destroy`. Without it, true."""
    resources: Sequence[str]
    """The extended resources that the runs ask for besides GPUs."""
    prefix: str
    """Names the cluster-wide objects. Without it, `fb-` and the stack's and the component's names."""


class Queue(Component):
    """Has Dynamic Workload Scheduler deliver all of a Job's nodes at once, as a pool of capacity `queued` needs."""

    name: pulumi.Output[str]
    """The LocalQueue's name, once it is active."""

    def __init__(self, name: str, args: QueueArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        args = Checker(self, name).arguments(args, QueueArgs)
        super().__init__("fabricbench:kubernetes:Queue", name, opts)
        own, labels, namespace = args.get("prefix") or default_prefix(name), args.get("labels"), args["namespace"]
        before = [self._kueue(f"{name}-kueue", args)] if args.get("install_kueue", True) else []
        # One after another: each keeps a finalizer while the next one uses it.
        for kind, spec in _cluster_wide_specs(own, namespace, args.get("resources", ())).items():
            options = self._child(depends_on=before)
            before = [CustomResource(name, KUEUE_API, kind, spec, metadata(own, labels), options)]
        local_queue = CustomResource(
            name,
            api_version=KUEUE_API,
            kind="LocalQueue",
            metadata=metadata(LOCAL_QUEUE, labels, namespace, {"pulumi.com/waitFor": "condition=Active"}),
            spec={"clusterQueue": own},
            opts=self._child(depends_on=before),
        )
        self.name = local_queue.urn.apply(lambda _: LOCAL_QUEUE)
        self.register_outputs({"name": self.name})

    def _kueue(self, name: str, args: QueueArgs) -> pulumi.Resource:
        manager = {"image": {**image_values(images.KUEUE, args), "pullPolicy": "IfNotPresent"}}
        secrets = [{"name": each} for each in pull_secret_names(args)]
        configuration = pulumi.Output.json_dumps(kueue_configuration(args["namespace"]))
        values = {
            "controllerManager": {"manager": manager, "imagePullSecrets": secrets},
            "managerConfig": {"controllerManagerConfigYaml": configuration},
        }
        return install(name, KUEUE_RELEASE, images.KUEUE_CHART, values, args, self._child())


def kueue_configuration(namespace: pulumi.Input[str]) -> dict[str, Any]:
    """Keeps Kueue to our Jobs. As shipped, its webhooks refuse anyone's Jobs, pods and Deployments while it is down."""
    return {
        "apiVersion": f"config.{KUEUE_API}",
        "kind": "Configuration",
        "integrations": {"frameworks": ["batch/job"]},
        "managedJobsNamespaceSelector": _only(namespace),
    }


def _cluster_wide_specs(own: str, namespace: pulumi.Input[str], resources: Sequence[str]) -> dict[str, dict[str, Any]]:
    asked = sorted({GPU, "cpu", "memory", "ephemeral-storage", *resources})
    quotas = [{"name": resource, "nominalQuota": _UNLIMITED} for resource in asked]
    return {
        "ResourceFlavor": {},
        "ProvisioningRequestConfig": {
            "provisioningClassName": "queued-provisioning.gke.io",
            "managedResources": [GPU],
            "retryStrategy": _RETRIES,
        },
        "AdmissionCheck": {
            "controllerName": f"{KUEUE}/provisioning-request",
            "parameters": {"apiGroup": KUEUE, "kind": "ProvisioningRequestConfig", "name": own},
        },
        "ClusterQueue": {
            "namespaceSelector": _only(namespace),
            "resourceGroups": [{"coveredResources": asked, "flavors": [{"name": own, "resources": quotas}]}],
            "admissionChecksStrategy": {"admissionChecks": [{"name": own}]},
        },
    }


def _only(namespace: pulumi.Input[str]) -> dict[str, Any]:
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
