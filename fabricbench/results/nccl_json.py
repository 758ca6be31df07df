"""The JSON that nccl-tests writes with -J. Its `env` holds the whole environment, and is never read."""

from typing import Any

from fabricbench.results.lines import Line
from fabricbench.results.model import Row, Table
from fabricbench.results.parse import Log
from fabricbench.results.signatures import signature_of


def from_nccl_json(document: dict[str, Any]) -> Log:
    devices = document.get("config", {}).get("devices", [])
    # 2.17.3 to 2.17.8 misspell the key.
    average = document.get("average_bus_bandwidth") or document.get("average_bus_bandwidith") or {}
    program = str(next(iter(document.get("args") or [""]))).rpartition("/")[2]
    results = [each for each in document["results"] if each.get("out_of_place") or each.get("in_place")]
    table = Table(
        tool="nccl-tests",
        benchmark=program.partition("_perf")[0],
        complete="bandwidth" in average,
        avg_busbw=average.get("bandwidth"),
        rows=[_row(result) for result in results],
        ranks=len(devices) or None,
        hosts=len({device.get("hostname") for device in devices}) or None,
        device=str(devices[0].get("device_info", "")) if devices else "",
        datatype=str(results[0].get("type", "")) if results else "",
    )
    log = Log(versions={"NCCL": str(document.get("nccl_version", ""))})
    section = log.sections[0]
    section.tables.append(table)
    errors = [f"Test NCCL failure: {error}" for error in document.get("errors") or () if error]
    if out_of_bounds := document.get("out_of_bounds", {}).get("count"):
        errors.append(f"Out of bounds values : {int(out_of_bounds)} FAILED")
    for error in errors:
        if signature := signature_of(error):
            section.matches.setdefault(signature, Line(0, error))
    return log


def _row(result: dict[str, Any]) -> Row:
    in_place = result.get("in_place") or {}
    first = result.get("out_of_place") or in_place
    wrong = [half["nwrong"] for half in (first, in_place) if half.get("nwrong") is not None]
    return Row(
        size_bytes=result["size"],
        time_us=first.get("time", first.get("cpu_time")),
        busbw=first["bus_bw"],
        in_place_busbw=in_place.get("bus_bw"),
        wrong=int(sum(wrong)) if wrong else None,
    )
