"""The whole graph: the target, its runs in order, and the verdict."""

from functools import partial
from typing import Any

import pulumi

from components import Run
from fabricbench.costs import billing_notice
from fabricbench.settings import Settings
from fabricbench.settings.renewal import LastDeadline, only_extends
from fabricbench.v1.upgrade import is_outdated
from stacks.expiry import last_deadline
from stacks.found import Found
from stacks.google import on_new_cluster, results_bucket
from stacks.kubernetes import Cluster, on_existing_cluster
from stacks.preview import explain
from stacks.removed import removed_pools
from stacks.runs import start_runs
from stacks.secrets import conceal_inputs, concealed
from stacks.state import last_outputs
from stacks.verdict import conclude


def build(settings: Settings, found: Found | None = None) -> dict[str, Any]:
    """Registers every resource, and returns the stack's outputs. `found` is the preflight's, if there was one."""
    found = found or Found()
    if settings.secrets.texts:
        conceal_inputs(settings.mask)
    last, removed, bucket = last_outputs(), removed_pools(settings), results_bucket(settings)
    bucket_name = bucket.name if bucket else ""
    outputs: dict[str, Any] = {"billing": billing_notice(settings), "bucket": bucket_name}
    deadline = last_deadline(settings, found)
    attempts, cluster = next_attempts(settings, last, deadline), None
    if settings.existing_cluster:
        cluster = on_existing_cluster(settings, found.left_releases)
    elif settings.new_cluster:
        cluster = on_new_cluster(settings, bucket, removed, found, deadline, attempts)
        outputs["connect"] = (
            f"gcloud container clusters get-credentials {settings.prefix} --dns-endpoint "
            f"--location {settings.region} --project {settings.project}"
        )
        _explain_stockouts(settings, last)

    runs = start_runs(settings, cluster, attempts, bucket_name, last.get("runs", {}))
    for name in (workload.run.name for workload in settings.workloads if workload.interactive):
        outputs.setdefault("attach", {})[name] = runs.pop(name).attach.apply(partial(concealed, settings.mask))
    for run in (run for run in settings.runs if run.schedule):
        outputs.setdefault("ticks", {})[run.name] = _tick_commands(settings, runs.pop(run.name))
        pulumi.log.info(f"Run {run.name} is scheduled for {run.schedule} ({run.time_zone}). Its commands are in ticks.")
    if pulumi.runtime.is_dry_run():
        explain(settings, runs, last)
    expires = _expires(settings, cluster)
    outputs = concealed(settings.mask, outputs) | conclude(settings, runs, attempts, last, bucket_name, expires)
    return {key: value for key, value in outputs.items() if not isinstance(value, str) or value}


def next_attempts(settings: Settings, last: dict[str, Any], deadline: LastDeadline) -> dict[str, int]:
    """A new number gives a new Job, so a run that did not pass runs again and one that did is left alone."""
    attempts, extends = {}, only_extends(settings, last.get("settings", {})) and not deadline.has_passed
    for workload in settings.workloads:
        name, attempt = workload.run.name, 1
        # An update that was killed may have left a result that the outputs do not have.
        started = deadline.renewal.attempts.get(name, 0)
        has_new_nodes = any(map(deadline.has_lost, workload.run.pool))
        if run := last.get("runs", {}).get(name):
            is_due = run["verdict"] != "pass" and not extends
            attempt = int(run["attempt"]) + (is_due or is_outdated(workload, last) or has_new_nodes)
        attempts[name] = max(attempt, started + has_new_nodes)
    return attempts


def _tick_commands(settings: Settings, run: Run) -> pulumi.Output[Any]:
    """A new cluster's kubeconfig is a secret, and they hold none of it."""
    return pulumi.Output.unsecret(run.tick).apply(partial(concealed, settings.mask))


def _expires(settings: Settings, cluster: Cluster | None) -> pulumi.Output[str] | None:
    """Only after the pools, so that the stack's last outputs reach the engine after those that were sent ahead."""
    if not (settings.ttl and cluster) or (expires := cluster.deadline) is None:
        return None
    return pulumi.Output.all(*cluster.pools.values()).apply(lambda _: expires, run_with_unknowns=True)


def _explain_stockouts(settings: Settings, last: dict[str, Any]) -> None:
    """Google's provider drops the cause when a pool fails, and nothing of ours runs after that. So say it first."""
    for name, pool in settings.pools.items():
        if "runs" not in last and not pool.starts_empty:
            pulumi.log.info(
                f'Pool {name}: if it ends "created in the error state", the nodes were not delivered. That is most '
                f"often a stock-out in {settings.zone_of(pool)}, and no verdict on the fabric. "
                "The next up replaces it, and the cluster bills until destroy."
            )
