"""What a collector reads in a pod and a node."""

import re
from dataclasses import dataclass
from typing import Any

from fabricbench.hardware.labels import POOL_LABEL
from fabricbench.results.model import Host

Object = dict[str, Any]
_TOPOLOGY = "cloud.google.com/gce-topology"


def condition(thing: Object, name: str) -> Object:
    return next((each for each in thing.get("status", {}).get("conditions") or () if each["type"] == name), {})


def is_well(node: Object) -> bool:
    return condition(node, "Ready").get("status") not in ("False", "Unknown")


def host_of(node: Object) -> Host:
    labels, system = node["metadata"].get("labels", {}), node.get("status", {}).get("nodeInfo", {})
    return Host(
        name=node["metadata"]["name"],
        pool=labels.get(POOL_LABEL, ""),
        zone=labels.get("topology.kubernetes.io/zone", ""),
        instance_id=node["metadata"].get("annotations", {}).get("container.googleapis.com/instance_id", ""),
        block=labels.get(f"{_TOPOLOGY}-block") or labels.get("topology.gke.io/cluster", ""),
        rack=labels.get(f"{_TOPOLOGY}-subblock") or labels.get("topology.gke.io/rack", ""),
        physical_host=labels.get(f"{_TOPOLOGY}-host", ""),
        kubelet_version=system.get("kubeletVersion", ""),
        boot_id=system.get("bootID", ""),
    )


def xids_of(node: Object) -> list[int]:
    """GKE's device plugin keeps them in a condition's reason, as the keys of a JSON object, until a reboot."""
    critical = condition(node, "XidCriticalError")
    if critical.get("status") != "True":
        return []
    return sorted({int(xid) for xid in re.findall(r'"(\d{1,4})"\s*:', critical.get("reason", ""))})


@dataclass(frozen=True)
class Pod:
    raw: Object

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def path(self) -> str:
        return "/api/v1/namespaces/{namespace}/pods/{name}".format(**self.raw["metadata"])

    @property
    def index(self) -> int:
        return int(self.raw["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"])

    @property
    def node(self) -> str:
        return str(self.raw["spec"].get("nodeName", ""))

    @property
    def ip(self) -> str:
        return str(self.raw["status"].get("podIP", ""))

    @property
    def main(self) -> str:
        return str(self.raw["spec"]["containers"][0]["name"])

    @property
    def statuses(self) -> list[Object]:
        status = self.raw["status"]
        return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]

    @property
    def started(self) -> bool:
        return any(each["name"] == self.main and "waiting" not in each["state"] for each in self.statuses)

    @property
    def awaits_its_image(self) -> bool:
        return condition(self.raw, "Initialized").get("status") == "True" and not self.started

    @property
    def ready(self) -> bool:
        return condition(self.raw, "Ready").get("status") == "True" and not self.disrupted

    @property
    def over(self) -> bool:
        return self.raw["status"]["phase"] in ("Succeeded", "Failed")

    @property
    def disrupted(self) -> bool:
        evicted = condition(self.raw, "DisruptionTarget").get("status") == "True"
        return evicted or "deletionTimestamp" in self.raw["metadata"]

    @property
    def taken_away(self) -> bool:
        """By the scheduler, a drain or a queue, and not for any trouble on its node."""
        reason = condition(self.raw, "DisruptionTarget").get("reason")
        return self.disrupted and not self.silent and reason in (None, "PreemptionByScheduler", "EvictionByEvictionAPI")

    @property
    def silent(self) -> bool:
        """Its kubelet stopped answering. The control plane then marks the pod unready, but not its containers."""
        containers_ready = condition(self.raw, "ContainersReady").get("status") == "True"
        return containers_ready and condition(self.raw, "Ready").get("status") == "False"

    @property
    def failed(self) -> bool:
        return self.disrupted or self.silent or self.raw["status"]["phase"] == "Failed"
