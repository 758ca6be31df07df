"""What a history says, before the terminal or the page dresses it."""

from typing import NamedTuple

from fabricbench.history.decline import FEWEST_DAYS
from fabricbench.history.model import Decline, GpuRecord, History, HostRecord, Record
from fabricbench.report.grids import amount
from fabricbench.units import count, named

CPU_NOTICE = "Some results are from a rehearsal. Their hosts are kept apart, and their CPU figures are not followed."
NO_DECLINE = f"None. It takes figures from {FEWEST_DAYS} days to show one."
_WORDS = {"pass": "passed", "fail": "failed", "inconclusive": "undecided", "untested": "not judged"}


class Entry(NamedTuple):
    """A host or a GPU that failed."""

    record: Record
    title: str
    where: str
    tally: str
    fault: str


class Slower(NamedTuple):
    title: str
    where: str
    words: str
    decline: Decline


def headline(history: History) -> str:
    things = f"{count(len(history.hosts), 'host')} and {count(len(history.gpus), 'GPU')}"
    return f"{things} in {count(history.results, 'result')}"


def tally(history: History) -> str:
    verdicts = [host.verdict for host in history.hosts]
    parts = [f"{verdicts.count(verdict)} {word}" for verdict, word in _WORDS.items() if verdict in verdicts]
    span = f"From {history.first_seen[:10]} to {history.last_seen[:10]}."
    return f"{span} Hosts at their latest checks: {', '.join(parts)}." if parts else f"{span} They name no host."


def repeat_offenders(history: History) -> list[Entry]:
    return [_entry(each) for each in _offenders(history) if each.repeat_offender]


def others_failing(history: History) -> list[Entry]:
    return [_entry(each) for each in _offenders(history) if each.verdict == "fail" and not each.repeat_offender]


def _offenders(history: History) -> list[Record]:
    """A GPU is named by itself only where its host's entry does not say it all."""
    told = {
        (fault.source, fault.run_id, fault.serial): host
        for host in history.hosts
        for fault in host.faults
        if fault.serial in host.gpus
    }

    def is_told(gpu: GpuRecord) -> bool:
        hosts = [told.get((fault.source, fault.run_id, gpu.serial)) for fault in gpu.faults]
        return all(host and host is hosts[0] and host.offences >= gpu.offences for host in hosts)

    return [*history.hosts, *(gpu for gpu in history.gpus if gpu.faults and not is_told(gpu))]


def _entry(record: Record) -> Entry:
    still_open = [fault for fault in record.faults if fault.open]
    deciding = [fault for fault in still_open if fault.after_reboot or fault.action == record.action]
    latest = (deciding or still_open or record.faults)[-1]
    serial = f", serial {latest.serial}" if latest.serial and isinstance(record, HostRecord) else ""
    back = "; a fault came back after a reboot" if any(fault.after_reboot for fault in record.faults) else ""
    failed = f"failed {record.failures} of {count(record.results, 'result')}"
    return Entry(
        record,
        title_of(record),
        where(record),
        f"{count(record.offences, 'offence')}: {failed}{back}. At its latest checks: {_WORDS[record.verdict]}.",
        f"{latest.time[:10]}{serial}: {latest.message}",
    )


def title_of(record: Record) -> str:
    return f"{record.title} (rehearsal)" if record.cpu_figures else record.title


def where(record: Record) -> str:
    node, earlier = record.nodes[-1], record.nodes[-2::-1]
    if isinstance(record, GpuRecord):
        hosts = record.physical_hosts[::-1]
        node = f"GPU {record.index} of {node}" + (f" on host {hosts[0]}" if hosts else "")
        earlier = [f"in host {host}" for host in hosts[1:]] if hosts else earlier
    return f"{node}, last seen {record.last_seen[:10]}" + (f"; earlier {named(earlier, 3)}" if earlier else "")


def slower(history: History) -> list[Slower]:
    """Whole fleets come first, and then the greatest loss."""
    fleets = [
        Slower(f"The fleet of {each.stack or 'no stack'}", "Its median, so no one node is blamed", _words(each), each)
        for each in history.fleet_declines
    ]
    records: list[Record] = [*history.hosts, *history.gpus]
    single = [Slower(record.title, where(record), _words(each), each) for record in records for each in record.declines]
    return fleets + sorted(single, key=lambda each: -each.decline.loss)


def _words(decline: Decline) -> str:
    fall = f"from {amount(decline.before)} to {amount(decline.now)} {decline.unit}"
    return f"{decline.check} fell {decline.loss:.1%}, {fall}, over {decline.days} days of figures"
