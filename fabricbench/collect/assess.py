"""From a benchmark's transcript to its tables and findings, whichever launcher ran it."""

from fabricbench.collect.recorder import RUN_LOG, Recorder
from fabricbench.errors import BadInputError
from fabricbench.results.bandwidth import judge_against, judge_drift, judge_floors
from fabricbench.results.files import open_result
from fabricbench.results.judge import judge_log
from fabricbench.results.model import Finding, Table
from fabricbench.results.parse import Log, parse_bytes
from fabricbench.settings import NcclRun, Run


def assess(recorder: Recorder) -> Log:
    result, run = recorder.result, recorder.run
    machine = recorder.settings.machine_of(run)
    log = parse_bytes(recorder.store.read(RUN_LOG))
    findings = judge_log(log, machine)
    if any(finding.severity != "warning" for finding in result.findings):
        # The collector knows why the run stopped. The log can only add what happened to be measured.
        findings = [each for each in findings if each.code in ("wrong-values", "socket-fallback")]
    result.tables, result.cpu_figures = log.tables, log.cpu_figures
    result.findings += [*findings, *judge_floors(log.tables, machine, lambda table: _own_floor(run, table))]
    result.context["versions"] = {**result.context.get("versions", {}), **log.versions}
    if launches := log.named("launch"):
        result.context["measured_from"] = launches[0]["time"]
        result.context["measured_until"] = max(event["time"] for event in launches + log.named("exit"))
    if isinstance(run, NcclRun) and run.soak:
        result.findings += judge_drift(log.tables, run.max_drift)
    if run.baseline:
        try:
            result.baseline = open_result(run.baseline).tables
            result.findings += judge_against(log.tables, result.baseline)
        except BadInputError as error:
            result.findings.append(Finding(code="baseline-unreadable", severity="inconclusive", message=str(error)))
    return log


def _own_floor(run: Run, table: Table) -> float | None:
    for collective in run.collectives if isinstance(run, NcclRun) else ():
        if (collective.name, collective.mask) == (table.benchmark, table.mask) and collective.min_busbw:
            return collective.min_busbw
    return getattr(run, "min_busbw", None)
