"""The Job of each of a stack's runs, and the checks before it whose nodes it is limited to."""

from collections.abc import Mapping
from dataclasses import dataclass

from fabricbench.hardware.labels import Check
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
    ticks_on, ticks_before = _scheduled_checks(settings), dict[str, list[str]]()
    for workload in settings.workloads:
        run = workload.run
        places = [place for place in checks_on if run.only_healthy_nodes and place[0] in run.pool]
        before = [checks_on[place] for place in places]
        latest = {names[-1] for names in before}
        earlier = {name for names in before for name in names} - latest
        name = settings.job_name(run, attempts.get(run.name, 1), sorted(latest))
        # A tick puts its own name on the nodes that pass it, in place of any other of its kind.
        latest |= {job for place in places for job in ticks_on.get(place, ())}
        if run.schedule and run.only_healthy_nodes:
            latest |= {job for pool in run.pool for job in ticks_before.get(pool, ())}
        jobs[run.name] = RunJob(name, sorted(latest), sorted(earlier))
        if workload.checks_nodes and run.schedule:
            for pool in run.pool:
                ticks_before.setdefault(pool, []).append(name)
        elif workload.checks_nodes:
            for pool in run.pool:
                checks_on.setdefault((pool, workload.check), []).append(name)
    return jobs


def _scheduled_checks(settings: Settings) -> dict[tuple[str, Check], list[str]]:
    found: dict[tuple[str, Check], list[str]] = {}
    for workload in settings.workloads:
        for pool in workload.run.pool if workload.checks_nodes and workload.run.schedule else ():
            found.setdefault((pool, workload.check), []).append(settings.job_name(workload.run, 1, []))
    return found
