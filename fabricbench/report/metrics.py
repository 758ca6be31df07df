"""A result as Prometheus metrics. It imports little, and no sample has a timestamp, which a Pushgateway refuses."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from statistics import median
from typing import Any, NamedTuple, get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from fabricbench.report.grids import printable
from fabricbench.report.nodes import hosts_of
from fabricbench.results.model import Node, Result, Verdict
from fabricbench.results.saved import runs_of
from fabricbench.results.series import largest_row, series_of
from fabricbench.results.times import time_of

_HELP = {
    "verdict": "1 for the verdict of the run, and 0 for the others.",
    "last_check_timestamp_seconds": "When the run ended, whatever its verdict.",
    "bus_bandwidth_bytes_per_second": "Bus bandwidth at the largest size: the median of the whole repeats.",
    "node_info": "Where the node is. Always 1.",
    "node_verdict": "1 for the verdict on the node, and 0 for the others.",
    "node_rejected": "1 for a node that failed, and has not passed since.",
    "node_action": "1 for what to do about a node that did not pass.",
    "node_last_check_timestamp_seconds": "When the node was tested. Absent unless it then passed or failed.",
    "node_bus_bandwidth_bytes_per_second": "The node's bus bandwidth in pair tests.",
    "gpu_info": "Which GPU it is. Always 1.",
    "gpu_verdict": "1 for the verdict on the GPU, and 0 for the others.",
    "gpu_compute_flops": "Floating-point operations a second in a matrix multiply.",
    "gpu_bandwidth_bytes_per_second": "The speed of a copy within, to or from the GPU.",
    "gpu_training_tokens_per_second": "The speed of training on all GPUs of the node.",
    "gpu_bar_ratio": "The GPU's figure over its pass mark. Under 1 is too slow.",
}
_GIGA = 1e9
# By a figure's unit: its metric, and the factor to that metric's base unit.
_GPU_METRICS = {
    "TFLOPS": ("gpu_compute_flops", 1e12),
    "GB/s": ("gpu_bandwidth_bytes_per_second", _GIGA),
    "tokens/s": ("gpu_training_tokens_per_second", 1),
}
_VERDICTS: tuple[str, ...] = get_args(Verdict)
_UNTESTED = "untested"
# The `run` of a merged result as a whole. No run can have this name.
_ALL_RUNS = "(all)"


class _Sample(NamedTuple):
    name: str
    value: float
    labels: dict[str, object]


def registry_of(result: Result, rejected_earlier: Collection[str] = ()) -> CollectorRegistry:
    common = {"stack": result.stack, "run": _ALL_RUNS if runs_of(result) else result.name}
    if result.cpu_figures:
        common["rehearsal"] = "true"
    names = _run_names(result)
    values: dict[str, dict[tuple[tuple[str, str], ...], float]] = defaultdict(dict)
    rejected = {*rejected_earlier, *(node.name for node in result.nodes if _verdict_of(node) == "fail")}
    samples_of_all = [*_of_runs(result), *_of_tables(result), *_of_nodes(result), *_of_gpus(result)]
    samples_of_all += (_Sample("node_rejected", 1, {"node": name}) for name in sorted(rejected))
    for name, value, own in samples_of_all:
        labels = common | own
        labels["run"] = names.get(str(labels["run"]), labels["run"]) or common["run"]
        key = tuple((label, printable(str(text))) for label, text in labels.items())
        # Where labels cannot tell two figures apart, the fast one must not hide the slow one.
        values[name][key] = min(value, values[name].get(key, value))
    registry = CollectorRegistry()
    for name, samples in values.items():
        gauge = Gauge(f"fabricbench_{name}", _HELP[name], list(dict(next(iter(samples)))), registry=registry)
        for key, value in samples.items():
            gauge.labels(*(text for _, text in key)).set(value)
    return registry


def to_metrics(result: Result) -> str:
    return generate_latest(registry_of(result)).decode()


def _run_names(result: Result) -> dict[str, str]:
    """`report` merges saved runs under their ids, which would start new series every night."""
    names = {key: _name_in(context) or key for key, context in runs_of(result).items()}
    return names if len(set(names.values())) == len(names) else {}


def _name_in(context: dict[str, Any]) -> str:
    settings = context.get("settings")
    return str(settings.get("name", "")) if isinstance(settings, dict) else ""


def _one_of(name: str, choices: tuple[str, ...], verdict: object, **labels: object) -> Iterator[_Sample]:
    return (_Sample(name, choice == verdict, {**labels, "verdict": choice}) for choice in choices)


def _run_times(result: Result) -> dict[str, float]:
    """By run, and under "" for the result as a whole. A raw log may tell no time."""
    times = {name: time_of(run, str(run.get("run_id", ""))) for name, run in runs_of(result).items()}
    times[""] = time_of(result.context, result.run_id, result.finished)
    return {name: time for name, time in times.items() if time}


def _of_runs(result: Result) -> Iterator[_Sample]:
    yield from _one_of("verdict", _VERDICTS, result.verdict)
    for name, run in runs_of(result).items():
        yield from _one_of("verdict", _VERDICTS, run.get("verdict"), run=name)
    for name, time in _run_times(result).items():
        yield _Sample("last_check_timestamp_seconds", time, {"run": name})


def _of_tables(result: Result) -> Iterator[_Sample]:
    for series in series_of(result.tables):
        if series.metric != "busbw" or not (speeds := series.at_largest_size()):
            continue
        table = next(each for each in series.tables if each.complete)
        labels: dict[str, object] = table.model_dump(include={"run", "benchmark", "variant", "datatype", "mask"})
        labels |= {"operation": table.operation, "nodes": table.hosts or "", "ranks": table.ranks or ""}
        labels["size_bytes"] = largest_row(table).size_bytes
        yield _Sample("bus_bandwidth_bytes_per_second", median(speeds) * _GIGA, labels)


def _of_nodes(result: Result) -> Iterator[_Sample]:
    for name, host in hosts_of(result).items():
        yield _Sample("node_info", 1, {"node": name, **host.model_dump(include={"pool", "rack", "physical_host"})})
    times = _node_times(result)
    for node in result.nodes:
        verdict = _verdict_of(node)
        yield from _one_of("node_verdict", (*_VERDICTS, _UNTESTED), verdict, node=node.name)
        if node.action != "none":
            yield _Sample("node_action", 1, {"node": node.name, "action": node.action})
        if verdict in ("pass", "fail") and (time := times[node.name]):
            yield _Sample("node_last_check_timestamp_seconds", time, {"node": node.name})
        if node.busbw is not None:
            yield _Sample("node_bus_bandwidth_bytes_per_second", node.busbw * _GIGA, {"node": node.name})


def _verdict_of(node: Node) -> str:
    """A node that was skipped has an earlier check's pass. One that got no pod can still fail, for an Xid."""
    if node.verdict == "fail" or node.fault or node.faults:
        return "fail"
    return node.verdict if node.state == "tested" else _UNTESTED


