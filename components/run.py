"""What every kind of run is made of: a place in the order, and a collector that returns its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi

from fabricbench.providers import CollectorProvider
from fabricbench.settings import Run, Settings


@dataclass(frozen=True)
class Turn:
    """One attempt at one run."""

    settings: Settings
    run: Run
    # The name of its Job, which changes whenever it must run again.
    job: str
    # The Jobs of the health checks whose passed nodes it is limited to.
    health_checks: list[str]
    # The collectors of earlier runs on the same nodes.
    after: Sequence[pulumi.Resource]
    bucket: pulumi.Input[str]

    def guarded(self, text: str) -> pulumi.Input[str]:
        return pulumi.Output.secret(text) if self.settings.runs_hold_secrets else text


class Collector(pulumi.dynamic.Resource, module="fabricbench", name="Collector"):
    result: pulumi.Output[str]

    def __init__(
        self, turn: Turn, trigger: pulumi.Input[str], target: Mapping[str, pulumi.Input[str]], parent: pulumi.Resource
    ) -> None:
        props = {
            **target,
            "trigger": trigger,
            "settings": turn.guarded(turn.settings.narrowed_to(turn.run).model_dump_json()),
            "bucket": turn.bucket,
            "result": None,
        }
        options = pulumi.ResourceOptions(parent=parent, depends_on=list(turn.after))
        super().__init__(CollectorProvider(), turn.run.name, props, options)
