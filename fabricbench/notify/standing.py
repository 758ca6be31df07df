"""What was last known of a run, to tell news from the same again."""

from fabricbench.results.model import Record, Result


class Standing(Record):
    # Empty before the first result.
    verdict: str = ""
    rejected: tuple[str, ...] = ()

    def after(self, result: Result) -> "Standing":
        """A rejected node stays so until it passes, or is gone."""
        passed = {node.name for node in result.nodes if node.verdict == "pass"}
        failed = {node.name for node in result.nodes if node.verdict == "fail"}
        # A benchmark names a node only when it finds fault with it.
        if not result.nodes and result.verdict == "pass":
            passed = {host.name for host in result.hosts}
        present = {host.name for host in result.hosts} or set(self.rejected)
        return Standing(verdict=result.verdict, rejected=tuple(sorted(failed | (present - passed) & {*self.rejected})))
