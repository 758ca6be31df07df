"""Where a `ttl` could not be kept, and where it may be too short."""

import math
from collections.abc import Iterator

from fabricbench.deadlines import ROLE
from fabricbench.schema.problem import Problem
from fabricbench.settings.stack import Settings
from fabricbench.units import HOUR, format_duration


def ttl_problems(settings: Settings) -> Iterator[Problem]:
    if not settings.ttl:
        return
    ttl, account = format_duration(settings.ttl), settings.ttl_service_account
    if settings.slurm:
        yield Problem("ttl", ttl, "deletes GKE pools, and Slurm has none. Remove it, and set slurm.timeLimit.")
    elif settings.existing_cluster:
        yield Problem("ttl", ttl, "deletes only pools that the stack makes, and none of existingCluster. Remove it.")
    elif not (settings.grant_roles or account):
        advice = f"is required with ttl and grantRoles: false. Name an account of this project that has {ROLE}."
        yield Problem("ttlServiceAccount", None, advice)
    elif account and account == settings.cluster.service_account:
        yield Problem("ttlServiceAccount", None, "is the nodes' account, which must not delete pools. Name another.")


def ttl_warnings(settings: Settings) -> Iterator[str]:
    if settings.ttl and (scheduled := [run.name for run in settings.runs if run.schedule]):
        yield f"No tick moves the deadline, so after it {', '.join(scheduled)} will find no nodes. Remove ttl to go on."
    if settings.ttl and (needed := longest_time(settings)) > settings.ttl:
        yield (
            f"By their time limits the runs may need {format_duration(needed)}, and ttl is "
            f"{format_duration(settings.ttl)}. A run that it cuts off is inconclusive. "
            f"Set ttl to {math.ceil(needed / HOUR)}h, or lower the runs' timeout."
        )


def longest_time(settings: Settings) -> int:
    """Seconds until the last run has ended, if each takes all that its limits allow."""
    free_at: dict[str, int] = {}
    for workload in (each for each in settings.workloads if not each.run.schedule):
        pools = workload.run.pool
        # A queue gets new nodes for each run.
        waits = workload.queued or any(pool not in free_at for pool in pools)
        start = max((free_at.get(pool, 0) for pool in pools), default=0) + (workload.capacity_wait if waits else 0)
        free_at |= dict.fromkeys(pools, start + workload.holding_limit)
    return max(free_at.values(), default=0)
