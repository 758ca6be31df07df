"""`fabricbench history` on a year of nightly results for 256 nodes, and how often noise is called a decline.

`history.py year [FOLDER]` gives the processor time and memory of the whole process. The year takes 3 GB of temporary
space, or stays in FOLDER for the next time. `history.py noise` runs the simulations.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import numpy as np

from fabricbench.collect.clock import timestamp
from fabricbench.history.decline import Values, loss_in
from fabricbench.results.actions import rejected, with_steps
from fabricbench.results.merge import merge
from fabricbench.results.model import Fault, Figure, Gpu, GpuTest, Host, Node, Pair, Result
from fabricbench.results.places import Gke
from fabricbench.runner.probe.bars import SPEEDS
from fabricbench.units import DAY

NODES, NIGHTS = 256, 365
MOST_SECONDS, MOST_MEMORY_MB = 10, 500
MODEL = "NVIDIA H100 80GB HBM3"
USUAL = {"matmul": 687, "memory": 3010, "to_gpu": 45, "from_gpu": 53, "peer": 370, "training": 254_000}
# What the history must find, by node: a GPU and a link that lose 8% in the year, and a GPU that keeps failing.
FADING_GPU, FADING_LINK, OFFENDER = 5, 9, 7
_FIRST_NIGHT = 1_767_236_400


def host_of(node: int, night: int) -> Host:
    """Each quarter the nodes get new names and VMs, and each month a reboot."""
    quarter = night // 92
    gpus = [
        Gpu(index=gpu, name=MODEL, serial=f"165{node:07}{gpu:03}", uuid=f"GPU-{uuid.UUID(int=node * 8 + gpu)}")
        for gpu in range(8)
    ]
    return Host(
        name=f"gke-fabricbench-watch-mega-5f3a9c1{quarter}-{node:04}",
        pool="mega",
        zone="us-central1-a",
        instance_id=f"83995511445528{quarter}{node:04}",
        rack=f"{node // 16:032x}",
        physical_host=f"{node:032x}",
        boot_id=str(uuid.UUID(int=node * NIGHTS + (night + node) // 30)),
        gpus=gpus,
    )


def run_of(kind: str, night: int, hosts: list[Host]) -> Result:
    finished = timestamp(_FIRST_NIGHT + night * DAY + (600 if kind == "health" else 0))
    run_id = f"{finished.replace('-', '').replace(':', '')}-{kind}-ab12"
    context = {"settings": {"name": kind, "kind": kind}}
    return Result(
        verdict="pass", run_id=run_id, name=kind, stack="watch", finished=finished, hosts=hosts, context=context
    )


def gpu_check(night: int, hosts: list[Host], dice: random.Random) -> Result:
    result = run_of("gpu", night, hosts)
    fleet = {check: usual * dice.gauss(1, 0.002) for check, usual in USUAL.items()}
    for number, host in enumerate(hosts):
        for gpu in range(8):
            figures = [
                Figure(
                    check=check,
                    value=usual * dice.gauss(1, 0.01),
                    unit=SPEEDS[check].unit,
                    bar=0.9 * usual,
                    fleet=usual,
                )
                for check, usual in fleet.items()
            ]
            if (number, gpu) == (FADING_GPU, 3):
                figures[0].value *= 1 - 0.08 * night / NIGHTS
            result.gpu_tests.append(GpuTest(node=host.name, index=gpu, model=MODEL, verdict="pass", figures=figures))
        node = Node(name=host.name, verdict="pass", not_run={"kernel-log": "it cannot be read in this pod"})
        if (number == OFFENDER and night % 28 == 0) or dice.random() < 0.0005:
            fault = Fault(kind="gpu", message="GPU 2 has 1 uncorrected ECC error", action="reboot", gpu=2)
            (node,), result.verdict = with_steps([rejected(host.name, fault)], Gke()), "fail"
        result.nodes.append(node)
    return result


def health_check(night: int, hosts: list[Host], dice: random.Random) -> Result:
    result = run_of("health", night, hosts)
    for number, host in enumerate(hosts):
        busbw = 185 * dice.gauss(1, 0.01) * (1 - 0.08 * night / NIGHTS if number == FADING_LINK else 1)
        partner = hosts[number ^ 1].name
        evidence = [f"round 1 with {partner}: good, {busbw:.4g} GB/s"]
        result.nodes.append(Node(name=host.name, verdict="pass", busbw=busbw, evidence=evidence))
        if number % 2:
            result.pairs.append(Pair(round=1, nodes=(host.name, partner), outcome="good", busbw=busbw))
    return result


def write_nights(folder: Path, nodes: int, nights: int) -> None:
    """As `up` leaves them: each night a GPU check, a health check, and the two merged."""
    dice = random.Random(0)
    for night in range(nights):
        hosts = [host_of(node, night) for node in range(nodes)]
        runs = [gpu_check(night, hosts, dice), health_check(night, hosts, dice)]
        for result in (*runs, merge(runs)):
            (folder / result.run_id).mkdir(parents=True)
            (folder / result.run_id / "result.json").write_text(result.to_json())


def year(folder: Path) -> bool:
    if not folder.exists():
        write_nights(folder, NODES, NIGHTS)
    megabytes = sum(file.stat().st_size for file in folder.rglob("*.json")) / 1e6
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([sys.executable, "-m", "fabricbench", "history", folder, "--json"], stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        output.seek(0)
        history = json.load(output)
    assert (history["results"], len(history["hosts"])) == (2 * NIGHTS, NODES)
    assert (history["hosts"][0]["physical_host"], history["hosts"][0]["action"]) == (f"{OFFENDER:032x}", "report")
    assert [each["physical_host"] for each in history["hosts"] if each["declines"]] == [f"{FADING_LINK:032x}"]
    assert [each["serial"] for each in history["gpus"] if each["declines"]] == [f"165{FADING_GPU:07}003"]
    seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
    print(f"{megabytes:,.0f} MB of results: {seconds:.1f} s, in {memory:.0f} MB of memory")
    return seconds < MOST_SECONDS and memory < MOST_MEMORY_MB


def simulated(series: int, days: int, noise: float, loss: float = 0, memory: float = 0, dips: float = 0) -> Values:
    """`loss` is reached on the last day. `memory` is one day's correlation with the next, and `dips` lose 30%."""
    dice = np.random.default_rng(days)
    values = dice.normal(0, noise, (series, days))
    for day in range(1, days):
        values[:, day] = memory * values[:, day - 1] + (1 - memory**2) ** 0.5 * values[:, day]
    return (1 + values - np.linspace(0, loss, days)) * np.where(dice.random((series, days)) < dips, 0.7, 1)


def called_declines(values: Values) -> int:
    return sum(loss_in(each) is not None for each in values)


def noise(series: int = 20_000) -> None:
    cases: dict[str, dict[str, float]] = {
        "1% noise": {"noise": 0.01},
        "5% noise": {"noise": 0.05},
        "1% noise, and a dip in one night of 20": {"noise": 0.01, "dips": 0.05},
        "2% noise that lingers": {"noise": 0.02, "memory": 0.7},
        "1% noise, and a loss of 8%": {"noise": 0.01, "loss": 0.08},
    }
    for name, case in cases.items():
        found = {days: called_declines(simulated(series, days, **case)) for days in (8, 14, 30, 90, 365)}
        print(f"{name}, of {series:,} series:", ", ".join(f"{number} in {days} days" for days, number in found.items()))


if __name__ == "__main__":
    if sys.argv[1:] == ["noise"]:
        noise()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(0 if year(Path(sys.argv[2] if sys.argv[2:] else f"{scratch}/results")) else 1)
