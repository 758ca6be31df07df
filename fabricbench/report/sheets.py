"""Reports for other programs: CSV and JUnit XML."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from fabricbench.report.fleet import lowest_by_node
from fabricbench.report.grids import CPU_NOTICE, printable, reason
from fabricbench.report.nodes import Rejection, by_urgency, headline, hosts_of, rejections
from fabricbench.report.sources import naming_folders
from fabricbench.report.text import rejection_lines
from fabricbench.results.model import Finding, Result, Verdict, worst
from fabricbench.results.saved import runs_of

_TABLE_COLUMNS = ("tool", "benchmark", "variant", "mask", "hosts", "ranks", "repeat", "complete")
_ROW_COLUMNS = ("size_bytes", "time_us", "busbw", "in_place_busbw", "mb_per_s", "wrong")
_HOST_COLUMNS = ("physical_host", "rack", "instance_id")
_FIGURE_COLUMNS = ("check", "value", "unit", "bar", "fleet")
_GPU_CHECKS = ("matmul", "memory", "to_gpu", "from_gpu", "peer", "training")
# Scripts count on a column's place, so a new one goes at the end.
_COLUMNS = (
    *("run_id", "run", "figures", *_TABLE_COLUMNS, *_ROW_COLUMNS, "node", "verdict", "state", *_HOST_COLUMNS),
    *("gpu", "gpu_serial", *_FIGURE_COLUMNS, "action", "action_command", "why", "not_run", "summary"),
    *(f"lowest_{check}" for check in _GPU_CHECKS),
)


def to_csv(result: Result) -> str:
    """One line for each node, the rejected first, and one for each row of each table."""
    output = io.StringIO()
    writer = csv.DictWriter(output, _COLUMNS)
    writer.writeheader()
    records = list(_node_records(naming_folders(result)))
    records += [
        {"run": table.run, **table.model_dump(include=set(_TABLE_COLUMNS)), **row.model_dump(include=set(_ROW_COLUMNS))}
        for table in result.tables
        for row in table.rows
    ]
    for record in records:
        record = {"run_id": result.run_id, "figures": "CPU" if result.cpu_figures else "measured", **record}
        record["run"] = record.get("run") or result.name
        writer.writerow({key: _inert(value) for key, value in record.items()})
    return output.getvalue()


def _node_records(result: Result) -> Iterator[dict[str, Any]]:
    hosts, lowest, summary = hosts_of(result), lowest_by_node(result), headline(result)
    faults = {rejection.node.name: _fault_cells(rejection) for rejection in rejections(result)}
    for node in by_urgency(result.nodes):
        yield {
            "node": node.name,
            **node.model_dump(include={"verdict", "state", "busbw", "action", "action_command"}),
            **hosts[node.name].model_dump(include=set(_HOST_COLUMNS)),
            "why": "" if node.verdict == "pass" else "".join(node.evidence[:1]),
            "not_run": ", ".join(node.not_run),
            "summary": summary,
            **{f"lowest_{check}": each.value for check, each in lowest[node.name].items() if check in _GPU_CHECKS},
            **faults.get(node.name, {}),
        }


def _fault_cells(rejection: Rejection) -> dict[str, Any]:
    """The GPU and figure are of the first fault. `why` has them all."""
    first = rejection.defects[0]
    figure = first.figure.model_dump(include=set(_FIGURE_COLUMNS)) if first.figure else {}
    why = "; ".join(defect.message for defect in rejection.defects)
    return {"gpu": first.gpu, "gpu_serial": first.serial, **figure, "why": why}


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts with one of these as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip()[:1] in ("=", "+", "-", "@") else text


def _runs(result: Result) -> list[tuple[str, Verdict, list[Finding]]]:
    """Together they are never better than the result, whatever its context says."""
    saved = {name: run.get("verdict") for name, run in runs_of(result).items()}
    by_run: dict[str, list[Finding]] = defaultdict(list)
    for finding in result.findings:
        by_run[finding.run if finding.run in saved else ""].append(finding)
    runs = []
    for name, said in saved.items():
        verdict = worst([str(said), *(finding.severity for finding in by_run[name])])
        runs.append((name, verdict, by_run[name]))
    # A finding on the whole, such as a contradiction, is in none of them.
    objects = worst(finding.severity for finding in by_run[""]) != "pass"
    if objects or not runs or worst(verdict for _, verdict, _ in runs) != result.verdict:
        runs.append((result.name or ("all" if runs else ""), result.verdict, by_run[""]))
    return runs


def to_junit(result: Result) -> str:
    """A case for each run and each node. `inconclusive` is an error, since a skipped case would show green."""
    cases = []
    for name, verdict, findings in _runs(result):
        details = [" ".join(filter(None, (f.message, f.evidence, f.next_step))) for f in findings]
        cause = reason(Result(verdict=verdict, findings=findings))
        cases.append(("runs", name or "log", verdict, cause, details))
    rejected = {each.node.name: rejection_lines(each, len(each.defects)) for each in rejections(naming_folders(result))}
    for node in result.nodes:
        if node.state != "missing":
            details = [*node.evidence, *rejected.get(node.name, ())]
            cases.append(("nodes", node.name, node.verdict, "".join(node.evidence[:1]), details))
    verdicts = [case[2] for case in cases]
    counts = {"tests": len(cases), "failures": verdicts.count("fail"), "errors": verdicts.count("inconclusive")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "fabricbench"} | {k: str(v) for k, v in counts.items()})
    for group, name, verdict, cause, details in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=f"fabricbench.{group}", name=printable(name))
        if verdict != "pass":
            ElementTree.SubElement(case, "failure" if verdict == "fail" else "error", message=printable(cause))
        lines = [CPU_NOTICE, *details] if result.cpu_figures else details
        ElementTree.SubElement(case, "system-out").text = "\n".join(map(printable, lines))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"
