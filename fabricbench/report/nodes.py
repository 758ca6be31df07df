"""What a report says of the nodes: how many are accepted, and what is held against each of the others."""

from collections import Counter, defaultdict
from itertools import zip_longest
from typing import NamedTuple, get_args

from fabricbench.report.grids import amount, as_counted, decision, pair_floor
from fabricbench.results.model import Action, Fault, Figure, Finding, Host, Node, Result
from fabricbench.results.places import REPORTING_COSTS
from fabricbench.units import count, named

_IF_IT_RETURNS = f"If it fails again, report its host. {REPORTING_COSTS}"


class Defect(NamedTuple):
    """One fault of a rejected node, with the GPU that it is in."""

    message: str
    gpu: int | None = None
    serial: str = ""
    figure: Figure | None = None
    kind: str = ""

    @property
    def place(self) -> str:
        if self.serial:
            return f"GPU {self.gpu}, serial {self.serial}"
        return "" if self.gpu is None or self.message.startswith(f"GPU {self.gpu}") else f"GPU {self.gpu}"

    @property
    def measure(self) -> str:
        """Empty where the message gives the figure against its bar already."""
        if not (figure := self.figure) or "against a bar of" in self.message:
            return ""
        bar = f" against a bar of {amount(figure.bar)}" if figure.bar else ""
        fleet = f", fleet median {amount(figure.fleet)}" if figure.fleet else ""
        return f"{figure.check} {amount(figure.value)} {figure.unit}{bar}{fleet}"


class Step(NamedTuple):
    advice: str
    command: str


class Rejection(NamedTuple):
    node: Node
    host: Host
    # Never empty. The one that decided the action comes first.
    defects: list[Defect]

    @property
    def physical_host(self) -> str:
        return self.host.physical_host or "not known"

    @property
    def whereabouts(self) -> str:
        parts = {"rack": self.host.rack, "zone": self.host.zone, "instance": self.host.instance_id}
        return ", ".join(f"{label} {value}" for label, value in parts.items() if value)

    @property
    def action(self) -> str:
        """Earlier releases saved none."""
        return "not recorded" if self.node.action == "none" else self.node.action

    @property
    def steps(self) -> list[Step]:
        node = self.node
        first = Step(node.next_step, node.action_command)
        if not node.report_command or REPORTING_COSTS in node.next_step:
            return [first]
        # Earlier releases gave every rejected node this command, and did not say what it costs.
        if node.action == "report":
            return [Step(f"{node.next_step} Report its host. {REPORTING_COSTS}", node.report_command)]
        return [first, Step(_IF_IT_RETURNS, node.report_command)]

    def worst_defects(self, most: int) -> list[Defect]:
        """One of each sort before a second of any, or eight slow GPUs would hide one that gives wrong results."""
        if len(self.defects) <= most:
            return self.defects
        sorts = defaultdict(list)
        for defect in self.defects:
            sorts[defect.kind, defect.figure and defect.figure.check].append(defect)
        in_turn = [defect for turn in zip_longest(*sorts.values()) for defect in turn if defect]
        return [*in_turn[:most], Defect(f"and {len(in_turn) - most} more, which are in the CSV and JSON")]


class Undecided(NamedTuple):
    """Nodes that are neither accepted nor rejected, all for one reason."""

    nodes: list[Node]
    why: str
    step: Step

    @property
    def subject(self) -> str:
        return f"{decision(self.nodes[0]).capitalize()}: {named([node.name for node in self.nodes], 5)}"


def headline(result: Result) -> str:
    """A report's first line. It is empty for a result without nodes."""
    if not result.nodes:
        return ""
    verdicts = Counter(node.verdict for node in result.nodes)
    unjudged = len({host.name for host in result.hosts} - {node.name for node in result.nodes})
    # A benchmark names a node only when it finds fault with it.
    if verdicts.keys() == {"fail"} and not (result.pairs or result.gpu_tests):
        total = f"{len(result.nodes)} of {len(result.nodes) + unjudged} nodes" if result.hosts else None
        rest = "; the rest were not judged one by one" if unjudged or not result.hosts else ""
        return f"{total or count(len(result.nodes), 'node')} rejected{rest}"
    line = f"{verdicts['pass']} of {len(result.nodes)} nodes accepted"
    if skipped := sum(node.verdict == "pass" and node.state == "skipped" for node in result.nodes):
        line += f" ({skipped} on an earlier check)"
    if verdicts["inconclusive"]:
        words = Counter(_word(node) for node in by_urgency(result.nodes) if node.verdict != "pass")
        line += ": " + ", ".join(f"{number} {word}" for word, number in words.items())
    elif not verdicts["fail"] and result.verdict != "pass":
        line += f", but the verdict is {result.verdict}"
    return f"{line}; {unjudged} more not judged one by one" if unjudged else line


def _word(node: Node) -> str:
    if node.verdict == "fail":
        return "rejected"
    return decision(node) if node.state in ("tested", "missing") else "not tested"


def by_urgency(nodes: list[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (("fail", "inconclusive", "pass").index(node.verdict), as_counted(node.name)))


def hosts_of(result: Result) -> dict[str, Host]:
    """With an empty one for each node that has none."""
    return {node.name: Host(name=node.name) for node in result.nodes} | {host.name: host for host in result.hosts}


def rejections(result: Result) -> list[Rejection]:
    hosts = hosts_of(result)
    return [
        Rejection(node, hosts[node.name], _defects(result, node, hosts[node.name]))
        for node in by_urgency(result.nodes)
        if node.verdict == "fail"
    ]


def _defects(result: Result, node: Node, host: Host) -> list[Defect]:
    serials: dict[int | None, str] = {gpu.index: gpu.serial for gpu in host.gpus}
    return [
        Defect(fault.message, fault.gpu, serials.get(fault.gpu, ""), _with_bar(result, node, fault.figure), fault.kind)
        for fault in sorted(node.faults, key=_weight) or [_only_fault(node)]
    ]


def _weight(fault: Fault) -> tuple[int, bool]:
    return -get_args(Action).index(fault.action), fault.figure is None


def _only_fault(node: Node) -> Fault:
    """A stack's state may hold a result of a release that kept no faults."""
    fault = Fault(kind=node.fault, message="".join(node.evidence[:1]), action=node.action)
    if node.fault == "slow" and node.busbw is not None:
        fault.figure = Figure(check="busbw", value=node.busbw, unit="GB/s")
    return fault


def _with_bar(result: Result, node: Node, figure: Figure | None) -> Figure | None:
    """Earlier releases kept the bar of a pair test with its run."""
    if not figure or figure.bar or figure.check != "busbw":
        return figure
    runs = {pair.run for pair in result.pairs if pair.outcome == "slow" and node.name in pair.nodes}
    return figure.model_copy(update={"bar": pair_floor(result, runs.pop())}) if len(runs) == 1 else figure


def undecided(result: Result) -> list[Undecided]:
    groups = defaultdict(list)
    for node in by_urgency(result.nodes):
        if node.verdict == "inconclusive":
            groups[node.state, "".join(node.evidence[:1]), Step(node.next_step, node.action_command)].append(node)
    return [Undecided(nodes, why, step) for (_, why, step), nodes in groups.items()]


def further_findings(result: Result) -> list[Finding]:
    """All but those that only say again that a node is rejected."""
    rejected = {node.name for node in result.nodes if node.verdict == "fail"}

    def repeats(finding: Finding) -> bool:
        subject = finding.message.partition(" ")[0].removesuffix(":")
        return finding.code in ("bad-node", "bad-gpu") and subject in rejected and not finding.evidence

    return [finding for finding in result.findings if not repeats(finding)]
