"""The stack's runs: in order on each pool, and side by side otherwise."""

from collections.abc import Mapping
from typing import Any

import pulumi

from components import Run, RunArgs
from components.runs.attempt import args_of
from components.runs.dynamic import COLLECTORS_IN_THE_DEFAULT_PROCESS, collector_process
from fabricbench.kinds.workload import Workload
from fabricbench.settings import Settings
from fabricbench.settings.jobs import jobs_of
from stacks.kubernetes import Cluster, namespace_for


def start_runs(
    settings: Settings,
    cluster: Cluster | None,
    attempts: Mapping[str, int],
    bucket: pulumi.Input[str],
    last_runs: Mapping[str, Any] = {},
) -> dict[str, Run]:
    """`cluster` is None on Slurm. `last_runs` is the last update's output `runs`."""
    runs: dict[str, Run] = {}
    last_attempts = {name: int(run["attempt"]) for name, run in last_runs.items()}
    jobs, last_jobs = jobs_of(settings, attempts), jobs_of(settings, last_attempts)
    further_pools = settings.first_pools[COLLECTORS_IN_THE_DEFAULT_PROCESS:]
    processes = {pool: collector_process(f"collectors-{pool}") for pool in further_pools}
    for workload in settings.workloads:
        run = workload.run
        pools = run.pool or ("",)
        job = jobs[run.name]
        args = args_of(workload, cluster.pools if cluster else {})
        args |= {
            "job_name": job.name,
            "health_checks": job.checks,
            "earlier_checks": job.earlier_checks,
            "results_dir": settings.results_dir,
            # The stack has one report and one gate for all of its runs, and one process for each pool.
            "report": False,
            "fail_on_verdict": False,
            "own_process": False,
        }
        is_repeated = run.name in last_attempts and last_jobs[run.name] != job
        if settings.retest and cluster and workload.checks_nodes and is_repeated:
            # After an edit or a new `rerun`, no node bears this name, and so all are tested.
            args["retest_of"] = last_jobs[run.name].name
        if notify := settings.notify.arguments():
            args["notify"] = notify
            if last := last_runs.get(run.name):
                args |= {"last_verdict": last["verdict"], "last_rejected": last.get("rejectedNodes", ())}
        if run.schedule:
            args["collector"] = settings.collector.arguments()
        if bucket:
            args["bucket"] = bucket
        if settings.project:
            args["project"] = settings.project
        opts = pulumi.ResourceOptions(providers=[processes[pools[0]]] if pools[0] in processes else None)
        runs[run.name] = _on_kubernetes(settings, cluster, workload, args, opts) if cluster else Run(run.name, args)
    return runs


def _on_kubernetes(
    settings: Settings, cluster: Cluster, workload: Workload, args: RunArgs, opts: pulumi.ResourceOptions
) -> Run:
    args = args | {
        "kubeconfig": cluster.kubeconfig,
        "context": settings.existing_cluster.context if settings.existing_cluster else "",
        "namespace": namespace_for(settings, workload.launcher),
        "labels": settings.all_labels,
        "pull_secret_names": [secret.name for secret in settings.image_pull_secrets],
        "after": cluster.after,
    }
    if settings.given_namespace:
        args["prefix"] = settings.prefix
    # A ttl that was just removed holds for this update, and ticks come after it.
    if cluster.deadline is not None and (settings.ttl or not workload.run.schedule):
        args["deadline"] = cluster.deadline
    needed = [resource for name in workload.run.pool for resource in cluster.needed_by[name]]
    return Run(workload.run.name, args, cluster.options.merge(opts).merge(pulumi.ResourceOptions(depends_on=needed)))
