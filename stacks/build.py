"""The whole graph: the target, its runs in order, and the verdict."""

from functools import partial
from typing import Any

import pulumi

from fabricbench.costs import billing_notice
from fabricbench.settings import Settings
from fabricbench.v1.upgrade import is_outdated
from stacks.found import Found
from stacks.google import on_new_cluster, results_bucket
from stacks.kubernetes import on_existing_cluster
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
    cluster = None
    if settings.existing_cluster:
        cluster = on_existing_cluster(settings, found.left_releases)
    elif settings.new_cluster:
        cluster = on_new_cluster(settings, bucket, removed, found)
        outputs["connect"] = (
            f"gcloud container clusters get-credentials {settings.prefix} --dns-endpoint "
            f"--location {settings.region} --project {settings.project}"
        )
        _explain_stockouts(settings, last)

    attempts = {
        each.run.name: next_attempt(last.get("runs", {}).get(each.run.name), is_outdated(each, last))
        for each in settings.workloads
    }
    last_attempts = {name: int(run["attempt"]) for name, run in last.get("runs", {}).items()}
    runs = start_runs(settings, cluster, attempts, bucket_name, last_attempts)
    for name in (workload.run.name for workload in settings.workloads if workload.interactive):
        outputs.setdefault("attach", {})[name] = runs.pop(name).attach.apply(partial(concealed, settings.mask))
    if pulumi.runtime.is_dry_run():
        explain(settings, runs, last)
    outputs = concealed(settings.mask, outputs) | conclude(settings, runs, attempts, last, bucket_name)
    return {key: value for key, value in outputs.items() if not isinstance(value, str) or value}


def next_attempt(last: dict[str, Any] | None, outdated: bool = False) -> int:
    """A new number gives a new Job, so a run that did not pass runs again and one that did is left alone."""
    return int(last["attempt"]) + (last["verdict"] != "pass" or outdated) if last else 1


def _explain_stockouts(settings: Settings, last: dict[str, Any]) -> None:
    """Google's provider drops the cause when a pool fails, and nothing of ours runs after that. So say it first."""
    for name, pool in settings.pools.items():
        if "runs" not in last and not pool.starts_empty:
            pulumi.log.info(
                f'Pool {name}: if it ends "created in the error state", the nodes were not delivered. That is most '
                f"often a stock-out in {settings.zone_of(pool)}, and no verdict on the fabric. "
                "The next up replaces it, and the cluster bills until destroy."
            )
