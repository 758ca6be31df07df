"""Reads the node's GPUs with nvidia-smi."""

from __future__ import annotations

import shutil
import subprocess
from typing import Mapping

# Newer drivers call the throttle fields clocks_event_reasons, and still answer to these names.
FIELDS = (
    "index",
    "name",
    "serial",
    "uuid",
    "driver_version",
    "ecc.errors.uncorrected.volatile.total",
    "clocks_throttle_reasons.active",
)
_LIMIT_SECONDS = 60


def read_gpus(env: Mapping[str, str]) -> dict[str, str]:
    """nvidia-smi's own text, under `csv` or `error`. The collector interprets it."""
    program = shutil.which("nvidia-smi", path=f"{env.get('PATH', '')}:/usr/local/nvidia/bin")
    if not program:
        return {}
    argv = [program, f"--query-gpu={','.join(FIELDS)}", "--format=csv,noheader"]
    try:
        done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=_LIMIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        return {"error": str(error)}
    if done.returncode:
        return {"error": (done.stdout + done.stderr).strip() or f"exit code {done.returncode}"}
    return {"csv": done.stdout}
