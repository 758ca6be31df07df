"""The two third-party controllers, each one opaque Helm release: Kueue with its queues, and the Flux Operator."""

import json
from collections.abc import Sequence
from typing import Any

import pulumi
import pulumi_kubernetes as k8s

from components.access import Access
from components.containers import pull_secrets
from components.workspace import Workspace
from fabricbench import images
from fabricbench.placement import GPU

LOCAL_QUEUE = "dws-local-queue"
_KUEUE = "kueue.x-k8s.io"
# Kueue wants a quota for every resource that a pod asks for. The pool's size is the real limit.
# It counts thousandths of a CPU in 64 bits, so 1E would overflow.
_UNLIMITED = "1P"


class Queue(pulumi.ComponentResource):
    """Has Dynamic Workload Scheduler deliver all of a Job's nodes at once."""

    def __init__(self, name: str, workspace: Workspace, after: Sequence[pulumi.Resource]) -> None:
        super().__init__("fabricbench:kubernetes:Queue", name)
        access, settings = workspace.access, workspace.access.settings
        own = settings.prefix
        before: list[pulumi.Resource] = []
        if settings.installs_kueue:
            manager = {"image": {**_image_values(access, images.KUEUE), "pullPolicy": "IfNotPresent"}}
            values = {
                "controllerManager": {"manager": manager, "imagePullSecrets": pull_secrets(settings)},
                "managerConfig": {"controllerManagerConfigYaml": json.dumps(kueue_configuration(workspace.namespace))},
            }
            before = [_release(self, access, "kueue", images.KUEUE_CHART, values, after)]
        asked = sorted({GPU, "cpu", "memory", "ephemeral-storage"}.union(*(run.resources for run in settings.runs)))
        quotas = [{"name": resource, "nominalQuota": _UNLIMITED} for resource in asked]
        specs: dict[str, dict[str, Any]] = {
            "ResourceFlavor": {},
            "ProvisioningRequestConfig": {
                "provisioningClassName": "queued-provisioning.gke.io",
                "managedResources": [GPU],
            },
            "AdmissionCheck": {
                "controllerName": f"{_KUEUE}/provisioning-request",
                "parameters": {"apiGroup": _KUEUE, "kind": "ProvisioningRequestConfig", "name": own},
            },
            "ClusterQueue": {
                "namespaceSelector": _only(workspace.namespace),
                "resourceGroups": [{"coveredResources": asked, "flavors": [{"name": own, "resources": quotas}]}],
                "admissionChecksStrategy": {"admissionChecks": [{"name": own}]},
            },
        }
        # One after another: each keeps a finalizer while the next one uses it.
        for kind, spec in specs.items():
            options = access.options(self, depends_on=before)
            before = [access.custom(f"{_KUEUE}/v1beta2", kind, name, access.metadata(own), spec, options)]
        access.custom(
            f"{_KUEUE}/v1beta2",
            "LocalQueue",
            name,
            access.metadata(LOCAL_QUEUE, workspace.namespace, {"pulumi.com/waitFor": "condition=Active"}),
            {"clusterQueue": own},
            access.options(self, depends_on=[*before, workspace]),
        )
        self.register_outputs({})


class FluxOperator(pulumi.ComponentResource):
    def __init__(self, name: str, access: Access, after: Sequence[pulumi.Resource]) -> None:
        super().__init__("fabricbench:kubernetes:FluxOperator", name)
        image = _image_values(access, access.settings.flux_operator_image or images.FLUX_OPERATOR)
        manager = {"image": image, "imagePullPolicy": "IfNotPresent"}
        values = {"fullnameOverride": name, "controllerManager": {"manager": manager}}
        secrets = pull_secrets(access.settings)
        # The chart has no value for pull secrets. They are patched in, and then it is the patch that waits.
        release = _release(self, access, name, images.FLUX_CHART, values, after, wait=not secrets)
        if secrets:
            k8s.apps.v1.DeploymentPatch(
                name,
                metadata={"name": f"{name}-controller-manager", "namespace": f"{name}-system"},
                spec={"template": {"spec": {"image_pull_secrets": [{"name": each["name"]} for each in secrets]}}},
                opts=access.options(self, depends_on=[release]),
            )
        self.register_outputs({})


def kueue_configuration(namespace: str) -> dict[str, Any]:
    """Keeps Kueue to our Jobs. As shipped, its webhooks refuse anyone's Jobs, pods and Deployments while it is down."""
    return {
        "apiVersion": f"config.{_KUEUE}/v1beta2",
        "kind": "Configuration",
        "integrations": {"frameworks": ["batch/job"]},
        "managedJobsNamespaceSelector": _only(namespace),
    }


def _only(namespace: str) -> dict[str, Any]:
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def _image_values(access: Access, image: str) -> dict[str, str]:
    repository, tag = images.split_tag(images.mirrored(access.settings, image))
    _, at, digest = image.partition("@")
    return {"repository": repository, "tag": tag + at + digest}


def _release(
    parent: pulumi.Resource,
    access: Access,
    name: str,
    chart: str,
    values: dict[str, Any],
    after: Sequence[pulumi.Resource],
    wait: bool = True,
) -> pulumi.Resource:
    namespace = f"{name}-system"
    created = k8s.core.v1.Namespace(namespace, metadata=access.metadata(namespace), opts=access.options(parent))
    secrets = access.pull_secrets(name, namespace, access.options(parent, depends_on=[created]))
    repository, version = images.split_tag(images.mirrored(access.settings, chart))
    return k8s.helm.v3.Release(
        name,
        name=name,
        namespace=namespace,
        chart=f"oci://{repository}",
        version=version,
        values=values,
        skip_await=not wait,
        timeout=600,
        opts=access.options(parent, depends_on=[created, *secrets, *after]),
    )
