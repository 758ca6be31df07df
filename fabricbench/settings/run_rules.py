"""The rules between a run and the rest of its stack. Those of a run by itself are its kind's."""

from collections.abc import Iterator

from fabricbench.errors import suggest
from fabricbench.kinds.rules import workload_problems
from fabricbench.kinds.run import BaseRun
from fabricbench.schema.problem import Problem
from fabricbench.settings.sections import MAX_CRON_JOB_NAME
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
        checks = [other for other in earlier if settings.workload(other).checks_nodes]
        if not {name for other in checks for name in other.pool}.issuperset(run.pool):
            yield Problem("onlyHealthyNodes", True, "needs an earlier run of kind health or gpu on the same pool.")
        elif not run.schedule and {*run.pool} - {name for other in checks if not other.schedule for name in other.pool}:
            advice = "cannot wait for a check that has a schedule. Give this run one too, or add a check without."
            yield Problem("onlyHealthyNodes", True, advice)
        elif run.schedule and _goes_by_two_labels(settings, run, checks):
            advice = "cannot take one pool by a scheduled check and another by an update's. Schedule both checks."
            yield Problem("onlyHealthyNodes", True, advice)
    yield from _sharing_problems(settings, run)
    if settings.retest and workload.checks_nodes and 0 < (run.nodes or 0) < sum(pool.nodes for pool in workload.pools):
        advice = "lets Kubernetes choose, so a retest could miss a rejected node. Use onlyNodes, or remove retest."
        yield Problem("nodes", run.nodes, advice)
    if workload.interactive and any(set(other.pool) & set(run.pool) for other in later):
        yield Problem("interactive", True, "keeps its nodes, so it must be the pool's last run.")


def _goes_by_two_labels(settings: Settings, run: BaseRun, checks: list[BaseRun]) -> bool:
    """A tick marks a pass with another label than an update does, and a node must have all that a run asks for."""
    last = {(pool, settings.workload(each).check): each for each in checks for pool in each.pool if pool in run.pool}
    labels = {(check, bool(each.schedule)) for (_, check), each in last.items()}
    return len(labels) > len({check for check, _ in labels})


def _sharing_problems(settings: Settings, run: BaseRun) -> Iterator[Problem]:
    if run.priority_class and settings.new_cluster:
        yield Problem("priorityClass", run.priority_class, "is for existingCluster: a new one has none. Remove it.")
    if run.queue and not settings.given_namespace:
        yield Problem("queue", run.queue, "is found in its namespace. Set existingCluster.namespace to that.")
    if not settings.given_namespace:
        return
    if settings.workload(run).launcher == "flux":
        advice = "relabels every pod in its namespace, so it cannot use existingCluster.namespace. Use mpirun."
        yield Problem("launcher", "flux", advice)
    if run.schedule and len(f"{settings.prefix}-{run.name}") > MAX_CRON_JOB_NAME:
        most = MAX_CRON_JOB_NAME - len(settings.prefix) - 1
        yield Problem("name", run.name, f"is too long for a CronJob after {settings.prefix}-. Use {most} characters.")


def _unknown_pools(settings: Settings, run: BaseRun) -> Iterator[Problem]:
    def way_out(name: str) -> str:
        return suggest(name, settings.pools) if settings.pools else "Add one under fabricbench:pools."

    if not run.pool:
        yield Problem("pool", None, f"is required. {way_out('')}")
    for name in run.pool:
        if name not in settings.pools:
            yield Problem("pool", name, f"no such pool. {way_out(name)}")
