"""Where `fabricbench report` and `history` write: never over an input, and never two reports to one file."""

import contextlib
import os
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic_core import PydanticSerializationError

from fabricbench.collect.store import RUN_LOG
from fabricbench.errors import BadInputError
from fabricbench.report.grids import printable
from fabricbench.report.sheets import to_csv, to_junit
from fabricbench.report.text import to_markdown, to_terminal
from fabricbench.results.files import MEASUREMENTS_FILE, file_of, staged
from fabricbench.results.model import Result

_STDIN, _STDOUT = 0, 1
# Device and inode, which no link or spelling changes. A file that does not exist yet has only its real path.
_Identity = tuple[int, int] | Path


def refuse_clashes(targets: dict[str, str], inputs: list[str]) -> None:
    """`targets` gives a file, or -, for each form."""
    # This also keeps it from taking the place of a log that goes into it.
    if (bundle := targets.get("bundle")) and not bundle.lower().endswith(".zip"):
        raise BadInputError(f"--bundle {bundle}: a bundle is a zip archive. Name a file that ends in .zip.")
    on_stdout = [form for form, target in targets.items() if target == "-"]
    if len(on_stdout) > 1:
        raise BadInputError(f"--{' and --'.join(on_stdout)} both want standard output. Give all but one a file.")
    if inputs.count("-") > 1:
        raise BadInputError("Standard input can be read only once. Give - once, and name the other files.")
    read = set()
    for file in (file for source in inputs for file in _files_read(source)):
        with contextlib.suppress(OSError):  # Reading it will say what is wrong.
            read.add(_identity(file))
    written: dict[_Identity, str] = {}
    for label, identity in _outputs(targets):
        if identity in read:
            raise BadInputError(f"{label} would overwrite an input. Name another file.")
        for other, other_label in written.items():
            if identity == other or _is_inside(identity, other) or _is_inside(other, identity):
                raise BadInputError(f"{other_label} and {label} would overwrite each other. Give each its own file.")
        written[identity] = label


def write_reports(result: Result, targets: dict[str, str], sources: list[str]) -> None:
    """If one file cannot be written, none is. The terminal's table is printed unless another takes its place."""
    texts = {form: rendered(result, form) for form in targets if form != "bundle"}
    shown = next((texts[form] for form, target in targets.items() if target == "-"), None) or to_terminal(result)
    files = {form: text.encode(errors="replace") for form, text in texts.items() if targets[form] != "-"}
    notes: list[str] = []
    if "bundle" in targets:
        from fabricbench.report.bundle import bundle_of

        files["bundle"], notes = bundle_of(result, sources)
    write_files(files, targets)
    print(shown, end="", flush=True)
    for note in notes:
        print(printable(f"{targets['bundle']}: {note}"), file=sys.stderr)


def write_files(files: dict[str, bytes], targets: dict[str, str]) -> None:
    """All of them, or none. Both are by form."""
    try:
        with contextlib.ExitStack() as stack:
            steps = {}
            for form, data in files.items():
                steps[form] = stack.enter_context(staged(Path(targets[form]), data))
            for form in steps:
                steps[form]()
    except OSError as error:
        raise _unwritable(form, targets[form], error) from None


def rendered(result: Result, form: str) -> str:
    if form == "html":
        from fabricbench.report.html import to_html

        return to_html(result)
    if form == "metrics":
        from fabricbench.report.metrics import to_metrics

        return to_metrics(result)
    return {"json": _to_json, "markdown": to_markdown, "csv": to_csv, "junit": to_junit}[form](result)


def _to_json(result: Result) -> str:
    try:
        return result.to_json()
    except PydanticSerializationError as error:
        raise BadInputError(f"An input holds text that JSON cannot ({error}). Copy it again.") from None


def _files_read(source: str) -> list[Path | int]:
    if source == "-":
        return [_STDIN]
    file = file_of(source)
    return [file, file.with_name(RUN_LOG)] if file.name == MEASUREMENTS_FILE else [file]


def _outputs(targets: dict[str, str]) -> Iterator[tuple[str, _Identity]]:
    if identity := _identity(_STDOUT):
        yield "Standard output", identity
    for form, target in targets.items():
        try:
            if target != "-" and (identity := _identity(Path(target))):
                yield f"--{form} {target}", identity
        except OSError as error:
            raise _unwritable(form, target, error) from None


def _identity(file: Path | int) -> _Identity | None:
    """None for a terminal, a pipe or a device, where one write does not replace another."""
    if isinstance(file, int):
        status = os.fstat(file)
    else:
        try:
            status = file.stat()
        except FileNotFoundError:
            # Writing makes the folders that are missing, so new/../log is log.
            file = Path(os.path.realpath(file))
            if not file.exists():
                return file
            status = file.stat()
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _is_inside(file: _Identity, folder: _Identity) -> bool:
    return isinstance(file, Path) and folder in file.parents


def _unwritable(form: str, target: str, error: OSError) -> BadInputError:
    return BadInputError(f"--{form}: cannot write {target}: {error.strerror}. Name another file.")
