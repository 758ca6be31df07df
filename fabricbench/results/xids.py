"""The one table of Xids, the numbers by which NVIDIA's driver reports errors in the kernel log.

What to do is from Google's "Troubleshoot GPU VMs" where that lists the Xid, and else from NVIDIA's Xid catalogue.
"""

import re
from typing import NamedTuple

from fabricbench.results.model import Action, Fault


class Xid(NamedTuple):
    numbers: tuple[int, ...]
    meaning: str
    # `none` if it is no evidence against the node.
    action: Action
    # What else to do or know.
    advice: str = ""
    # The row applies only if the line goes on to say this. It is part of a regular expression.
    saying: str = ""
    # The program that ran on the GPU does not outlive it, though the node is sound.
    ends_program: bool = False


_NVLINK_5 = tuple(range(144, 151))
# Of the copy, video and image engines, which NVIDIA answers with a restart of the program.
_ENGINES = (39, 40, 41, 60, 68, 70, 71, 72, 75, 76, 77, *range(82, 87), 88, 89, *range(96, 106), *range(126, 136), 139)
_NOTICES = (37, 38, 44, 66, 67, 93, 106, 107, 121, 141, 152, 153, 157, 160, 161)
_DEBUG = "Debug the program, or try another NCCL or plugin release."
_OTHERS = "Look for other Xids in the node's kernel log."
_REPAIRED = "Google repairs such a host by itself, so there you may wait, or start emergency maintenance."

FALLEN_OFF_THE_BUS = Xid((79,), "the GPU fell off the bus", "report", _REPAIRED)
# A line takes the first row that applies.
XIDS = (
    Xid((13, 31, 137), "the program made an illegal memory access", "none", _DEBUG, ends_program=True),
    Xid((8, 11, 25, 32, 69, 80), "the program's commands were bad, or hung", "none", _DEBUG, ends_program=True),
    Xid(_ENGINES, "an error in a copy or media engine", "none", "Run the program again.", ends_program=True),
    Xid((94,), "a contained memory error", "none", f"Run the program again. {_OTHERS}", ends_program=True),
    Xid((92,), "many memory errors were corrected", "none", _OTHERS),
    Xid((43, 45), "the driver cleaned up after a program or another error", "none", _OTHERS),
    Xid(_NOTICES, "a notice that NVIDIA says to ignore", "none", _OTHERS),
    Xid((48, 171, 172), "an uncorrectable ECC error", "reboot"),
    Xid((63,), "a row of memory is to be remapped after an ECC error", "reboot"),
    Xid((64,), "a row of memory could not be remapped after an ECC error", "reboot"),
    Xid((95,), "an uncontained memory error", "reboot", _OTHERS),
    Xid((109,), "a context switch timed out, which is no fault of the hardware", "reset", "Consider a newer driver."),
    Xid(
        (119, 120),
        "the GPU's system processor failed",
        "reboot",
        "Check that the driver is recent, and recreate the VM before you blame the host.",
    ),
    Xid((74,), "an NVLink error", "reset"),
    Xid((149,), "a known fault of the B200's firmware", "reset", saying="0x02a"),
    Xid(_NVLINK_5, "an NVLink error that was not fatal", "none", _OTHERS, saying="Nonfatal"),
    Xid(_NVLINK_5, "a fatal NVLink error", "reset"),
    Xid((46, 62, 110, 136, 143, 155, 156, 158), "an error that NVIDIA answers with a reset", "reset"),
    Xid((154,), "the GPU needs no more recovery", "none", _OTHERS, saying="to 0x0"),
    Xid((154,), "the driver asks for a reboot", "reboot", saying="to 0x2"),
    Xid((154,), "the driver asks for a reset", "reset"),
    FALLEN_OFF_THE_BUS,
    Xid((140,), "an ECC error that the GPU could not recover from", "report", _REPAIRED),
    Xid((54,), "the GPU's auxiliary power is not connected", "report"),
)
UNLISTED = Xid((), "an error of the GPU or its driver", "reboot", "Look it up in NVIDIA's Xid catalogue.")


def row_of(xid: int, line: str = "") -> Xid:
    return next((row for row in XIDS if xid in row.numbers and re.search(row.saying, line)), UNLISTED)


def fault_of_xid(xid: int, line: str = "", gpu: int | None = None) -> Fault | None:
    """None where the Xid is no evidence against a node. `line` is the kernel log's, if it was seen."""
    row = row_of(xid, line)
    if row.action == "none":
        return None
    subject = "a GPU" if gpu is None else f"GPU {gpu}"
    message = f"{subject} logged Xid {xid}: {row.meaning}"
    return Fault(kind="gpu", message=message, action=row.action, gpu=gpu, xid=xid, next_step=row.advice)
