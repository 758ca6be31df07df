"""Picks, of the known lines in a run's log, the one that tells why it failed."""

from collections.abc import Iterator, Sequence

from fabricbench.results.actions import gravest
from fabricbench.results.lines import Line
from fabricbench.results.log import Section
from fabricbench.results.model import Finding, Table
from fabricbench.results.signatures import Role, Signature

# The lowest is reported, and of equals the earliest. So one rank's own fault outranks what its peers saw of it.
_RANK: dict[Role, int] = {"cause": 0, "symptom": 1, "crash": 1, "detail": 2, "aftermath": 3, "exit": 4, "unknown": 4}
# With nccl-tests, MPI only starts the ranks and carries nothing that is measured.
_ONLY_SLOWS_MPI = ("ucx-device",)
# Shown beside the cause, even from a line that also stops the run.
_NEVER_HIDDEN = ("wrong-values", "gpu-fault")


def causes_of(section: Section, ended_well: bool) -> Iterator[Finding]:
    """The line that tells, then any fault that counts by itself. What the run outlived is only a warning."""
    found = {each: each.finding(line.number, line.text) for each, line in section.matches.items()}
    errors = _errors(section, ended_well)
    if telling := _telling(errors, section):
        finding = found.pop(telling)
        yield _quoting_nccl(finding) if telling.severity == "warning" else finding
    for signature, finding in found.items():
        if signature in errors:
            if signature.lasts and (not signature.stops or signature.code in _NEVER_HIDDEN):
                yield finding
        elif telling is None or telling.role != "cause":
            yield outlived(finding)


def counts_beside(section: Section, tables: Sequence[Table]) -> bool:
    """Whether a line of another container's log still counts, though these tables are whole."""
    if _are_nccl(tables):
        return any(each.lasts and each.code not in _ONLY_SLOWS_MPI for each in section.matches)
    return any(each.lasts or each.stops or each.fabric for each in section.matches if each.severity != "warning")


def _errors(section: Section, ended_well: bool) -> list[Signature]:
    """The lines that may be why the run failed, in the order that they came."""
    matches = {each: line for each, line in section.matches.items() if each.severity != "warning"}
    if _are_nccl(section.tables) or (not section.tables and _has_spoken(section)):
        matches = {each: line for each, line in matches.items() if each.code not in _ONLY_SLOWS_MPI}
    if ended_well and not any(each.stops and each.lasts for each in matches):
        return [each for each, line in matches.items() if _counts_though_whole(each, line, section)]
    errors = [each for each, line in matches.items() if each.lasts or not _was_outlived(each, line, section)]
    early = [each for each in errors if not each.lasts and _is_before_the_run(matches[each], section)]
    later = [each for each in errors if each not in early]
    # What the run got past is only the best guess at a failure that gives no reason of its own.
    if later and all(_RANK[each.role] > _RANK["detail"] for each in later):
        return [each for each in errors if each in later or not each.general]
    return later


def _counts_though_whole(signature: Signature, line: Line, section: Section) -> bool:
    if signature.lasts or section.launch:
        return signature.lasts
    if line.number < (section.tables[-1].line or 0):
        return False
    if signature.trailing:
        return True
    if signature.general:
        return False
    if 0 < section.next_launch_at < line.number:
        return True
    # With no footer to prove a table whole, a fault of the fabric under its header may have ended it at any size.
    return signature.fabric and not signature.startup and not _are_nccl(section.tables)


def _was_outlived(signature: Signature, line: Line, section: Section) -> bool:
    if signature.startup and _had_started(section):
        return True
    measured_from = max((table.line or 0 for table in section.tables if table.rows), default=0)
    return _got_past(line, measured_from, section)


def _is_before_the_run(line: Line, section: Section) -> bool:
    """One rank can fail before rank 0 prints its preamble, so the benchmark's own words are never early."""
    return not _is_from_nccl(line) and _got_past(line, section.began_at, section)


def _got_past(line: Line, progress: int, section: Section) -> bool:
    # Where even the end comes first, standard error was kept apart, and the order shows nothing.
    ended_before = any(each.stops and each.lasts and at.number < progress for each, at in section.matches.items())
    return line.number < progress and not ended_before


def _are_nccl(tables: Sequence[Table]) -> bool:
    return bool(tables) and all(table.tool == "nccl-tests" for table in tables)


def _is_from_nccl(line: Line) -> bool:
    return "NCCL WARN" in line.text or ": Test " in line.text


def _has_spoken(section: Section) -> bool:
    return any(map(_is_from_nccl, section.matches.values()))


def _had_started(section: Section) -> bool:
    if section.tables and all(table.complete for table in section.tables):
        # What ended after a whole table may be the next run, which never started.
        return not any(each.stops and each.lasts for each in section.matches)
    return bool(section.tables) or section.headless or _has_spoken(section)


def _telling(errors: list[Signature], section: Section) -> Signature | None:
    if not errors:
        return None
    errors = _without_ranks_that_srun_ended(errors, section)
    errors = [each for each in errors if each.code != "launcher-stopped"] or errors
    # Slurm cancels a step when a rank fails too, and may say so before it reports the rank.
    if any(each.role == "exit" or (each.role == "crash" and each.code != "rank-killed") for each in errors):
        errors = [each for each in errors if each.code != "step-cancelled"]
    else:
        errors = errors[:1] + [each for each in errors[1:] if each.code != "step-cancelled"]
    # Once a run has failed, a warning of NCCL's that has no entry says more than the line that reports the end.
    ended = any(each.stops and each.code == "nccl-error" for each in errors)
    candidates = [
        each
        for each, line in section.matches.items()
        if each in errors
        or (ended and each.severity == "warning" and each.general and not _was_outlived(each, line, section))
    ]
    telling = min(candidates, key=lambda each: _RANK[each.role])
    if telling.action == "none":
        return telling
    # One fault of a GPU brings others, and the gravest decides what to do.
    action = gravest(each.action for each in candidates)
    return next(each for each in candidates if each.action == action)


def _without_ranks_that_srun_ended(errors: list[Signature], section: Section) -> list[Signature]:
    """srun says "Killed" both of a rank that died and of those in a cancelled step. Only the order tells which."""
    kept, has_given_up = [], False
    for each in errors:
        if not (has_given_up and each.role == "unknown" and "srun: error: " in section.matches[each].text):
            kept.append(each)
        has_given_up |= each.code == "launcher-stopped"
    return kept


def _quoting_nccl(warning: Finding) -> Finding:
    said = warning.evidence.partition("NCCL WARN")[2].strip()
    message = f"NCCL stopped after it said: {said}" if said else "NCCL stopped after this warning."
    next_step = "Read the lines before it, or rerun with NCCL_DEBUG=INFO."
    update = {"code": "nccl-error", "severity": "fail", "message": message, "next_step": next_step}
    return warning.model_copy(update=update)


def outlived(finding: Finding) -> Finding:
    if finding.severity == "warning":
        return finding
    message = f"{finding.message} This did not stop the run."
    return finding.model_copy(update={"severity": "warning", "message": message, "next_step": "Read the quoted line."})
