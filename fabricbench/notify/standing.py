"""What was last known of a run, to tell news from the same again."""

from collections.abc import Collection

from fabricbench.results.model import Record, Result


class Standing(Record):
    # Empty before the first result.
    verdict: str = ""
    rejected: tuple[str, ...] = ()
    # False if the chat was down.
    is_told: bool = True

    def after(self, result: Result) -> "Standing":
        """A rejected node stays so until it passes."""
        passed = {node.name for node in result.nodes if node.verdict == "pass"}
        failed = {node.name for node in result.nodes if node.verdict == "fail"}
        # A benchmark names a node only when it finds fault with it.
        if not result.nodes and result.verdict == "pass":
            passed = {host.name for host in result.hosts}
        return Standing(verdict=result.verdict, rejected=tuple(sorted(failed | ({*self.rejected} - passed))))

    def among(self, nodes: Collection[str]) -> "Standing":
        """Without those that are gone."""
        return self.model_copy(update={"rejected": tuple(name for name in self.rejected if name in nodes)})
