"""Lines that name the cause of a failure, and what to do about each. The table is the files in `known_lines/`."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from fabricbench.results.actions import advice_on_a_line
from fabricbench.results.model import Action, Finding, Severity
from fabricbench.results.xid_lines import xid_family

# A line takes the first entry that it matches, so the particular comes before the general.
_FAMILIES = ("cloud", "host", "xids", "cuda", "google", "rdma", "nccl", "mpi", "schedulers", "general")
# Matching costs no more on a longer line.
_MAX_SEARCHED = 2000

# How much a line says of why a run failed. docs/causes.md explains each.
Role = Literal["cause", "symptom", "crash", "detail", "aftermath", "exit", "unknown"]


class Signature(NamedTuple):
    code: str
    pattern: str
    cause: str
    next_step: str
    severity: Severity = "fail"
    # It says that something failed, and not why.
    general: bool = False
    # A process or the job ended here: a crash, an abort, a kill or a time limit. A table with no footer is then not
    # whole. Lines that a run can outlive, such as a refused connection, do not stop it.
    stops: bool = False
    role: Role = "cause"
    # It counts even where every table is whole.
    lasts: bool = False
    # It keeps a benchmark from starting, so it is not why one that did start failed.
    startup: bool = False
    # It counts below the last whole table too, where it may be all that the next run left.
    trailing: bool = False
    # Only a program that uses the GPUs or the fabric says it.
    fabric: bool = False
    # What a GPU's fault calls for on its node. The next step begins with it.
    action: Action = "none"

    def finding(self, line: int | None, evidence: str) -> Finding:
        return Finding(
            code=self.code,
            message=self.cause,
            next_step=self.next_step,
            severity=self.severity,
            line=line,
            evidence=evidence.strip()[:400],
        )


class Entry(NamedTuple):
    family: str
    source: str
    signature: Signature
    patterns: tuple[str, ...]
    examples: tuple[str, ...]


def _family(name: str) -> dict[str, Any]:
    if name == "xids":
        return xid_family()
    return tomllib.loads(files(__package__).joinpath("known_lines", f"{name}.toml").read_text("utf-8"))


def _entries() -> Iterator[Entry]:
    wording: dict[str, dict[str, str]] = {}
    for family in map(_family, _FAMILIES):
        for entry in family["entry"]:
            patterns, examples = tuple(entry.pop("patterns")), tuple(entry.pop("examples"))
            source = entry.pop("source", family["source"])
            if "action" in entry:
                entry["next_step"] = advice_on_a_line(entry["action"], entry.get("next_step", ""))
            defaults = {"lasts": entry.get("stops", False), "fabric": family.get("fabric", False)}
            defaults |= wording.get(entry["code"], {})
            general = entry.get("role", "cause") not in ("cause", "symptom")
            signature = Signature(pattern="|".join(patterns), general=general, **(defaults | entry))
            wording.setdefault(signature.code, {"cause": signature.cause, "next_step": signature.next_step})
            yield Entry(family["title"], source, signature, patterns, examples)


ENTRIES = tuple(_entries())
SIGNATURES = tuple(entry.signature for entry in ENTRIES)
# Under `set -x` a shell prints each command. Its words are no message, whatever they say.
TRACE = re.compile(r"^\+{1,9} ")
TRACED_LAUNCH = re.compile(TRACE.pattern + r"(?:\S{0,200}/)?(?:mpirun|mpiexec|srun) .{0,1000}(?:_perf|osu_)")
# Too common to report. They only cast doubt on a table that has no footer and stops early.
_WORDS_OF_TROUBLE = (
    r"\b(?i:error|fatal|failed|failure|abort(?:ed|ing)?|exception|killed|terminat(?:ed|ing|ion)|interrupt(?:ed)?"
    r"|cancell?ed|evicted|cannot|could not|unable to|timed out|out of memory|(?:exceeded|reached) .{0,40}limit"
    r"|signal:? (?:\d{1,2}|(?:SIG)?(?:TERM|KILL|INT))|exit(?:ed with)? (?:code|status):? [1-9]\d{0,2})\b|\^C"
)
# Any line that matters matches one of these. They are valid in RE2 too: no lookaround, no backreference.
PATTERNS = (
    TRACED_LAUNCH.pattern,
    TRACE.pattern,
    *(pattern for entry in ENTRIES for pattern in entry.patterns),
    _WORDS_OF_TROUBLE,
)


@cache
def _compiled() -> list[tuple[re.Pattern[str], Signature]]:
    return [(re.compile(pattern), entry.signature) for entry in ENTRIES for pattern in entry.patterns]


def signature_of(text: str) -> Signature | None:
    if TRACE.match(text):
        return None
    text = text[:_MAX_SEARCHED]
    found = [signature for pattern, signature in _compiled() if pattern.search(text)]
    if not found:
        return None
    # "Test CUDA failure 'out of memory'" has its cause from one entry, and stops the run by another.
    stopping = [each for each in found if each.stops]
    return found[0]._replace(stops=bool(stopping), lasts=any(each.lasts for each in (found[0], *stopping)))
