"""The probe's options, which `fabricbench probe` has too."""

from __future__ import annotations

import argparse
import os

DEFAULT_SECONDS = 20
MAX_SECONDS = 3600


def _seconds(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= MAX_SECONDS):
        raise argparse.ArgumentTypeError(f"give a whole number from 1 to {MAX_SECONDS}")
    return int(text)


def _name(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("give this machine a name")
    return text


def add_options(parser: argparse.ArgumentParser) -> None:
    own_name = os.environ.get("NODE_NAME") or os.environ.get("SLURMD_NODENAME") or os.uname().nodename
    parser.add_argument("--node", type=_name, default=own_name, help="this machine's name in the output")
    parser.add_argument("--seconds", type=_seconds, default=DEFAULT_SECONDS, help="length of the matrix multiply")
    parser.add_argument("--dcgm", type=int, choices=(1, 2, 3, 4), help="also run dcgmi diag at this level")
    parser.add_argument("--passes", type=int, choices=(1, 2), help="without it, a second follows only an outlier")
