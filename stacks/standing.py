"""The GPU pools that the last update left, so that a better default never costs a standing pool its nodes."""

from dataclasses import dataclass
from typing import Any

from components.gcp.node_config import DRIVERS, GENERATION_KEY
from fabricbench.hardware.pools import LONGEST_RUN_DURATION
from fabricbench.settings import Settings
from stacks.state import last_resources

_GPU_POOL = "fabricbench:gcp:GpuPool$gcp:container/nodePool:NodePool"


@dataclass(frozen=True)
class StandingPool:
    """Its values that only a replacement can change, and that the settings may leave out."""

    placement_policy: str | None
    periodic_maintenance: bool
    max_run_duration: str | None
    names_networks_by_path: bool


def pools_in_the_state() -> dict[str, dict[str, Any]]:
    """Each GPU pool's outputs, by its name in the settings."""
    named = ((urn.split("::", 3), outputs) for urn, outputs in last_resources().items())
    return {name: outputs for (_, _, types, name), outputs in named if types == _GPU_POOL}


def standing_pools(settings: Settings) -> dict[str, StandingPool]:
    """Those that stay. One that an edit replaces in any case is made like any new pool."""
    return {
        name: _values(outputs)
        for name, outputs in pools_in_the_state().items()
        if name in settings.pools and _stays(settings, name, outputs)
    }


def pool_generations() -> dict[str, int]:
    path = f"nodeConfig.metadata.{GENERATION_KEY}"
    return {name: int(_at(outputs, path) or 0) for name, outputs in pools_in_the_state().items()}


def _values(outputs: dict[str, Any]) -> StandingPool:
    nics = _at(outputs, "networkConfig.additionalNodeNetworkConfigs") or ()
    return StandingPool(
        placement_policy=_at(outputs, "placementPolicy.policyName"),
        periodic_maintenance=_at(outputs, "nodeConfig.hostMaintenancePolicy.maintenanceInterval") == "PERIODIC",
        max_run_duration=_at(outputs, "nodeConfig.maxRunDuration"),
        names_networks_by_path=any("/" in nic["network"] for nic in nics),
    )


def _stays(settings: Settings, name: str, outputs: dict[str, Any]) -> bool:
    pool, has = settings.pools[name], _values(outputs)
    (gpus,) = _at(outputs, "nodeConfig.guestAccelerators") or [{}]
    (reservation,) = _at(outputs, "nodeConfig.reservationAffinity.values") or [""]
    wanted_and_found = [
        (name, outputs.get("name")),
        (settings.prefix, outputs.get("cluster", "").rpartition("/")[2]),
        ([settings.zone_of(pool)], outputs.get("nodeLocations")),
        ((pool.machine.accelerator, pool.machine.gpus), (gpus.get("type"), gpus.get("count"))),
        (DRIVERS[pool.driver], _at(gpus, "gpuDriverInstallationConfig.gpuDriverVersion")),
        (pool.capacity == "spot", bool(_at(outputs, "nodeConfig.spot"))),
        (pool.flex_start, bool(_at(outputs, "nodeConfig.flexStart"))),
        (pool.capacity == "queued", bool(_at(outputs, "queuedProvisioning.enabled"))),
        (_without_project(pool.reservation or ""), _without_project(reservation)),
        (settings.kms_key, _at(outputs, "nodeConfig.bootDiskKmsKey")),
    ]
    # The rest of our own account's address depends on the kind of project.
    account = settings.cluster.service_account or f"{settings.prefix}-nodes@"
    wanted_and_found.append((True, (_at(outputs, "nodeConfig.serviceAccount") or "").startswith(account)))
    # A policy that was taken over from the reservation makes a pool compact, whatever its settings.
    if not has.placement_policy or pool.placement == "none":
        wanted_and_found.append((pool.compact, bool(_at(outputs, "placementPolicy.type"))))
    if pool.placement_policy:
        wanted_and_found.append((pool.placement_policy, has.placement_policy))
    if pool.periodic_maintenance:
        wanted_and_found.append((True, has.periodic_maintenance))
    if pool.max_run_duration and pool.capacity == "flexStart":
        wanted_and_found.append((f"{pool.max_run_duration}s", has.max_run_duration or f"{LONGEST_RUN_DURATION}s"))
    return all(wanted == found for wanted, found in wanted_and_found)


def _without_project(reservation: str) -> str:
    return reservation.rpartition("/reservations/")[2]


def _at(outputs: Any, path: str) -> Any:
    """None where the provider has nothing, which it may write as null or as an empty value."""
    for key in path.split("."):
        outputs = (outputs or {}).get(key)
    return outputs or None
