"""The table of Xids as known lines, in the form that the files in `known_lines/` have."""

from typing import Any

from fabricbench.results.xids import FALLEN_OFF_THE_BUS, UNLISTED, XIDS, Xid

TITLE = "Xids"
_XID = r"Xid \([\w:. -]{1,30}\): "


def xid_family() -> dict[str, Any]:
    entries = [_entry(row, _pattern(row), f"{row.numbers[0]}, pid=1504, {row.saying}") for row in XIDS]
    entries.append(_entry(UNLISTED, r"Xid \((?:PCI|\d{4}:)", "999, pid=1504"))
    # The driver also says this with no number.
    entries[XIDS.index(FALLEN_OFF_THE_BUS)]["patterns"].append("fallen off the bus")
    return {"title": TITLE, "fabric": True, "source": "fabricbench/results/xids.py", "entry": entries}


def code_of(row: Xid) -> str:
    if row.action != "none":
        return "gpu-fault"
    return "gpu-kernel-fault" if row.ends_program else "gpu-notice"


def _pattern(row: Xid) -> str:
    numbers = "|".join(map(str, row.numbers))
    return rf"{_XID}(?:{numbers})\b" + (f".{{0,120}}{row.saying}" if row.saying else "")


def _entry(row: Xid, pattern: str, example: str) -> dict[str, Any]:
    blames_node = row.action != "none"
    return {
        "code": code_of(row),
        "cause": f"A GPU logged a fault: {row.meaning}."
        if blames_node
        else f"The driver logged an Xid that is no evidence against the node: {row.meaning}.",
        "action": row.action,
        "next_step": row.advice,
        "severity": "fail" if blames_node or row.ends_program else "warning",
        # Beside a whole table, a program's own error was another program's.
        "lasts": blames_node,
        "patterns": [pattern],
        "examples": [f"NVRM: Xid (PCI:0000:84:00): {example}"],
    }
