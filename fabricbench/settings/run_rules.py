"""The rules between a run and the rest of its stack. Those of a run by itself are its kind's."""

from collections.abc import Iterator

from fabricbench.errors import suggest
from fabricbench.kinds.rules import workload_problems
from fabricbench.kinds.run import BaseRun
from fabricbench.schema.problem import Problem
from fabricbench.settings.stack import Settings


def run_problems(settings: Settings, run: BaseRun) -> Iterator[Problem]:
    """Paths are relative to the run."""
    position = [id(other) for other in settings.runs].index(id(run))
    earlier, later = settings.runs[:position], settings.runs[position + 1 :]
    if any(other.name == run.name for other in earlier):
        yield Problem("name", run.name, "an earlier run has this name. Give each its own.")
    workload = settings.workload(run)
    yield from workload_problems(workload)
    if settings.slurm:
        return
    if unknown := list(_unknown_pools(settings, run)):
        yield from unknown
        return
    if run.only_healthy_nodes:
        checked = {name for other in earlier if settings.workload(other).checks_nodes for name in other.pool}
        if not checked.issuperset(run.pool):
            yield Problem("onlyHealthyNodes", True, "needs an earlier run of kind health or gpu on the same pool.")
    if settings.retest and workload.checks_nodes and 0 < (run.nodes or 0) < sum(pool.nodes for pool in workload.pools):
        advice = "lets Kubernetes choose, so a retest could miss a rejected node. Use onlyNodes, or remove retest."
        yield Problem("nodes", run.nodes, advice)
    if workload.interactive and any(set(other.pool) & set(run.pool) for other in later):
        yield Problem("interactive", True, "keeps its nodes, so it must be the pool's last run.")


def _unknown_pools(settings: Settings, run: BaseRun) -> Iterator[Problem]:
    def way_out(name: str) -> str:
        return suggest(name, settings.pools) if settings.pools else "Add one under fabricbench:pools."

    if not run.pool:
        yield Problem("pool", None, f"is required. {way_out('')}")
    for name in run.pool:
        if name not in settings.pools:
            yield Problem("pool", name, f"no such pool. {way_out(name)}")
