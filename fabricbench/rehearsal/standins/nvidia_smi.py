"""Stands in for nvidia-smi, with devices that say what they are. It refuses the fields that it does not know."""

import os
import sys
from pathlib import Path

NODE = os.environ.get("NODE_NAME") or os.uname().nodename
ECC_FAULT = Path(os.environ["STAND_IN_FAULTS"], "ecc")
INVALID_ARGUMENT = 2
UNITS = {"memory.used": "MiB", "clocks.current.sm": "MHz", "power.draw": "W"}
# A CPU has none of these.
NOT_AVAILABLE = (
    *("uuid", "vbios_version", "memory.used", "clocks.current.sm", "temperature.gpu", "power.draw"),
    *("pcie.link.gen.current", "pcie.link.gen.max", "pcie.link.width.current", "pcie.link.width.max"),
)
THROTTLE_COUNTERS = [
    f"clocks_event_reasons_counters.{reason}_slowdown" for reason in ("sw_thermal", "hw_thermal", "hw_power_brake")
]
UNITS |= dict.fromkeys(THROTTLE_COUNTERS, "us")


def address(index: int) -> str:
    return f"00000000:{index + 1:02X}:00.0"


def gpu(index: int) -> dict[str, object]:
    has_errors = ECC_FAULT.exists() and NODE in ECC_FAULT.read_text().split()
    return {
        **dict.fromkeys(NOT_AVAILABLE, "[N/A]"),
        **dict.fromkeys(THROTTLE_COUNTERS, "0 us"),
        "index": index,
        "name": "CPU stand-in",
        "serial": f"{NODE}-{index}",
        "driver_version": "none",
        "pci.bus_id": address(index),
        "ecc.errors.uncorrected.volatile.total": 3 if has_errors else 0,
        "ecc.errors.uncorrected.aggregate.sram.thresholdExceeded": "No",
        "clocks_event_reasons.active": "0x0000000000000001",
        "gpu_recovery_action": "None",
        "fabric.state": "N/A",
        "fabric.status": "N/A",
    }


def remapped_rows(index: int) -> dict[str, object]:
    rows = {"correctable": 0, "uncorrectable": 0, "pending": "No", "failure": "No"}
    return {"gpu_bus_id": address(index), **{f"remapped_rows.{name}": value for name, value in rows.items()}}


def refuse(message: str) -> None:
    print(message, end="\n\n")
    sys.exit(INVALID_ARGUMENT)


def query(devices: list[dict[str, object]], asked: str, with_header: bool) -> None:
    fields = asked.replace("clocks_throttle_reasons", "clocks_event_reasons").split(",")
    for field in fields:
        if field not in devices[0]:
            refuse(f'Field "{field}" is not a valid field to query.')
    if with_header:
        print(", ".join(f"{field} [{UNITS[field]}]" if field in UNITS else field for field in fields))
    for device in devices:
        print(", ".join(str(device[field]) for field in fields))


def main() -> None:
    subjects = {"--query-gpu": gpu, "--query-remapped-rows": remapped_rows}
    match [part for argument in sys.argv[1:] for part in argument.split("=", 1)]:
        case ["nvlink", "-s" | "-e"]:
            pass  # A GPU without links gets no line.
        case [subject, fields, "--format", "csv" | "csv,noheader" as form] if subject in subjects:
            devices = [subjects[subject](index) for index in range(int(os.environ["STAND_IN_GPUS"]))]
            query(devices, fields, with_header=form == "csv")
        case _:
            refuse("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.")


if __name__ == "__main__":
    main()
