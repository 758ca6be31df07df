"""Finds the Pulumi program and a stack's file: in the user's project, the checkout or the wheel."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fabricbench.errors import BadInputError, suggest
from fabricbench.masking import MASK
from fabricbench.settings import PLACEHOLDER_PROJECT, Settings, read_stack_file, validate
from fabricbench.settings.secrets import is_section, is_setting, key_of, with_stand_ins
from fabricbench.settings.stack_rules import unread_warning
from fabricbench.trees import KeyPath, leaves

_PACKAGE = Path(__file__).resolve().parent
PROGRAM = ("__main__.py", "components", "stacks")
_QUALIFIED = re.compile(r"((?:\w[\w.-]*/){1,2})[\w.-]+")


def is_program(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("Pulumi.yaml", *PROGRAM))


def shipped_program() -> Path:
    return _PACKAGE.parent if is_program(_PACKAGE.parent) else _PACKAGE / "program"


@dataclass(frozen=True)
class Stack:
    name: str
    file: Path
    program: Path
    # What came before the name in ORG/STACK or ORG/PROJECT/STACK, with its slash.
    qualifier: str = ""

    @property
    def full_name(self) -> str:
        return self.qualifier + self.name

    @property
    def project(self) -> str:
        """The name in Pulumi.yaml."""
        from ruamel.yaml import YAML

        return str(YAML(typ="safe").load(self.program / "Pulumi.yaml")["name"])

    def offline_config(self) -> tuple[dict[str, Any], bool]:
        """With stand-ins for secrets and for a missing project, and whether the runs hold secrets."""
        config, secret = read_stack_file(self.file)
        return with_stand_ins({**config, "gcp:project": config.get("gcp:project") or PLACEHOLDER_PROJECT}), secret

    def secret_paths(self) -> list[KeyPath]:
        return [path for path, value in leaves(read_stack_file(self.file)[0]) if value == MASK]

    def offline_settings(self) -> Settings:
        config, secret = self.offline_config()
        values, paths = dict(leaves(config)), self.secret_paths()
        if whole := [key_of(path) for path in paths if is_section(path)]:
            raise BadInputError(
                f"Only pulumi can decrypt {whole[0]}, which is one secret as a whole. To plan or rehearse the stack, "
                "set that in clear, and only the secret text inside it with --secret --path."
            )
        secrets = {path: values.get(path) or MASK for path in paths}
        unread = tuple(key_of(path) for path in paths if not values.get(path) and is_setting(path))
        try:
            settings = validate(config, self.name, runs_hold_secrets=secret, secrets=secrets, program=self.program)
        except BadInputError as error:
            raise BadInputError(f"{error}\n{unread_warning(unread)}" if unread else str(error)) from None
        return settings.model_copy(update={"secrets": settings.secrets.model_copy(update={"unread": unread})})


def find_stack(name_or_path: str) -> Stack:
    here = Path.cwd()
    program = next(filter(is_program, (here, *here.parents)), shipped_program())
    file, qualifier = Path(name_or_path), ""
    if not (os.path.isfile(file) or file.suffix in (".yaml", ".yml")):  # noqa: PTH113, which raises on a long name
        if qualified := _QUALIFIED.fullmatch(name_or_path):
            qualifier = qualified[1]
        name = name_or_path.removeprefix(qualifier)
        known = {_name_of(path): path for folder in (program, here) for path in sorted(folder.glob("Pulumi.*.y*ml"))}
        if name in known:
            file = known[name]
        elif "/" not in name:
            raise BadInputError(f"There is no stack {name}. {suggest(name, known)}")
    folder = file.absolute().parent
    return Stack(_name_of(file), file.absolute(), folder if is_program(folder) else program, qualifier)


def _name_of(file: Path) -> str:
    return re.sub(r"[^\w.-]", "-", file.stem.removeprefix("Pulumi."), flags=re.ASCII)
