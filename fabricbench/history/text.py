"""A history for a terminal."""

from fabricbench.history import summary
from fabricbench.history.model import History
from fabricbench.report.grids import Grid
from fabricbench.report.text import as_text, field_lines, grid_lines

_MOST_ENTRIES = 20
_MOST_HOSTS = 64


def to_terminal(history: History) -> str:
    offenders, failing, slower = (
        summary.repeat_offenders(history),
        summary.others_failing(history),
        summary.slower(history),
    )
    declines = [
        [f"Slow decline: {each.title}", *field_lines("Where", each.where), *field_lines("Loss", each.words)]
        for each in slower
    ]
    blocks = [
        [summary.headline(history), summary.tally(history)],
        *_some([_entry_lines("Repeat offender", each) for each in offenders] or [["Repeat offenders: None."]]),
        *_some([_entry_lines("Failing", each) for each in failing]),
        *_some(declines or [[f"Slow decline: {summary.NO_DECLINE}"]]),
        grid_lines(_hosts(history)) if 0 < len(history.hosts) <= _MOST_HOSTS else [],
        [summary.CPU_NOTICE] if any(host.cpu_figures for host in history.hosts) else [],
    ]
    return as_text(blocks)


def _some(blocks: list[list[str]]) -> list[list[str]]:
    more = len(blocks) - _MOST_ENTRIES
    return [*blocks[:_MOST_ENTRIES], [f"{more} more are in the JSON and on the page."] if more > 0 else []]


def _entry_lines(heading: str, entry: summary.Entry) -> list[str]:
    action = f"{entry.record.action}. {entry.record.next_step}".strip()
    fields = {"Where": entry.where, "Record": entry.tally, "Fault": entry.fault, "Action": action}
    return [f"{heading}: {entry.title}", *(line for label, text in fields.items() for line in field_lines(label, text))]


def _hosts(history: History) -> Grid:
    header = ["physical host", "latest node", "results", "failures", "verdict", "judged"]
    rows = [
        [
            (host.physical_host or "not known") + (" (rehearsal)" if host.cpu_figures else ""),
            *map(str, (host.nodes[-1], host.results, host.failures, host.verdict, host.last_judged[:10])),
        ]
        for host in history.hosts
    ]
    return Grid("Each host", header, rows, numeric=False)
