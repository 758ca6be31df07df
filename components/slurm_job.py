"""A run in a Slurm allocation."""

import pulumi

from components.run import Collector, Turn
from fabricbench.providers import SlurmLeaseProvider


class Lease(pulumi.dynamic.Resource, module="fabricbench", name="SlurmLease"):
    token: pulumi.Output[str]

    def __init__(self, turn: Turn, parent: pulumi.Resource) -> None:
        assert turn.settings.slurm
        props = {"trigger": turn.job, "slurm": turn.settings.slurm.model_dump_json(), "token": None}
        super().__init__(SlurmLeaseProvider(), turn.run.name, props, pulumi.ResourceOptions(parent=parent))


class SlurmJob(pulumi.ComponentResource):
    def __init__(self, turn: Turn) -> None:
        super().__init__("fabricbench:run:SlurmJob", turn.run.name)
        token = Lease(turn, self).token
        self.collector: Collector | None = Collector(turn, token, {"token": token}, self)
        self.register_outputs({})
