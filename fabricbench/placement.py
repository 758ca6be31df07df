"""Which nodes a run may use. The Job's affinity and the collector's choice both come from here."""

from collections.abc import Mapping
from typing import Literal, TypedDict

from fabricbench.settings import HealthRun, Run, Settings
from fabricbench.settings.fields import digest

POOL_LABEL = "cloud.google.com/gke-nodepool"
HOSTNAME_LABEL = "kubernetes.io/hostname"
# Cluster Health Scanner's names, so that selectors written for it keep working.
HEALTH = "aiinfra/nccl-healthcheck"
# Names the health check that a node last passed.
PASSED_LABEL = "fabricbench/passed"
QUEUED_LABEL = "cloud.google.com/gke-queued"
GPU = "nvidia.com/gpu"


class Requirement(TypedDict):
    key: str
    operator: Literal["In", "NotIn"]
    values: list[str]


def one_of(key: str, *values: str) -> Requirement:
    return {"key": key, "operator": "In", "values": list(values)}


def in_pools(settings: Settings, *names: str) -> list[Requirement]:
    if selector := settings.pools[names[0]].node_selector:
        return [one_of(key, value) for key, value in selector.items()]
    return [one_of(POOL_LABEL, *names)]


def requirements(settings: Settings, run: Run, health_checks: list[str]) -> list[Requirement]:
    """`health_checks` names the Jobs whose passed nodes the run is limited to, if it is."""
    required = in_pools(settings, *run.pool)
    if health_checks:
        required.append(one_of(PASSED_LABEL, *health_checks))
    if settings.takes_opted_in_nodes(run):
        required.append(one_of(f"{HEALTH}-test", "true"))
    if isinstance(run, HealthRun) and run.only_nodes:
        required.append(one_of(HOSTNAME_LABEL, *run.only_nodes))
    if isinstance(run, HealthRun) and run.exclude_nodes:
        required.append({"key": HOSTNAME_LABEL, "operator": "NotIn", "values": list(run.exclude_nodes)})
    return required


def satisfies(labels: Mapping[str, str], required: list[Requirement]) -> bool:
    return all((labels.get(each["key"]) in each["values"]) == (each["operator"] == "In") for each in required)


def job_name(settings: Settings, run: Run, attempt: int, health_checks: list[str]) -> str:
    """Changes with everything that makes an earlier result stale, and with nothing else."""
    pools = [pool.chosen() for pool in settings.pools_of(run)]
    target = settings.slurm.chosen() if settings.slurm else settings.installs_node_software
    rerun = None if settings.rerun is None else str(settings.rerun)
    return f"{run.name}-{digest(run.chosen(), pools, target, rerun, attempt, health_checks)[:8]}"
