"""What the nodes of a pool are made of. Plain functions, which need no engine."""

from collections.abc import Mapping
from typing import TypedDict

import pulumi
from pulumi_gcp import container

from fabricbench.hardware.labels import GPU, QUEUED_LABEL
from fabricbench.hardware.pools import LONGEST_RUN_DURATION, Pool

# Any change of scopes replaces a pool, so this one stays and IAM does the narrowing.
SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
# What a standing pool keeps. GKE answers a change of its labels by recreating every node.
SET_ONCE = ["initialNodeCount", "nodeConfig.resourceLabels"]
GENERATION_KEY = "fabricbench-generation"
_PLAIN_MACHINE = "e2-standard-4"
DRIVERS = {"latest": "LATEST", "default": "DEFAULT", "installer": "INSTALLATION_DISABLED"}


class NodeOptions(TypedDict, total=False):
    service_account: pulumi.Input[str]
    """The nodes' account. Without it, `GkeCluster` makes one, and a pool takes the project's default."""
    kms_key: pulumi.Input[str]
    """A customer-managed key for the boot disks. Without it, Google's."""
    labels: Mapping[str, str]
    """Put on the cloud resources. A pool keeps those that it was made with."""


def plain_node_config(options: NodeOptions) -> container.NodePoolNodeConfigArgsDict:
    """For nodes without GPUs."""
    return {
        "machine_type": _PLAIN_MACHINE,
        "service_account": options.get("service_account"),
        "oauth_scopes": SCOPES,
        "boot_disk_kms_key": options.get("kms_key"),
        "resource_labels": options.get("labels"),
        "shielded_instance_config": {"enable_secure_boot": True, "enable_integrity_monitoring": True},
        "workload_metadata_config": {"mode": "GKE_METADATA"},
    }


def gpu_node_config(
    pool: Pool, options: NodeOptions, reservation: pulumi.Input[str] | None, generation: int = 0
) -> container.NodePoolNodeConfigArgsDict:
    """States what GKE would otherwise fill in, since the next update would then want a new pool."""
    machine = pool.machine
    # A queued pool takes none: each Job asks for its own.
    lifetime = (pool.max_run_duration or LONGEST_RUN_DURATION) if pool.capacity == "flexStart" else None
    return {
        **plain_node_config(options),
        "machine_type": machine.name,
        "guest_accelerators": [
            {
                "type": machine.accelerator,
                "count": machine.gpus,
                "gpu_driver_installation_config": {"gpu_driver_version": DRIVERS[pool.driver]},
            }
        ],
        "image_type": "COS_CONTAINERD",
        "disk_type": pool.disk_type or machine.disk_types[0],
        "disk_size_gb": pool.disk_size_gb,
        "ephemeral_storage_local_ssd_config": {"local_ssd_count": machine.local_ssds} if machine.local_ssds else None,
        "gvnic": {"enabled": True},
        "spot": pool.capacity == "spot",
        "flex_start": pool.flex_start or None,
        "max_run_duration": f"{lifetime}s" if lifetime else None,
        "reservation_affinity": _reservation_affinity(reservation),
        "host_maintenance_policy": {"maintenance_interval": "PERIODIC"} if pool.periodic_maintenance else None,
        "labels": {QUEUED_LABEL: "true"} if pool.capacity == "queued" else None,
        # Any change here replaces the pool. GKE adds the first key in any case.
        "metadata": {"disable-legacy-endpoints": "true", GENERATION_KEY: str(generation)} if generation else None,
        "taints": [{"key": GPU, "value": "present", "effect": "NO_SCHEDULE"}],
        # Secure boot refuses the kernel modules that the installer DaemonSet builds.
        "shielded_instance_config": {
            "enable_secure_boot": pool.driver != "installer",
            "enable_integrity_monitoring": True,
        },
    }


def _reservation_affinity(path: pulumi.Input[str] | None) -> container.NodePoolNodeConfigReservationAffinityArgsDict:
    if path is None:
        return {"consume_reservation_type": "NO_RESERVATION"}
    return {
        "consume_reservation_type": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": [path],
    }
