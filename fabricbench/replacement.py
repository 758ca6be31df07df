"""Which changes the real providers answer with a replacement, as read from their source."""

from collections.abc import Iterator, Mapping
from typing import Any

CLUSTER = "gcp:container/cluster:Cluster"
NODE_POOL = "gcp:container/nodePool:NodePool"

_NODE_CONFIG = (
    *("guestAccelerators", "ephemeralStorageLocalSsdConfig", "oauthScopes", "serviceAccount", "metadata", "spot"),
    *("preemptible", "flexStart", "maxRunDuration", "reservationAffinity", "shieldedInstanceConfig"),
    *("hostMaintenancePolicy", "minCpuPlatform", "bootDiskKmsKey"),
)
_REPLACING = {
    CLUSTER: (
        *("location", "description", "network", "subnetwork", "networkingMode", "datapathProvider"),
        *("initialNodeCount", "defaultMaxPodsPerNode", "ipAllocationPolicy"),
        *(f"nodeConfig.{key}" for key in _NODE_CONFIG),
    ),
    NODE_POOL: (
        *("cluster", "location", "initialNodeCount", "maxPodsPerNode", "placementPolicy", "queuedProvisioning"),
        "networkConfig.additionalNodeNetworkConfigs",
        *(f"nodeConfig.{key}" for key in _NODE_CONFIG),
    ),
    "gcp:compute/network:Network": ("autoCreateSubnetworks", "networkProfile"),
    # The provider widens a range in place. Paths alone cannot tell that from a move, so this errs towards replacing.
    "gcp:compute/subnetwork:Subnetwork": ("network", "region", "ipCidrRange"),
    "gcp:compute/firewall:Firewall": ("direction",),
    "gcp:compute/router:Router": ("network", "region"),
    "gcp:compute/routerNat:RouterNat": ("router", "region"),
    "gcp:serviceaccount/account:Account": ("accountId",),
    "gcp:projects/iAMMember:IAMMember": ("role", "member"),
    "gcp:storage/bucket:Bucket": ("location",),
    "kubernetes:batch/v1:Job": ("spec.template", "spec.completions", "spec.parallelism", "spec.selector"),
    "kubernetes:core/v1:Secret": ("type", "data", "stringData"),
    "kubernetes:core/v1:Service": ("spec.clusterIP",),
    "kubernetes:apps/v1:DaemonSet": ("spec.selector",),
}
_ALWAYS = ("name", "project", "metadata.name", "metadata.namespace")


def changed_paths(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, Mapping) or isinstance(new, Mapping):
        olds, news = (side if isinstance(side, Mapping) else {} for side in (old, new))
        if not (olds or news) and old != new:
            yield path
        for key in sorted({*olds, *news}):
            yield from changed_paths(olds.get(key), news.get(key), f"{path}.{key}" if path else key)
    elif old != new:
        yield path


def under(path: str, roots: tuple[str, ...] | list[str]) -> bool:
    return any(path == root or path.startswith(f"{root}.") for root in roots)


def replaces(type_: str, path: str) -> bool:
    return under(path, _ALWAYS + _REPLACING.get(type_, ()))
