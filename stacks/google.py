"""A new cluster on GKE, with its networks and GPU pools, and the bucket."""

from collections.abc import Mapping
from typing import Any

import pulumi

from components import (
    EmptiedPool,
    GkeCluster,
    GkeNetworks,
    GpuNetworks,
    GpuPool,
    PrimaryNetwork,
    ProjectApis,
    ResultsBucket,
)
from components.gcp.apis import APIS
from components.runs.rights import tick_account
from components.v1.aliases import for_the_bucket, with_old_names
from components.v1.pools import by_path, without_a_duration
from fabricbench.settings import Settings
from fabricbench.settings.renewal import LastDeadline
from stacks.expiry import guard_pools
from stacks.found import Found
from stacks.kubernetes import Cluster, prepare_for_runs
from stacks.reservations import taken_over
from stacks.standing import StandingPool, standing_pools


def results_bucket(settings: Settings) -> ResultsBucket | None:
    if not settings.bucket:
        return None
    name = f"{settings.prefix}-results"
    args: Any = {
        "bucket_name": settings.bucket.name,
        "create": settings.bucket.create,
        "region": settings.region or None,
        "kms_key": settings.kms_key,
        "labels": settings.all_labels,
        "project": settings.project,
    }
    return ResultsBucket(name, args, for_the_bucket(name))


def on_new_cluster(
    settings: Settings,
    bucket: ResultsBucket | None,
    removed_pools: list[str],
    found: Found,
    deadline: LastDeadline,
    attempts: Mapping[str, int],
) -> Cluster:
    needed = [*APIS, "cloudscheduler"] if settings.ttl else APIS
    apis = [ProjectApis("apis", {"apis": needed}, with_old_names("apis"))] if settings.enable_apis else []
    primary, gpu_networks = _primary_network(settings, apis), _gpu_networks(settings, apis)
    gke = _gke_cluster(settings, primary, apis)
    on_gke = pulumi.ResourceOptions(provider=gke.provider, deleted_with=gke.cluster)
    network_objects = GkeNetworks(
        "gpu", {"subnets": gpu_networks.subnets, "labels": settings.all_labels}, with_old_names("gpu", on_gke)
    )
    cluster = prepare_for_runs(settings, on_gke, gke.kubeconfig, system_nodes=[gke.system_pool])
    joining: Any = {
        "cluster": gke.name,
        # As plain text where it can be, since it may be a secret.
        "service_account": settings.cluster.service_account or gke.node_account,
        "kms_key": settings.kms_key,
        "labels": settings.all_labels,
    }
    emptied = [EmptiedPool(name, joining | {"zone": settings.zone}) for name in removed_pools]
    cluster.after = [pool.name for pool in emptied]
    # The GPUs come last, so that nothing else is waited for, or can fail, while they bill.
    first: list[pulumi.Input[pulumi.Resource]] = [*emptied, gke.system_pool, gpu_networks, network_objects]
    if bucket:
        first.append(bucket)
        if settings.grant_roles and any(workload.writes_traces for workload in settings.workloads):
            first.append(bucket.let_pods_write(settings.prefix, gke.cluster))
        for run in (run for run in settings.runs if run.schedule and settings.grant_roles):
            account = tick_account(None, run.name)
            first.append(bucket.let_pods_write(settings.prefix, gke.cluster, account, account))
    # The deadline comes just before them, so that the time for all the rest is not taken from it.
    all_but_pools = [*first, *(each for name in settings.pools for each in cluster.needed_by[name])]
    if expiry := guard_pools(settings, deadline, attempts, gke.name, pulumi.ResourceOptions(depends_on=all_but_pools)):
        first += expiry.guards
        cluster.deadline = expiry.expires
    elif deadline.expires and not deadline.has_passed:
        # Pulumi deletes last, so a ttl that was just removed still holds while the runs go on.
        cluster.deadline = pulumi.Output.from_input(deadline.expires)
    standing = {name: pool for name, pool in standing_pools(settings).items() if not deadline.has_lost(name)}
    for name, pool in settings.pools.items():
        args = pool.arguments() | joining | taken_over(found, name, pool, standing.get(name))
        args |= {"zone": settings.zone_of(pool), "subnets": gpu_networks.subnets, "project": settings.project}
        args["generation"] = deadline.next_generation(name)
        options = pulumi.ResourceOptions(depends_on=[*first, *cluster.needed_by[name]])
        cluster.pools[name] = _gpu_pool(name, args, options, standing.get(name)).name
    return cluster


def _gpu_pool(name: str, args: Any, opts: pulumi.ResourceOptions, standing: StandingPool | None) -> GpuPool:
    if standing and standing.names_networks_by_path:
        args = args | {"subnets": by_path(args["subnets"])}
    if standing and not standing.max_run_duration:
        opts = without_a_duration(opts)
    return GpuPool(name, args, opts)


def _primary_network(settings: Settings, apis: list[ProjectApis]) -> PrimaryNetwork:
    args = settings.network.arguments() | {
        "region": settings.region,
        "machine_types": [pool.machine.name for pool in settings.pools.values()],
        "prefix": settings.prefix,
        "project": settings.project,
    }
    args.pop("gpu_cidr", None)
    return PrimaryNetwork("primary", args, pulumi.ResourceOptions(depends_on=apis))


def _gpu_networks(settings: Settings, apis: list[ProjectApis]) -> GpuNetworks:
    machine_types = settings.machine_types_by_zone
    args: Any = {
        "zone": settings.zone,
        "machine_types": machine_types.pop(str(settings.zone), []),
        "other_zones": machine_types,
        "gpu_cidr": settings.network.gpu_cidr,
        "host_project": settings.network.host_project,
        "prefix": settings.prefix,
        "project": settings.project,
    }
    return GpuNetworks("gpu", args, with_old_names("gpu", pulumi.ResourceOptions(depends_on=apis)))


def _gke_cluster(settings: Settings, primary: PrimaryNetwork, apis: list[ProjectApis]) -> GkeCluster:
    # A version that was written down is a request, even where it equals the default.
    args: Any = settings.cluster.model_dump(by_alias=False, exclude_unset=True) | {
        "zone": settings.zone,
        "network": primary.vpc,
        "subnetwork": primary.subnet,
        "pods_range": settings.network.pods_range,
        "services_range": settings.network.services_range,
        "grant_roles": settings.grant_roles,
        "gcs_fuse": settings.bucket is not None,
        "kms_key": settings.kms_key,
        "labels": settings.all_labels,
        "prefix": settings.prefix,
        "project": settings.project,
    }
    return GkeCluster("cluster", args, with_old_names("cluster", pulumi.ResourceOptions(depends_on=[*apis, primary])))
