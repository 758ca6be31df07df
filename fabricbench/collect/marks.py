"""The labels and the taint that a health check leaves on nodes."""

import time

from fabricbench.collect.job import Job, in_parallel
from fabricbench.collect.kube import Object, RefusedError
from fabricbench.placement import HEALTH, PASSED_LABEL
from fabricbench.results.model import Finding, Node
from fabricbench.settings import HealthRun
from fabricbench.units import HOUR

TAINT = {"key": HEALTH, "value": "failed", "effect": "NoSchedule"}
_CONFLICT, _GONE = 409, 404
_TRIES = 5
_FABRIC_FAULTS = ("bad-link", "bad-pair", "wrong-values")


def passed_lately(node: Object, run: HealthRun) -> bool:
    labels = node["metadata"]["labels"]
    tested = labels.get(f"{HEALTH}-runtime-sec", "")
    age = time.time() - int(tested) if tested.isdecimal() else -1
    passed = labels.get(f"{HEALTH}-result") == "pass" and not _tainted(node)
    return passed and 0 <= age < run.validity_hours * HOUR


def mark_nodes(job: Job, run: HealthRun, fleet: dict[str, Object]) -> None:
    result = job.recorder.result
    nodes = [node for node in result.nodes if node.name in fleet]
    failed = {node.name for node in nodes if node.verdict == "fail"}
    passed = {node.name for node in nodes if node.verdict == "pass"}
    tainted = failed | {name for name, node in fleet.items() if _tainted(node) and name not in passed}
    too_many = len(tainted) > run.max_tainted_share * len(fleet)
    if failed and too_many and not run.dry_run:
        result.findings.append(
            Finding(
                code="too-many-to-taint",
                severity="warning",
                message=f"No node was tainted: {len(tainted)} of {len(fleet)} is over maxTaintedShare.",
                next_step="So many failures point to the test or the fabric. Check those first.",
            )
        )

    def mark(node: Node) -> None:
        taint = None if run.dry_run else {"pass": False, "fail": None if too_many else True}.get(node.verdict)
        _patch(job, node.name, _labels(job, run, node), taint)

    in_parallel(mark, nodes)


def _labels(job: Job, run: HealthRun, node: Node) -> dict[str, str | None]:
    labels = {PASSED_LABEL: job.name if node.verdict == "pass" else None}
    if node.state != "tested" and node.verdict != "fail":
        return labels
    # The nodes on a bad link pass, but must not be skipped next time, or the link would be too.
    fabric_failed = any(f.code in _FABRIC_FAULTS and f.severity == "fail" for f in job.recorder.result.findings)
    return labels | {
        f"{HEALTH}-result": "crash" if node.fault == "crash" else node.verdict,
        f"{HEALTH}-runtime-sec": None if fabric_failed else str(int(time.time())),
        f"{HEALTH}-bandwidth": "None" if node.busbw is None else f"{int(node.busbw):02d}",
        f"{HEALTH}-benchmark": f"{run.collective}_perf",
    }


def _patch(job: Job, name: str, labels: dict[str, str | None], taint: bool | None) -> None:
    path = f"/api/v1/nodes/{name}"
    for tries_left in reversed(range(_TRIES)):
        try:
            body: Object = {"metadata": {"labels": labels}}
            if taint is not None:
                # Taints are replaced as a whole, so the version guards other people's against us.
                node = job.kube.get(path)
                others = [each for each in node["spec"].get("taints", ()) if each["key"] != HEALTH]
                body["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
                body["spec"] = {"taints": others + [TAINT] * taint}
            job.kube.patch(path, body)
            return
        except RefusedError as error:
            if error.status == _GONE:
                return
            if error.status != _CONFLICT or not tries_left:
                raise


def _tainted(node: Object) -> bool:
    return any(taint["key"] == HEALTH for taint in node["spec"].get("taints", ()))
