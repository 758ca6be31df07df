"""The fleet as a whole: its GPUs' figures, the checks that did not run, and the accepted nodes."""

from collections import defaultdict
from statistics import median, median_high
from typing import NamedTuple

from fabricbench.report.grids import Grid, amount, figure
from fabricbench.report.nodes import by_urgency, hosts_of
from fabricbench.results.model import Figure, GpuTest, Result
from fabricbench.units import count, named

# These two tell most about a GPU, and more would not fit a terminal.
_LISTED_CHECKS = {"matmul": "matmul TFLOPS", "memory": "memory GB/s"}
_MAX_ACCEPTED_LISTED = 64
_MAX_REASONS = 20


class Like(NamedTuple):
    """What figures must share to be compared."""

    run: str
    model: str
    check: str
    unit: str

    @staticmethod
    def of(test: GpuTest, figure: Figure) -> "Like":
        return Like(test.run, test.model, figure.check, figure.unit)


def figures_by_like(result: Result) -> dict[Like, list[Figure]]:
    """Each list is in rising order."""
    groups = defaultdict(list)
    for test in result.gpu_tests:
        for each in test.figures:
            groups[Like.of(test, each)].append(each)
    return {like: sorted(figures, key=lambda each: each.value) for like, figures in groups.items()}


def lowest_by_node(result: Result) -> dict[str, dict[str, Figure]]:
    """For each node and check, the figure of its slowest GPU."""
    lowest: dict[str, dict[str, Figure]] = defaultdict(dict)
    for test in result.gpu_tests:
        own = lowest[test.node]
        for each in test.figures:
            own[each.check] = min(own.get(each.check, each), each, key=lambda one: one.value)
    return lowest


def gpu_grids(result: Result) -> list[Grid]:
    """One for each run and model."""
    rows = defaultdict(list)
    for like, figures in figures_by_like(result).items():
        values, bars = [each.value for each in figures], [each.bar for each in figures if each.bar]
        # The upper median, as in each figure's own `fleet`.
        spread = map(amount, (values[0], median_high(values), values[-1]))
        bar = amount(median(bars)) if bars else "none"
        under = sum(each.value < (each.bar or 0) for each in figures)
        rows[like.run, like.model].append([like.check, like.unit, str(len(values)), *spread, bar, str(under)])
    header = ["check", "unit", "GPUs", "lowest", "median", "highest", "bar", "under it"]
    notice = " (CPU figures)" if result.cpu_figures else ""
    return [
        Grid(f"{run}: {model}{notice}" if run else f"{model}{notice}", header, each)
        for (run, model), each in rows.items()
    ]


def checks_not_run(result: Result) -> list[str]:
    """A line for each reason, with the checks that it kept from running, and where."""
    names = defaultdict(list)
    for node in result.nodes:
        for check, why in node.not_run.items():
            names[check, why].append(node.name)
    checks = defaultdict(list)
    for (check, why), nodes in names.items():
        checks[why, tuple(nodes)].append(check)
    lines = [
        f"{', '.join(each)}, on {_where(nodes, len(result.nodes))}: {why}" for (why, nodes), each in checks.items()
    ]
    if more := len(lines[_MAX_REASONS:]):
        lines[_MAX_REASONS:] = [f"{more} more are in the JSON."]
    return lines


def _where(names: tuple[str, ...], total: int) -> str:
    if len(names) <= 2:
        return " and ".join(names)
    return f"all {total} nodes" if len(names) == total else f"{len(names)} nodes ({named(list(names), 1)})"


def accepted_grids(result: Result) -> list[Grid]:
    """None or one. A long list would push all else off the screen."""
    nodes = [node for node in by_urgency(result.nodes) if node.verdict == "pass"]
    if not 0 < len(nodes) <= _MAX_ACCEPTED_LISTED:
        return []
    hosts, lowest = hosts_of(result), lowest_by_node(result)
    columns = {
        "node": [node.name for node in nodes],
        "physical host": [hosts[node.name].physical_host for node in nodes],
        "busbw GB/s": [figure(node.busbw) for node in nodes],
    }
    for check, heading in _LISTED_CHECKS.items():
        figures = [lowest[node.name].get(check) for node in nodes]
        columns[heading] = [amount(each.value) if each else "" for each in figures]
    columns["tested"] = ["earlier" if node.state == "skipped" else "" for node in nodes]
    columns = {name: cells for name, cells in columns.items() if name == "node" or any(cells)}
    title = f"Accepted: {count(len(nodes), 'node')}"
    title += ", each with its slowest GPU's figures" if result.gpu_tests else ""
    title += " (CPU figures)" if result.cpu_figures else ""
    return [Grid(title, list(columns), [list(row) for row in zip(*columns.values(), strict=True)], numeric=False)]
