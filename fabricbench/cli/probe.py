"""`fabricbench probe`: the GPU probe by hand, here or on another machine."""

import argparse
import os
from pathlib import Path
from typing import NoReturn

from fabricbench.errors import BadInputError
from fabricbench.results.files import write_whole
from fabricbench.runner.probe_program import bootstrap, zipapp


def run_probe(arguments: argparse.Namespace) -> NoReturn:
    """This process becomes the probe, under the Python that has PyTorch."""
    chosen = {name: getattr(arguments, name) for name in ("node", "seconds", "dcgm", "passes")}
    options = [f"--{name}={value}" for name, value in chosen.items() if value is not None]
    try:
        os.execvp(arguments.python, [arguments.python, "-c", bootstrap(), *options])
    except (OSError, ValueError):
        raise BadInputError(f"--python {arguments.python}: cannot be run. Name a Python that has PyTorch.") from None


def save_probe(file: str) -> None:
    if not file or Path(file).is_dir():
        raise BadInputError("--save needs a file's name, such as probe.pyz.")
    write_whole(Path(file), zipapp())
    print(f"Wrote {file}. On a machine with GPUs and PyTorch, run it with python3, and give its output to `report`.")
