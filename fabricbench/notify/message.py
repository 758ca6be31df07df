"""The few lines that a chat gets."""

from fabricbench.notify.standing import Standing
from fabricbench.report.grids import CPU_NOTICE, printable, reason
from fabricbench.report.nodes import headline, rejections, undecided
from fabricbench.results.model import Result
from fabricbench.units import named

_MOST_NODES = 5
_LONGEST_LINE = 300


def measured_nothing(result: Result) -> bool:
    return result.verdict == "inconclusive" and not (result.pairs or result.gpu_tests or result.tables)


def message_of(result: Result, before: Standing) -> str:
    now, subject = before.after(result), f"fabricbench {result.stack}, {result.name}"
    if measured_nothing(result):
        lines = [f"{subject}: could not run.", reason(result)]
    else:
        was = f" (was {before.verdict})" if before.verdict not in ("", result.verdict) else ""
        is_about_nodes = any(node.verdict == "fail" for node in result.nodes)
        lines = [f"{subject}: {result.verdict}{was}.", headline(result)]
        if not is_about_nodes and not (result.nodes and result.verdict == "pass"):
            lines.append(reason(result))
    if result.verdict == "inconclusive":
        lines += [f"{each.subject}: {each.why}" for each in undecided(result)[:_MOST_NODES]]
    # The news first.
    rejected = sorted(rejections(result), key=lambda each: each.node.name in before.rejected)
    for each in rejected[:_MOST_NODES]:
        lines.append(f"Rejected: {each.node.name} ({each.node.action}): {''.join(each.node.evidence[:1])}")
    if more := len(rejected[_MOST_NODES:]):
        lines.append(f"And {more} more.")
    if cleared := sorted({*before.rejected} - {*now.rejected}):
        lines.append(f"No longer rejected: {named(cleared)}.")
    if untested := sorted({*now.rejected} - {each.node.name for each in rejected}):
        lines.append(f"Rejected earlier, and not cleared since: {named(untested)}.")
    lines += [CPU_NOTICE if result.cpu_figures else "", result.context.get("bucket", "")]
    return "\n".join(printable(line)[:_LONGEST_LINE] for line in lines if line)
