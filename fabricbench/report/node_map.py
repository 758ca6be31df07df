"""The page's map: racks of nodes, and in each node a cell for each GPU."""

from collections import defaultdict
from typing import NamedTuple

from fabricbench.report.grids import as_counted, decision
from fabricbench.report.nodes import hosts_of
from fabricbench.results.model import GpuTest, Host, Node, Result, worst

_MARKS = {"pass": "✓", "fail": "✕", "inconclusive": "?", "untested": ""}
_LONGEST_LABEL = 22
_OF_THE_WHOLE_NODE = "training"
# More than any machine has. A damaged result must not make a row without end.
_MAX_GPUS = 16


class Cell(NamedTuple):
    # A verdict, or untested.
    outcome: str
    text: str
    title: str


class Tile(NamedTuple):
    node: Node
    cells: list[Cell]

    @property
    def mark(self) -> str:
        return _MARKS[self.node.verdict]

    @property
    def label(self) -> str:
        """Names in a pool differ at their ends."""
        name = self.node.name
        return name if len(name) <= _LONGEST_LABEL else f"…{name[1 - _LONGEST_LABEL :]}"

    @property
    def title(self) -> str:
        return f"{self.node.name}: {decision(self.node)}"


class Rack(NamedTuple):
    name: str
    tiles: list[Tile]

    @property
    def gpus(self) -> int:
        return max(len(tile.cells) for tile in self.tiles)


def racks_of(result: Result) -> list[Rack]:
    """Tiles have cells only where some GPU was judged."""
    tests: dict[str, dict[int, list[GpuTest]]] = defaultdict(lambda: defaultdict(list))
    for test in result.gpu_tests:
        tests[test.node][test.index].append(test)
    hosts, racks = hosts_of(result), defaultdict(list)
    by_gpu = bool(tests) or any(fault.gpu is not None for node in result.nodes for fault in node.faults)
    for node in sorted(result.nodes, key=lambda node: as_counted(node.name)):
        host = hosts[node.name]
        rack = host.rack or ("not delivered" if node.state == "missing" else "rack unknown")
        racks[rack].append(Tile(node, _cells(node, host, tests[node.name]) if by_gpu else []))
    return [Rack(name, racks[name]) for name in sorted(racks, key=as_counted)]


def _cells(node: Node, host: Host, tests: dict[int, list[GpuTest]]) -> list[Cell]:
    faulty = {fault.gpu for fault in node.faults if fault.gpu is not None} if node.verdict == "fail" else set()
    last = max([*tests, *faulty, *(gpu.index for gpu in host.gpus)], default=-1)
    return [_cell(index, tests[index], index in faulty) for index in range(min(last + 1, _MAX_GPUS))]


def _cell(index: int, tests: list[GpuTest], is_faulty: bool) -> Cell:
    outcome = "fail" if is_faulty else worst(test.verdict for test in tests) if tests else "untested"
    figures = [each for test in tests for each in test.figures if each.check != _OF_THE_WHOLE_NODE]
    if outcome != "pass":
        # A GPU may be at fault with sound figures, which would only confuse.
        figures = [each for each in figures if each.value < (each.bar or 0)]
    if not (shares := [(each.value / each.fleet, each.check) for each in figures if each.fleet]):
        return Cell(outcome, _MARKS[outcome], f"GPU {index}: {outcome}")
    share, check = min(shares)
    mark = "" if outcome == "pass" else _MARKS[outcome]
    return Cell(outcome, f"{mark}{100 * share:.0f}", f"GPU {index}: {outcome}, {check} at {share:.0%} of the median")
