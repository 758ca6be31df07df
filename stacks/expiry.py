"""The stack's `ttl`: what the last deadline did to its pools, and the next deadline."""

from collections.abc import Iterator, Mapping
from typing import Any

import pulumi

from components import Expiry
from fabricbench.collect.clock import Clock
from fabricbench.deadlines import GONE_AFTER, RETRY_SPAN, has_passed
from fabricbench.settings import Settings
from fabricbench.settings.renewal import LastDeadline, Renewal, renewal_for
from fabricbench.units import format_duration
from stacks.found import Found
from stacks.standing import pool_generations, standing_pools
from stacks.state import last_resources, send_ahead


def last_deadline(settings: Settings, found: Found) -> LastDeadline:
    ours = f"$pulumi-python:dynamic/fabricbench:Deadline::{_name(settings)}"
    held = next((outputs for urn, outputs in last_resources().items() if urn.endswith(ours)), None)
    if not (held and settings.new_cluster):
        return LastDeadline(pool_generations())
    renewal = Renewal.model_validate_json(held["renew"])
    # An update may have set the deadline and then failed to make a job, as for want of a role.
    job = f"$gcp:cloudscheduler/job:Job::{_name(settings)}-"
    with_a_job = {urn.partition(job)[2] for urn in last_resources() if job in urn}
    renewal = renewal.without(settings.pools.keys() - with_a_job)
    if not with_a_job:
        return LastDeadline(pool_generations(), renewal=renewal)
    now = Clock().time()
    last = LastDeadline(
        pool_generations(),
        expires=held["expires"],
        has_passed=has_passed(held["expires"], now),
        is_long_past=has_passed(held["expires"], now - GONE_AFTER),
        ttl=int(held["ttl"]),
        renewal=renewal,
        at_google=found.node_pools,
    )
    for warning in deadline_warnings(settings, last, now):
        pulumi.log.warn(warning)
    return last


def guard_pools(
    settings: Settings,
    last: LastDeadline,
    attempts: Mapping[str, int],
    cluster: pulumi.Output[str],
    opts: pulumi.ResourceOptions,
) -> Expiry | None:
    if not (settings.ttl and settings.pools):
        return None
    renewal = renewal_for(settings, last, attempts, standing_pools(settings), _collected_jobs(settings))
    args: Any = {
        "ttl": f"{settings.ttl}s",
        "cluster": cluster,
        "region": settings.region,
        "pools": list(settings.pools),
        "renew": renewal.model_dump_json(),
        "service_account": settings.ttl_service_account,
        "prefix": settings.prefix,
        "project": settings.project,
    }
    expiry = Expiry(_name(settings), args, opts)
    if renewal != last.renewal or settings.ttl != last.ttl or last.has_passed:
        if pulumi.runtime.is_dry_run():
            pulumi.log.info(f"The deadline for the GPU pools will be set to {format_duration(settings.ttl)} from now.")
        else:
            expiry.expires.apply(_announce)
    return expiry


def _name(settings: Settings) -> str:
    return f"{settings.prefix}-ttl"


def _announce(expires: str) -> None:
    """At once, since the update may not get to its closing words."""
    send_ahead("expires", expires)
    pulumi.log.info(f"The deadline is now {expires}.")


def _collected_jobs(settings: Settings) -> set[str]:
    """Those that stand, and have a result or need none."""
    resources = [(urn.split("::")[2].rpartition(":")[2], urn, outputs) for urn, outputs in last_resources().items()]
    uids = {outputs.get("trigger") for kind, _, outputs in resources if kind == "Collector"}
    interactive = {each.run.name for each in settings.workloads if each.interactive}
    return {
        metadata["name"]
        for kind, urn, outputs in resources
        if kind in ("Job", "MiniCluster") and (metadata := outputs.get("metadata"))
        if metadata.get("uid") in uids or urn.rpartition("::")[2] in interactive
    }


def deadline_warnings(settings: Settings, last: LastDeadline, now: float) -> Iterator[str]:
    lost = [name for name in settings.pools if last.has_lost(name)]
    if lost:
        why = f"The deadline passed at {last.expires}. " if last.has_passed else ""
        yield f"{why}This update buys pool {', '.join(lost)} again, and repeats its runs."
    left = [name for name in lost if name in (last.at_google or ())] + list(filter(last.has_outlived, settings.pools))
    if left and has_passed(last.expires, now - RETRY_SPAN):
        yield (
            f"Pool {', '.join(left)} outlived its deadline, and still bills. "
            f"Read the log of the Cloud Scheduler job whose name starts with {_name(settings)}."
        )
    if not (settings.ttl or last.has_passed):
        yield (
            f"ttl is no longer set, but the deadline of {last.expires} holds until an update passes. "
            "To keep a rejected node, set a longer ttl instead."
        )
