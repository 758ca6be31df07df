"""Judges the probe's logs where they come with no run's settings."""

from collections.abc import Sequence

from pydantic import Field

from fabricbench.errors import BadInputError
from fabricbench.hardware.machines import Machine
from fabricbench.results.actions import with_actions_by_hand
from fabricbench.results.model import Result
from fabricbench.results.probes.passes import Pass
from fabricbench.results.probes.verdicts import Expected, judge_passes


class Probed(Result):
    """Keeps its passes, so that it can be judged again beside other machines' logs."""

    passes: list[Pass] = Field(default_factory=list, exclude=True)


def judge_by_hand(passes: Sequence[Pass], machine: Machine | None) -> Probed:
    # A log that is given twice is not a second measurement. Of two copies, the whole one counts.
    copies = {(each.node, each.time): each for each in sorted(passes, key=lambda each: each.whole)}
    distinct = sorted(copies.values(), key=lambda each: each.time)
    _refuse_namesakes(distinct)
    expected = Expected(machine.gpus, always_has_ecc=machine.always_has_ecc) if machine else Expected()
    result = judge_passes(distinct, expected)
    result.nodes = with_actions_by_hand(result.nodes)
    return Probed(**dict(result), passes=distinct)


def _refuse_namesakes(passes: Sequence[Pass]) -> None:
    """Or one machine's good pass would clear another's slow one."""
    known: dict[str, set[str]] = {}
    for each in passes:
        uuids = {device.uuid for device in each.devices if device.uuid}
        if uuids and uuids.isdisjoint(known.setdefault(each.node, uuids)):
            name = each.node[:80]
            raise BadInputError(f"Two passes name the node {name} and share no GPU. Probe each with its own --node.")
