"""Tables of the OSU micro-benchmarks and of ucc_perftest."""

import re

from fabricbench.results.lines import Line
from fabricbench.results.model import Row, Table

_DECIMAL = r"\d{1,15}\.\d{1,9}"
_OSU_TITLE = re.compile(r"#?\s*OSU MPI\S* (.{1,60}?) Test\b")
_OSU_HEADER = re.compile(r"#\s*Size\s+(.*(?:\(us\)|MB/s).*)")
_OSU_ROW = re.compile(rf"(\d{{1,15}})((?:\s+(?:{_DECIMAL}|\d{{1,15}}))+)(?:\s+(Pass|Fail))?")
_OSU_NAMES = {"Latency": "latency", "Bandwidth": "bw", "Bi-Directional Bandwidth": "bibw"}
_UCC_SETTING = re.compile(r"(Collective|Datatype):\s+(\S+)\s*$")
_UCC_HEADER = re.compile(r"Count\s+Size\s+Time, us")
_UCC_ROW = re.compile(
    rf"(?:\d{{1,15}}|N/A)\s+(\d{{1,15}}|N/A)((?:\s+{_DECIMAL}){{3}})((?:\s+(?:{_DECIMAL}|N/A)){{3}})?"
)


def osu_benchmark_in(text: str) -> str | None:
    if not (title := _OSU_TITLE.match(text)):
        return None
    name = _OSU_NAMES.get(title[1]) or title[1].removesuffix(" Latency")
    return "osu_" + re.sub(r"\W+", "_", name.lower().replace("-", ""))


def ucc_setting_in(text: str) -> tuple[str, str] | None:
    setting = _UCC_SETTING.match(text)
    return (setting[1], setting[2].lower()) if setting else None


def _may_be_cut(text: str, line: Line) -> bool:
    """Both tools print two decimals, so a last line that has them lost nothing."""
    return not line.whole and not re.search(r"\.\d\d$|Pass$|Fail$|N/A$", text)


class OsuTable:
    def __init__(self, header: str, benchmark: str, line: int) -> None:
        self.table = Table(tool="osu", benchmark=benchmark, complete=True, line=line)
        self._is_bandwidth = "MB/s" in header.partition("(us)")[0]
        self._validates = "Validation" in header
        self._width = len(re.findall(r"\(us\)|MB/s|Iterations|Messages/s|\(%\)", header))

    @staticmethod
    def header_in(text: str) -> str | None:
        header = _OSU_HEADER.match(text[:500])
        return header[1] if header else None

    def read(self, text: str, line: Line) -> bool:
        match = _OSU_ROW.fullmatch(text) if len(text) < 500 else None
        cells = match[2].split() if match else []
        if not match or len(cells) != self._width or "." not in cells[0] or self._validates != bool(match[3]):
            if not line.whole and text[:1].isdigit():
                self.table.complete = False
            return False
        size, value = int(match[1]), float(cells[0])
        if _may_be_cut(text, line) and "." in cells[-1]:
            self.table.complete = False
        # Sizes only grow. Anything else that looks like a row belongs to some other output.
        elif not self.table.rows or size > self.table.rows[-1].size_bytes:
            row = Row(size_bytes=size, wrong=int(match[3] == "Fail") if match[3] else None)
            row.mb_per_s, row.time_us = (value, None) if self._is_bandwidth else (None, value)
            self.table.rows.append(row)
        return True


class UccTable:
    def __init__(self, header: str, benchmark: str, datatype: str, line: int) -> None:
        self.table = Table(tool="ucc_perftest", benchmark=benchmark, datatype=datatype, complete=True, line=line)
        self._has_bandwidth = not header.endswith("Time, us")
        self._ended = False

    @staticmethod
    def header_in(text: str) -> str | None:
        return text if _UCC_HEADER.match(text) else None

    def read(self, text: str, line: Line) -> bool:
        self._has_bandwidth |= text.split()[:4] == ["avg", "min", "max", "avg"]
        self._ended |= text.startswith("Total time:")
        if self._ended:
            return False
        match = _UCC_ROW.fullmatch(text)
        if not match or bool(match[3]) != self._has_bandwidth or _may_be_cut(text, line):
            if not line.whole and text[:1].isdigit():
                self.table.complete = False
            return False
        # Average, highest, lowest. Gather and scatter give only the last.
        bandwidths = [float(cell) for cell in (match[3] or "").split() if cell != "N/A"]
        size = 0 if match[1] == "N/A" else int(match[1])
        time = float(match[2].split()[0])
        self.table.rows.append(Row(size_bytes=size, time_us=time, busbw=next(iter(bandwidths), None)))
        return True
