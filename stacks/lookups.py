"""Asks Google whether a new cluster and its pools can be had."""

from collections.abc import Iterator
from typing import Any

import pulumi_gcp as gcp

from components.gcp.cluster import CHANNEL
from fabricbench.hardware.machines import version_needed
from fabricbench.settings import Settings
from stacks.found import Found
from stacks.quotas import check_quotas
from stacks.reservations import check_reservation, idle_reservations
from stacks.standing import standing_pools


def look_up(settings: Settings) -> Found:
    found, cluster, staying = Found(), _cluster(settings), standing_pools(settings)
    at_google = list(cluster.node_pools or ()) if cluster else []
    found.node_pools = {each.name for each in at_google} if cluster else None
    for name, pool in settings.pools.items():
        if pool.reservation:
            with found.trying(f"the reservation of pool {name}"):
                check_reservation(found, settings, name, staying.get(name), at_google)
        elif not pool.flex_start and name not in (each.name for each in at_google):
            with found.trying(f"for idle reservations in {settings.zone_of(pool)}"):
                found.warnings += idle_reservations(settings, name)
        if name in staying and staying[name].names_networks_by_path and pool.starts_empty:
            found.warnings.append(
                f"Pool {name} stands with its extra networks named by path, and GKE's autoscaler may not grow such "
                "a pool. If its nodes do not come, give the pool another name, which replaces it."
            )
    check_quotas(found, settings, at_google)
    if "version" not in settings.cluster.model_fields_set:
        with found.trying("the GKE version"):
            version = cluster.master_version if cluster else _default_version(settings)
            found.problems += _version_problems(settings, version, [each.name for each in at_google])
    return found


def _cluster(settings: Settings) -> Any:
    """From Google and not from the state, which a killed update leaves behind the truth."""
    try:
        return gcp.container.get_cluster(name=settings.prefix, location=settings.region)
    except Exception:
        return None


def _default_version(settings: Settings) -> str:
    offered = gcp.container.get_engine_versions(location=settings.region, project=settings.project)
    return offered.release_channel_default_version[CHANNEL]


def _version_problems(settings: Settings, version: str, standing: list[str]) -> Iterator[str]:
    for name, pool in settings.pools.items():
        if name not in standing and (needed := version_needed(version, pool.machine.min_versions)):
            yield (
                f"fabricbench:cluster.version: without it the cluster runs {version}, which is too old for "
                f"{pool.machine.name} in pool {name}. Set it to {needed} or later."
            )
