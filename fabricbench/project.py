"""Finds the Pulumi program and a stack's file: in the user's project, the checkout or the wheel."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabricbench.errors import BadInputError, suggest
from fabricbench.settings import PLACEHOLDER_PROJECT, Settings, read_stack_file, validate

_PACKAGE = Path(__file__).resolve().parent
_PROGRAM = ("__main__.py", "components", "stacks")


def is_program(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("Pulumi.yaml", *_PROGRAM))


def shipped_program() -> Path:
    return _PACKAGE.parent if is_program(_PACKAGE.parent) else _PACKAGE / "program"


@dataclass(frozen=True)
class Stack:
    name: str
    file: Path
    program: Path

    def offline_config(self) -> tuple[dict[str, Any], bool]:
        """With a placeholder where there is no project, and whether the runs hold secrets."""
        config, secret = read_stack_file(self.file)
        return {**config, "gcp:project": config.get("gcp:project") or PLACEHOLDER_PROJECT}, secret

    def offline_settings(self) -> Settings:
        config, secret = self.offline_config()
        return validate(config, self.name, runs_hold_secrets=secret)


def find_stack(name_or_path: str) -> Stack:
    here = Path.cwd()
    program = next(filter(is_program, (here, *here.parents)), shipped_program())
    file = Path(name_or_path)
    if not (file.is_file() or file.suffix in (".yaml", ".yml") or "/" in name_or_path):
        known = {_name_of(path): path for folder in (program, here) for path in sorted(folder.glob("Pulumi.*.y*ml"))}
        if name_or_path not in known:
            raise BadInputError(f"There is no stack {name_or_path}. {suggest(name_or_path, known)}")
        file = known[name_or_path]
    folder = file.absolute().parent
    return Stack(_name_of(file), file.absolute(), folder if is_program(folder) else program)


def _name_of(file: Path) -> str:
    return re.sub(r"[^\w.-]", "-", file.stem.removeprefix("Pulumi."), flags=re.ASCII)


def write_project(program: Path, target: Path, *, with_stacks: bool) -> None:
    """A copy of the program that runs on this Python, which is the one that has fabricbench."""
    target.mkdir(parents=True, exist_ok=True)
    for name in _PROGRAM:
        if (program / name).is_dir():
            shutil.copytree(program / name, target / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(program / name, target / name)
    for file in program.glob("Pulumi.*.yaml") if with_stacks else ():
        shutil.copyfile(file, target / file.name)
    heading = (program / "Pulumi.yaml").read_text().partition("runtime:")[0]
    quoted = sys.prefix.replace("'", "''")
    in_venv = f"runtime:\n  name: python\n  options:\n    virtualenv: '{quoted}'\n"
    (target / "Pulumi.yaml").write_text(heading + (in_venv if sys.prefix != sys.base_prefix else "runtime: python\n"))


def init_project(target: Path) -> None:
    program = shipped_program()
    names = ("Pulumi.yaml", *_PROGRAM, *(file.name for file in program.glob("Pulumi.*.yaml")))
    if taken := [name for name in names if (target / name).exists()]:
        raise BadInputError(f"{target} already holds {', '.join(taken)}. Nothing was written. Choose another folder.")
    try:
        write_project(program, target, with_stacks=True)
        if not (ignore := target / ".gitignore").exists():
            ignore.write_text("__pycache__/\n/results/\n")
    except OSError as error:
        raise BadInputError(f"Cannot write to {target}: {error.strerror}.") from None
