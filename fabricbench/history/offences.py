"""From the sightings of a host or a GPU: how often it failed, what stands against it now, and what to do."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby, takewhile
from typing import Literal, NamedTuple

from fabricbench.history.runs import Run, Sighting
from fabricbench.history.saved import Host
from fabricbench.results.actions import gravest
from fabricbench.results.model import Action, Fault
from fabricbench.units import DAY, HOUR

# Failures this close together are one offence: a night's checks, and the retest after them.
SAME_OFFENCE = 12 * HOUR
# Over longer times, any machine may meet the same fault twice.
RETURNS_WITHIN = 30 * DAY

Key = tuple[Run, str, str]


class Failure(NamedTuple):
    sighting: Sighting
    fault: Fault

    @property
    def key(self) -> Key:
        return self.sighting.run, self.sighting.host.name, self.fault.message

    @property
    def serial(self) -> str:
        """Empty for a fault of the node as a whole."""
        return serial_at(self.sighting.host, self.fault.gpu)

    @property
    def likeness(self) -> tuple[object, ...]:
        """Two failures with the same one are the same fault."""
        return self.fault.kind, self.fault.xid, self.serial or self.fault.gpu


@dataclass(frozen=True)
class Standing:
    verdict: Literal["pass", "fail", "inconclusive", "untested"]
    offences: int
    # Those that no later pass of the same check has cleared.
    open_failures: list[Failure]
    # The keys of those that came back after a reboot, cleared since or not.
    returned: set[Key]
    maybe_returned: set[Key]

    @property
    def action(self) -> Action:
        if self.verdict != "fail":
            return "none" if self.verdict == "pass" else "retest"
        return "report" if self.is_back else self.deciding.fault.action

    @property
    def may_be_back(self) -> bool:
        """It had the same fault before, and the results cannot say whether it was rebooted since."""
        return any(each.key in self.maybe_returned for each in self.open_failures)

    @property
    def is_back(self) -> bool:
        return any(map(self.came_back, self.open_failures))

    @property
    def deciding(self) -> Failure:
        """The latest of the open failures that ask for the most."""
        back = list(filter(self.came_back, self.open_failures))
        action = gravest(each.fault.action for each in self.open_failures)
        failures = back or [each for each in self.open_failures if each.fault.action == action]
        return max(failures, key=lambda each: each.sighting.run.time)

    def came_back(self, failure: Failure) -> bool:
        return failure.key in self.returned


def serial_at(host: Host, index: int | None) -> str:
    return next((gpu.identity for gpu in host.gpus if gpu.index == index), "")


def standing_of(sightings: Sequence[Sighting]) -> Standing:
    """`sightings` are oldest first."""
    failures = [Failure(each, fault) for each in sightings if each.faults for fault in each.faults]
    latest = _latest_by_check(sightings)
    outcomes = {each.outcome for each in latest}
    open_failures = [Failure(each, fault) for each in latest for fault in each.faults]
    verdict = next((each for each in ("fail", "inconclusive", "pass") if each in outcomes), "untested")
    return Standing(verdict, _offences(failures), open_failures, *_returned(failures))  # type: ignore[arg-type]


def _latest_by_check(sightings: Sequence[Sighting]) -> list[Sighting]:
    """Of each check, the failures since its last pass, else its latest word. An undecided run ends a pass."""
    by_check = defaultdict(list)
    for each in sightings:
        by_check[each.run.check].append(each)
    latest = []
    for own in by_check.values():
        tested = (each for each in reversed(own) if each.outcome != "untested")
        # Several VMs may share a host, and so a run.
        runs = (list(group) for _, group in groupby(tested, key=lambda each: each.run))
        last = next(runs, [])
        since_a_pass = takewhile(lambda run: not _clears(run), chain([last], runs))
        latest += [each for run in since_a_pass for each in run if each.faults] or last
    return latest


def _clears(run: list[Sighting]) -> bool:
    return any(each.run.dated and each.outcome != "inconclusive" for each in run) and not any(
        each.faults for each in run
    )


def _offences(failures: list[Failure]) -> int:
    """A fault that only asks for a retest is not the node's own, as when the whole fleet is slow."""
    starts: list[float] = []
    for sighting, fault in failures:
        if fault.action != "retest" and not (starts and sighting.run.time - starts[-1] < SAME_OFFENCE):
            starts.append(sighting.run.time)
    return len(starts)


def _returned(failures: list[Failure]) -> tuple[set[Key], set[Key]]:
    """Those that came back after a reboot, and those that may have. A report erases disks, so it takes proof."""
    proven: set[Key] = set()
    unproven: set[Key] = set()
    earlier: dict[tuple[object, ...], Failure] = {}
    for failure in (each for each in failures if each.fault.action in ("reset", "reboot")):
        before, now = earlier.get(failure.likeness), failure.sighting
        earlier[failure.likeness] = failure
        if not before or now.run.time - before.sighting.run.time > RETURNS_WITHIN:
            continue
        then = before.sighting
        if before.key in proven or (now.run is not then.run and _was_rebooted(then.host, now.host)):
            proven.add(failure.key)
        elif now.run is not then.run and not (then.host.boot_id and now.host.boot_id):
            unproven.add(failure.key)
    return proven, unproven


def _was_rebooted(before: Host, after: Host) -> bool:
    ids = ((before.boot_id, after.boot_id), (before.instance_id, after.instance_id))
    return any(one and other and one != other for one, other in ids)
