"""`fabricbench probe`: the GPU probe by hand, here or on another machine."""

import argparse
import os
import shlex
from pathlib import Path
from typing import NoReturn

from fabricbench.errors import BadInputError
from fabricbench.results.files import write_whole
from fabricbench.runner.probe.options import add_options
from fabricbench.runner.probe.program import bootstrap, zipapp


def run_probe(arguments: argparse.Namespace) -> NoReturn:
    """This process becomes the probe, under the Python that has PyTorch."""
    try:
        os.execvp(arguments.python, [arguments.python, "-c", bootstrap(), *_options(arguments)])
    except (OSError, ValueError):
        raise BadInputError(f"--python {arguments.python}: cannot be run. Name a Python that has PyTorch.") from None


def save_probe(arguments: argparse.Namespace) -> None:
    file: str = arguments.save
    if file in ("", "-") or file.endswith("/") or Path(file).is_dir():
        raise BadInputError("--save needs a file's name, such as probe.pyz.")
    if options := _options(arguments):
        raise BadInputError(f"--save keeps no options. Give them when you run it: {_run_with(file, options)}")
    try:
        write_whole(Path(file), zipapp())
    except OSError as error:
        raise BadInputError(f"--save: cannot write {file}: {error.strerror}. Name another file.") from None
    print(
        f"Wrote {file}. Copy it to a machine with GPUs and PyTorch, and run there:",
        f"  {_run_with(file, [])} > gpus.log",
        "Then judge that log with: fabricbench report gpus.log",
        sep="\n",
    )


def _options(arguments: argparse.Namespace) -> list[str]:
    """Those of the probe's own that differ from its defaults."""
    add_options(parser := argparse.ArgumentParser())
    chosen = vars(arguments)
    return [f"--{name}={chosen[name]}" for name, usual in vars(parser.parse_args([])).items() if chosen[name] != usual]


def _run_with(file: str, options: list[str]) -> str:
    return shlex.join(["python3", Path(file).name, *options])
