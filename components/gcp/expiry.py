"""The deadline at which Google deletes GPU pools."""

from collections.abc import Sequence
from typing import Required, TypedDict

import pulumi
import pulumi_gcp as gcp

from fabricbench import deadlines
from fabricbench.collect.clock import Clock
from fabricbench.providers import DeadlineProvider
from fabricbench.schema.fields import Section
from fabricbench.schema.problem import Problem
from fabricbench.units import HOUR, format_duration

from ..checker import Checker
from ..component import Component, default_prefix
from .node_config import SCOPES
from .project import project_of


class ExpiryArgs(TypedDict, total=False):
    ttl: Required[str]
    """How long after it is set the deadline falls, such as `4h`. From 1h to 14d. A new value sets it anew."""
    cluster: Required[pulumi.Input[str]]
    """The name of the regional GKE cluster."""
    region: Required[str]
    """The cluster's."""
    pools: Required[Sequence[str]]
    """The names of the node pools to delete."""
    renew: pulumi.Input[str]
    """Any new value sets the deadline anew. So does any update after it has passed."""
    service_account: pulumi.Input[str]
    """An account of this project that has `container.clusters.update`. Without it, one is made and given a role."""
    prefix: str
    """How that account's name starts. Without it, `fb-` and the stack's and the component's names."""
    project: pulumi.Input[str]
    """The provider's project. Without it, the provider is asked."""


class _Lifetime(Section):
    ttl: deadlines.Ttl


class _Deadline(pulumi.dynamic.Resource, module="fabricbench", name="Deadline"):
    """Keeps the time in the state, which a failed update does not lose."""

    expires: pulumi.Output[str]

    def __init__(self, name: str, ttl: int, renew: pulumi.Input[str], opts: pulumi.ResourceOptions) -> None:
        super().__init__(DeadlineProvider(), name, {"ttl": ttl, "renew": renew, "expires": None}, opts)


class Expiry(Component):
    """Has Cloud Scheduler delete node pools at a deadline. It needs the `cloudscheduler` API.

    Give each pool `depends_on=expiry.guards`, so that none stands unguarded, and each run `deadline=expiry.expires`.
    Once the deadline has passed, `pulumi up --refresh` brings the pools back.
    """

    expires: pulumi.Output[str]
    """The deadline in UTC, such as `2027-01-31T09:30:00Z`, once Google has been told."""

    def __init__(self, name: str, args: ExpiryArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        check = Checker(self, name)
        self._args = args = check.arguments(args, ExpiryArgs)
        self._ttl = check.section(_Lifetime, args).ttl
        pools = dict.fromkeys(check.shared("pool", pool) for pool in args["pools"])
        if not pools:
            check.refuse([Problem("pools", None, "is empty. Name the node pools to delete.")])
        super().__init__("fabricbench:gcp:Expiry", name, opts)
        self._project = args.get("project") or project_of(self)
        account, grants = (args["service_account"], []) if "service_account" in args else self._account(name)
        deadline = _Deadline(name, self._ttl, args.get("renew", ""), self._child(depends_on=grants))
        jobs = [self._job(f"{name}-{pool}", pool, deadline.expires, account) for pool in pools]
        told = pulumi.Output.all(deadline.expires, *(job.id for job in jobs))
        self.expires = told.apply(lambda known: _still_ahead(known[0]))
        self.register_outputs({"expires": self.expires})

    @property
    def guards(self) -> list[pulumi.Input[pulumi.Resource]]:
        """For a pool's `depends_on`. The second keeps the pool from being made if the deadline was missed."""
        return [self, self.expires.apply(lambda _: self)]

    def _account(self, name: str) -> tuple[pulumi.Input[str], list[pulumi.Resource]]:
        """Never the nodes' own, since the role covers every cluster of the project."""
        prefix = self._args.get("prefix") or default_prefix(name)
        account = gcp.serviceaccount.Account(
            name, account_id=f"{prefix}-timer", display_name=f"Deletes the GPU pools of {prefix}", opts=self._child()
        )
        grant = gcp.projects.IAMMember(
            name, project=self._project, role=deadlines.ROLE, member=account.member, opts=self._child()
        )
        return account.email, [grant]

    def _job(
        self, name: str, pool: str, deadline: pulumi.Output[str], account: pulumi.Input[str]
    ) -> gcp.cloudscheduler.Job:
        region = self._args["region"]
        cluster = pulumi.Output.format(
            "projects/{}/locations/{}/clusters/{}", self._project, region, self._args["cluster"]
        )
        # Without a name, so that Pulumi adds a suffix. A job's name cannot be used twice.
        return gcp.cloudscheduler.Job(
            name,
            region=deadlines.scheduler_region(region),
            description=f"Deletes node pool {pool} when its ttl of {format_duration(self._ttl)} is over",
            schedule=deadline.apply(deadlines.schedule_for),
            time_zone="UTC",
            retry_config={
                "retry_count": deadlines.RETRIES,
                "min_backoff_duration": f"{deadlines.FIRST_BACKOFF}s",
                "max_backoff_duration": f"{HOUR}s",
                "max_doublings": deadlines.RETRIES,
            },
            http_target={
                "http_method": "DELETE",
                "uri": pulumi.Output.concat("https://container.googleapis.com/v1/", cluster, "/nodePools/", pool),
                "oauth_token": {"service_account_email": account, "scope": SCOPES[0]},
            },
            opts=self._child(),
        )


def _still_ahead(deadline: str) -> str:
    """The machine that runs the update may have slept since the deadline was set."""
    if deadlines.has_passed(deadline, Clock().time()):
        raise pulumi.RunError(f"The deadline of {deadline} passed during the update, and guards nothing. Run up again.")
    return deadline
