"""The archive for a support case: a folder for each rejected node, with what is known of it and its logs."""

import io
import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fabricbench.masking import Mask
from fabricbench.report.dossier import Dossier, runs_in
from fabricbench.report.evidence import Evidence
from fabricbench.report.fleet import figures_by_like
from fabricbench.report.grids import CPU_NOTICE
from fabricbench.report.nodes import headline, rejections
from fabricbench.report.text import as_text
from fabricbench.results.files import MEASUREMENTS_FILE, RESULT_FILE, file_of
from fabricbench.results.model import Result
from fabricbench.schema.fields import digest
from fabricbench.units import count, named

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._+-]{0,199}")
# Shorter values, such as INFO or eth0, are words that any log has.
_SHORTEST_HIDDEN = 8


class Bundle(NamedTuple):
    data: bytes
    # What it holds and what it lacks, a sentence each.
    notes: list[str]


def bundle_of(result: Result, sources: list[str]) -> Bundle:
    """`sources` are the files and folders that the result was read from."""
    rejected, fleet, mask = rejections(result), figures_by_like(result), _mask_for(result)
    evidence = Evidence([each.node.name for each in rejected])
    if rejected:
        _gather(evidence, result, sources)
    files: dict[str, str] = {}
    index = []
    for rejection in rejected:
        name, dossier = rejection.node.name, Dossier(result, rejection, fleet)
        logs = {"/".join(["logs", *map(_file_name, parts)]): lines for parts, lines in evidence.logs[name].items()}
        own = {
            "summary.txt": mask.text(dossier.text(list(logs))),
            "node.json": json.dumps(mask.within(dossier.facts()), indent=1) + "\n",
            **{path: mask.text("\n".join(lines) + "\n") for path, lines in logs.items()},
        }
        folder = f"nodes/{_file_name(name)}"
        files |= {f"{folder}/{path}": text for path, text in own.items()}
        index.append(f"{folder}/summary.txt: {name}, host {rejection.physical_host}, action {rejection.action}")
    notes = list(_notes(evidence))
    about = [headline(result), f"Verdict: {result.verdict}.", CPU_NOTICE if result.cpu_figures else ""]
    return Bundle(_zipped({"README.txt": as_text([list(filter(None, about)), index, notes]), **files}), notes)


def _gather(evidence: Evidence, result: Result, sources: list[str]) -> None:
    folders = {}
    for number, source in enumerate(sources, 1):
        if (file := file_of(source)).name in (RESULT_FILE, MEASUREMENTS_FILE):
            folder = Path(os.path.realpath(file.parent))
            folders[folder] = folder.name
        elif source != "-" and file.is_file() and not result.run_id:
            evidence.take_log(file, (f"{number}-{file.name.removesuffix('.gz')}",))
    # The runs of a stack are saved beside its merged result, each in a folder named by its id.
    parents, given = {folder.parent for folder in folders}, set(folders.values())
    for run in runs_in(result).values():
        run_id = str(run["run_id"])
        if run_id in given or run_id == result.run_id or not _PLAIN_NAME.fullmatch(run_id):
            continue
        found = [each for parent in parents if (each := parent / run_id).is_dir() and not each.is_symlink()]
        folders |= dict.fromkeys(found, run_id)
        if not found:
            evidence.omissions.append(f"The folder of run {run_id} is not beside the result, or is a link.")
    for folder, label in folders.items():
        evidence.take_folder(folder, label)


def _notes(evidence: Evidence) -> Iterator[str]:
    if not evidence.logs:
        yield "No node is rejected, so the bundle holds only the verdict."
        return
    yield f"The bundle holds {count(len(evidence.logs), 'rejected node')}."
    if bare := [name for name, logs in evidence.logs.items() if not logs]:
        advice = "To add them, name the run's whole folder, or the file that holds the probe's output."
        yield f"It has no logs of {named(bare)}, only what the result says. {advice}"
    yield from evidence.omissions


def _mask_for(result: Result) -> Mask:
    """Secret settings were masked when the logs were saved. This hides the plain ones too, in case one is a token."""
    values = {value for run in runs_in(result).values() for value in _private_values(run.get("settings"))}
    # A value that is part of a node's identity cannot be hidden.
    identities = " ".join([*(node.name for node in result.nodes), *(host.model_dump_json() for host in result.hosts)])
    return Mask(value for value in values if len(value) >= _SHORTEST_HIDDEN and value not in identities)


def _private_values(settings: Any) -> Iterator[str]:
    if not isinstance(settings, dict):
        return
    env, setup, variants = settings.get("env"), settings.get("setup"), settings.get("variants")
    # A number is no token, and may be a size in a table.
    yield from (text for text in map(str, env.values() if isinstance(env, dict) else ()) if not text.isdecimal())
    yield from map(str, setup if isinstance(setup, list) else ())
    for variant in variants if isinstance(variants, list) else ():
        yield from _private_values(variant)


def _file_name(text: str) -> str:
    """One part of a path, which stays apart from every other text's."""
    if _PLAIN_NAME.fullmatch(text):
        return text
    return f"{re.sub(r'[^A-Za-z0-9]', '_', text)[:60]}-{digest(text)}"


def _zipped(files: dict[str, str]) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text.encode(errors="replace"))
    return output.getvalue()
