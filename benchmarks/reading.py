"""How fast, and in how much memory, `fabricbench report` reads a debug log, as a whole process."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLE = Path(__file__).parent.parent / "tests/fixtures/gpu/two-ranks-sockets.log"
MEGABYTES = (250, 500, 1000)


def write_log(path: Path, size: int) -> None:
    """A real log, with its own debug lines repeated between the header and the rows."""
    lines = SAMPLE.read_bytes().splitlines(keepends=True)
    first_row = next(index for index, line in enumerate(lines) if b" float " in line)
    debug = b"".join(line for line in lines if b" NCCL INFO " in line) * 100
    with path.open("wb") as file:
        file.writelines(lines[:first_row])
        while file.tell() < size:
            file.write(debug)
        file.writelines(lines[first_row:])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in MEGABYTES:
            write_log(log := Path(folder, "debug.log"), megabytes * 10**6)
            began = time.perf_counter()
            process = subprocess.Popen([sys.executable, "-m", "fabricbench", "report", log], stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            assert status == 0, "the log no longer passes"
            memory = usage.ru_maxrss * 1024 / 1e6
            print(f"{megabytes} MB: {seconds:.1f} s, {megabytes / seconds:.0f} MB/s, in {memory:.0f} MB of memory")


if __name__ == "__main__":
    main()