def _node_times(result: Result) -> dict[str, float | None]:
    """Of the oldest run that tested each node, so that one run's repeat does not make the others look fresh."""
    times, runs = _run_times(result), defaultdict(set)
    for test in result.gpu_tests:
        runs[test.node].add(test.run)
    for pair in result.pairs:
        for name in pair.nodes:
            runs[name].add(pair.run)
    oldest = min(times.values(), default=None)
    return {
        node.name: min((times[run] for run in runs[node.name] if run and run in times), default=oldest)
        for node in result.nodes
    }


def _of_gpus(result: Result) -> Iterator[_Sample]:
    for host in result.hosts:
        for gpu in host.gpus:
            what = {"model": gpu.name, "serial": gpu.serial, "driver": gpu.driver}
            yield _Sample("gpu_info", 1, {"node": host.name, "gpu": gpu.index, **what})
    for test in result.gpu_tests:
        where = {"run": test.run, "node": test.node, "gpu": test.index}
        yield from _one_of("gpu_verdict", _VERDICTS, test.verdict, **where)
        for figure in test.figures:
            labels = {**where, "check": figure.check}
            if figure.unit in _GPU_METRICS:
                name, factor = _GPU_METRICS[figure.unit]
                yield _Sample(name, figure.value * factor, labels)
            if figure.bar:
                yield _Sample("gpu_bar_ratio", figure.value / figure.bar, labels)
