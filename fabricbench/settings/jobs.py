"""The Job of each of a stack's runs, and the checks before it whose nodes it is limited to."""

from collections.abc import Mapping
from dataclasses import dataclass

from fabricbench.hardware.labels import Check, is_tick
from fabricbench.settings.stack import Settings


@dataclass(frozen=True)
class RunJob:
    name: str
    # The Jobs of the last check of each kind on each of its pools, and of the checks before those.
    checks: list[str]
    earlier_checks: list[str]


def jobs_of(settings: Settings, attempts: Mapping[str, int]) -> dict[str, RunJob]:
    """By run. One that has no attempt counts as at its first."""
    jobs: dict[str, RunJob] = {}
    # In the order in which they run.
    checks_on: dict[tuple[str, Check], list[str]] = {}
    for workload in settings.workloads:
        run = workload.run
        before = [names for (pool, _), names in checks_on.items() if run.only_healthy_nodes and pool in run.pool]
        if not run.schedule:
            # An update waits for no tick.
            before = [[name for name in names if not is_tick(name)] for names in before]
        latest = {names[-1] for names in before if names}
        earlier = {name for names in before for name in names} - latest
        name = settings.job_name(run, attempts.get(run.name, 1), sorted(latest))
        jobs[run.name] = RunJob(name, sorted(latest), sorted(earlier))
        if workload.checks_nodes:
            for pool in run.pool:
                checks_on.setdefault((pool, workload.check), []).append(name)
    return jobs
