"""What the look-ups found before the first resource."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass
class Found:
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # What each pool's reservation asks of it. A pool is absent where that could not be read.
    placement_policies: dict[str, str | None] = field(default_factory=dict)
    periodic_maintenance: dict[str, bool] = field(default_factory=dict)
    # The names of the cluster's node pools at Google, if they could be read.
    node_pools: set[str] | None = None
    # The Helm releases that this stack installed on an existing cluster, and left there at destroy.
    left_releases: set[str] = field(default_factory=set)

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        """A look-up that fails only warns."""
        try:
            yield
        except Exception as error:
            self.warnings.append(f"Could not check {what}: {' '.join(str(error).split())[-200:]}")
