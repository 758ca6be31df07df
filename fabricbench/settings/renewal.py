"""What a deadline has done to a stack's pools, when an update moves it, and which runs are then repeated."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Self

from pydantic import Field

from fabricbench.schema.fields import Section, digest
from fabricbench.settings.jobs import jobs_of
from fabricbench.settings.record import record_of
from fabricbench.settings.stack import Settings


class Renewal(Section):
    """What the deadline was set for. It is stored with the deadline, and a new one moves it."""

    number: int = 0
    generations: dict[str, int] = Field(default_factory=dict)
    # The stack's outputs have these too, but not after an update that failed.
    attempts: dict[str, int] = Field(default_factory=dict)
    # By run, a digest of the settings that replace its Job under the same name.
    pods: dict[str, str] = Field(default_factory=dict)

    def without(self, pools: Collection[str]) -> Self:
        kept = {name: generation for name, generation in self.generations.items() if name not in pools}
        return self.model_copy(update={"generations": kept})


@dataclass(frozen=True)
class LastDeadline:
    """How an update finds a stack. `expires` is empty where Google has no deadline for it."""

    # Of each pool in the state. It rises each time the pool is brought back.
    generations: Mapping[str, int] = field(default_factory=dict)
    expires: str = ""
    has_passed: bool = False
    # So long that no deletion is still under way.
    is_long_past: bool = False
    ttl: int = 0
    renewal: Renewal = field(default_factory=Renewal)
    # The names of the cluster's pools, if they could be read.
    at_google: Collection[str] | None = None

    def has_outlived(self, pool: str) -> bool:
        """Whether the deadline has failed to delete it."""
        is_listed = self.is_long_past and pool in (self.at_google or ())
        return is_listed and self.generations.get(pool, -1) == self.renewal.generations.get(pool)

    def has_lost(self, pool: str) -> bool:
        """Whether the pool was under the deadline, and its nodes are gone or going."""
        if (guarded := self.renewal.generations.get(pool)) is None:
            return False
        # A refresh has dropped it, or an update failed before it could bring it back.
        if self.generations.get(pool, -1) < guarded:
            return True
        # GKE may still list a pool that it is deleting, so the time counts by itself.
        if self.has_passed and self.generations[pool] == guarded:
            return not self.has_outlived(pool)
        return self.at_google is not None and pool not in self.at_google

    def next_generation(self, pool: str) -> int:
        """Without a refresh, Pulumi takes a deleted pool to stand. A new number replaces it, and so brings it back."""
        present = self.generations.get(pool, 0)
        return max(present, self.renewal.generations[pool]) + 1 if self.has_lost(pool) else present


def renewal_for(
    settings: Settings,
    last: LastDeadline,
    attempts: Mapping[str, int],
    standing: Collection[str],
    collected: Collection[str],
) -> Renewal:
    """The last one, unless the update makes a pool or starts a run.

    `standing` are the pools that no edit replaces, and `collected` the Jobs that need no new start.
    """
    old, generations = last.renewal, {name: last.next_generation(name) for name in settings.pools}
    makes_a_pool = any(name not in standing or old.generations.get(name) != new for name, new in generations.items())
    pull_secrets = [secret.name for secret in settings.image_pull_secrets]
    common = (settings.image_registry, pull_secrets, settings.runs_hold_secrets)
    bucket = settings.bucket.chosen() if settings.bucket else None
    started = (each for each in settings.workloads if not each.run.schedule)
    pods = {each.run.name: digest(common, bucket if each.writes_traces else None) for each in started}
    jobs = jobs_of(settings, attempts)
    starts_a_run = any(jobs[name].name not in collected or pod != old.pods.get(name) for name, pod in pods.items())
    if makes_a_pool or starts_a_run:
        return Renewal(number=old.number + 1, generations=generations, attempts=dict(attempts), pods=pods)
    return old


def only_extends(settings: Settings, last_record: Mapping[str, str]) -> bool:
    """Whether `ttl` is all that was edited. The nodes are then wanted as they are, as to report a rejected one."""
    record = record_of(settings)
    edited = {key for key in {*record, *last_record} if record.get(key) != last_record.get(key)}
    return settings.ttl is not None and edited - {"ttlServiceAccount"} == {"ttl"}
