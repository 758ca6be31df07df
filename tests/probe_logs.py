"""Logs of the GPU probe for whole fleets, made from the figures and the state of one real H100."""

import json
import random

from conftest import FIXTURES

from fabricbench.results.probes.passes import passes_in
from fabricbench.runner.transcript import MARKER

H100 = "NVIDIA H100 80GB HBM3"
(REAL,) = passes_in((FIXTURES / "probe" / "healthy.log").read_bytes())[:1]
# One GPU has no peer, so that figure is a published one.
HEALTHY = {"peer": 370.0} | {outcome.check: outcome.value for outcome in REAL.outcomes if outcome.value}
CHECKS = ("matmul", "memory", "to_gpu", "from_gpu", "peer", "training")


def probe_log(node, gpus=8, *, slow=None, outcomes=None, state=None, model=H100, noise=0.01, seed=0, time=1.8e9):
    """One pass of one node.

    `slow` maps (GPU, check) to a share of the healthy speed, `outcomes` maps it to fields that replace the
    outcome's, and `state` maps (GPU, tool) to a pair of texts, of which the second replaces the first in its row.
    """
    dice = random.Random(f"{node}-{seed}")
    events = [*_readings(node, gpus, "before", state or {}, model), ("software", REAL.versions)]
    events += [("device", {"gpu": gpu, "model": model, "uuid": f"{node}-{gpu}"}) for gpu in range(gpus)]
    events += _readings(node, gpus, "load", state or {}, model)
    for check in CHECKS:
        for gpu in range(gpus):
            value = HEALTHY[check] * dice.gauss(1, noise) * (slow or {}).get((gpu, check), 1)
            fields = {"value": value, "digest": "same" if check in ("matmul", "training") else ""}
            if check == "peer":
                fields = {"value": value, "peer": (gpu + 1) % gpus} if gpus > 1 else {"skipped": "it needs two GPUs"}
            changed = (outcomes or {}).get((gpu, check), {})
            fields = changed if "error" in changed or "skipped" in changed else fields | changed
            events.append(("outcome", {"gpu": gpu, "check": check, **fields}))
    events += _readings(node, gpus, "after", state or {}, model)
    return _lines(node, events, time)


def no_load_log(node, code="no-pytorch", message="No module named 'torch'", gpus=8):
    events = [*_readings(node, gpus, "before", {}, H100), ("no-load", {"code": code, "message": message})]
    return _lines(node, [*events, *_readings(node, gpus, "after", {}, H100)], 1.8e9)


def _lines(node, events, time):
    events = [("probe", {}), *events, ("probed", {"events": len(events), "time": time + 40})]
    lines = (json.dumps({"event": name, "time": time, "node": node, **fields}) for name, fields in events)
    return "".join(f"{MARKER}{line}\n" for line in lines).encode()


def _readings(node, gpus, moment, state, model):
    for reading in (each for each in REAL.readings if each.moment == moment):
        header, _, row = reading.text.partition("\n")
        rows = [_row(row, node, gpu, model).replace(*state.get((gpu, reading.tool), ("", ""))) for gpu in range(gpus)]
        text = f"{header}\n{''.join(rows)}" if row else header
        yield "reading", {"moment": moment, "tool": reading.tool, "error": reading.error, "text": text}


def _row(row, node, gpu, model):
    serial = random.Random(f"{node}-{gpu}").randrange(10**12, 2 * 10**12)
    row = row.replace(", 0000000000000,", f", {serial},").replace(REAL.devices[0].uuid, f"{node}-{gpu}")
    row = row.replace(":00:06.0", f":{gpu + 4:02X}:00.0").replace(H100, model)
    return f"{gpu}{row[1:]}" if row.startswith("0, ") else row
