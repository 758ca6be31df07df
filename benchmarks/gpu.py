"""Puts the probe to the test on a real GPU, and keeps each log for `fabricbench report`. It needs only PyTorch.

python3 -m benchmarks.gpu FOLDER TRIAL...
"""

import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from fabricbench.runner.probe.options import DEFAULT_SECONDS
from fabricbench.runner.probe.program import bootstrap
from fabricbench.runner.transcript import MARKER

# What anyone would write, timed by the wall clock over its second half. With "forever" it is the second process.
_BARE_LOOP = """
import sys, time, torch
a, b = torch.randn(2, 8192, 8192, dtype=torch.bfloat16, device="cuda")
def tflops(seconds):
    began, products = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        for _ in range(100):
            a @ b
        torch.cuda.synchronize()
        products += 100
    return 2 * 8192**3 * products / (time.monotonic() - began) / 1e12
tflops(float(sys.argv[1]) / 2)
print(round(tflops(float(sys.argv[1]) / 2), 1), flush=True)
while "forever" in sys.argv:
    tflops(1)
"""


def probe(log: Path, *options: str, **env: str) -> None:
    began = time.monotonic()
    command = [sys.executable, "-c", bootstrap(), "--node=gpu-machine", *options]
    output = subprocess.run(command, env=os.environ | env, stdout=subprocess.PIPE, check=True).stdout
    with log.open("ab") as file:
        file.write(output)
    events = [json.loads(line.partition(MARKER)[2]) for line in output.decode().splitlines() if MARKER in line]
    loaded = next(event["time"] for event in events if event["event"] in ("device", "no-load"))
    print(f"{log.stem}: {time.monotonic() - began:.1f} s, {events[-1]['time'] - loaded:.1f} s of them after start-up")
    print("   ", *(_brief(event) for event in events if event["event"] == "outcome"), flush=True)


def _brief(outcome: dict[str, object]) -> str:
    value, wrong = outcome.get("value"), f" ({outcome['wrong']} wrong)" if outcome.get("wrong") else ""
    return f"{outcome['check']}={round(value, 1) if isinstance(value, float) else outcome.get('error', '-')}{wrong}"


@contextlib.contextmanager
def second_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", _BARE_LOOP, "1", "forever"], stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout and other.stdout.readline()
            yield
        finally:
            other.kill()


def run_trial(trial: str, log: Path) -> None:
    if trial == "healthy":
        probe(log)
    elif trial == "bare":
        print("bare loop, TFLOPS: ", end="", flush=True)
        subprocess.run([sys.executable, "-c", _BARE_LOOP, str(DEFAULT_SECONDS)], check=True)
    elif trial == "shared":
        with second_process():
            probe(log)
    elif trial in ("flipped-bit", "two-ranks", "crash"):
        probe(log, "--seconds=4", "--passes=1", FABRICBENCH_PROBE_DEVICES="benchmarks.gpu_faults", FAULT=trial)
    else:
        sys.exit(f"{trial} is no trial. Use healthy, bare, shared, flipped-bit, two-ranks or crash.")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        run_trial(name, Path(sys.argv[1], f"{name}.log"))
