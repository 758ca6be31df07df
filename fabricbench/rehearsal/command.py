"""The work of `fabricbench rehearse`."""

import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from fabricbench.collect.store import Destination, Store
from fabricbench.errors import BadInputError, EnvironmentFailedError
from fabricbench.project import Stack
from fabricbench.rehearsal import layout, tools
from fabricbench.rehearsal.faults import faults_for
from fabricbench.rehearsal.overrides import scaled_down
from fabricbench.rehearsal.sandbox import Sandbox
from fabricbench.rehearsal.ticks import tick_once
from fabricbench.results.merge import merge
from fabricbench.results.model import Result
from fabricbench.settings import Settings, validate
from fabricbench.settings.stack_rules import unread_warning
from fabricbench.v1.copies import flags_for_up

_KEPT_REHEARSALS = 20
# The main resources, and what the collectors say. The report is printed at the end.
_WORTH_SHOWING = re.compile(
    r"(Cluster|NodePool|DaemonSet|Job|Lease|Collector) \S+ (creat|delet)ed"
    r"|:Stack \S+ \w+ \(\d+s\) [a-z][\w-]*: (wait|start|meas|prob|round)"
)


def rehearse(
    stack: Stack, slow_node: int | None, missing_nodes: int, keep: bool, weak_gpu: int | None = None
) -> Result:
    asked = stack.offline_settings()
    if not asked.runs:
        raise BadInputError(f"Stack {stack.name} has no runs to rehearse. Add one under fabricbench:runs.")
    config, notes = scaled_down(stack.offline_config()[0], asked)
    if asked.secrets.unread:
        notes.append(unread_warning(asked.secrets.unread))
    settings = validate(config, stack.name)
    faults = faults_for(settings, slow_node, missing_nodes, weak_gpu)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sandbox = Sandbox(stack.program, stack.name, config)
    except EnvironmentFailedError:
        from fabricbench.plan import graph, text

        _say(text.to_tree(graph.plan(asked, stack.program)))
        raise
    with sandbox:
        _say(f"Rehearsing {stack.name} on CPUs, with these settings changed:", *(f"  {note}" for note in notes))
        if not settings.slurm:
            kubernetes = "the real plugin" if sandbox.real_plugin else "one too"
            _say(f"Google's provider is a stand-in, and the Kubernetes provider is {kubernetes}.")
        for name, words in faults.items():
            sandbox.set_fault(name, *words)
        output = _pulumi(sandbox, "up", *flags_for_up(stack.program))
        result = _results(sandbox, settings, notes)
        if keep:
            _hold_open(sandbox, "" if result else output)
        destroyed = _pulumi(sandbox, "destroy")
        if left := sandbox.left_in_the_cloud():
            raise EnvironmentFailedError(f"Destroy left {', '.join(left)}:\n{destroyed[-3000:]}")
        if not result:
            raise EnvironmentFailedError(f"The update gave no verdict:\n{output[-3000:]}\n{sandbox.service_log()}")
    _say(f"Destroyed. Results: {result.context['folder']}\n")
    return result


def _pulumi(sandbox: Sandbox, command: str, *flags: str) -> str:
    _say(f"pulumi {command}")
    lines, in_progress = [], False
    process = sandbox.start("pulumi", command, *flags, "--yes", "--non-interactive")
    assert process.stdout
    for line in process.stdout:
        lines.append(line)
        # The preview comes before, and the diagnostics afterwards say everything again.
        if line.startswith(("Updating (", "Destroying (", "Diagnostics:")):
            in_progress = not line.startswith("Diagnostics:")
        if in_progress and _WORTH_SHOWING.search(line):
            _say("  " + re.sub(r".*:Stack .*?\) ", "", " ".join(line.split()))[:150])
    process.wait()
    return "".join(lines)


def _results(sandbox: Sandbox, settings: Settings, notes: list[str]) -> Result | None:
    """The update's and one tick's of each schedule. Kept in the cache, since the checkout is not ours to write in."""
    outputs, kept = sandbox.outputs(), tools.cache() / "rehearsals"
    if not outputs.get("ticks" if settings.only_ticks else "results"):
        return None
    if outputs.get("results"):
        saved = sandbox.path(layout.PROJECT / "results")
        shutil.copytree(saved, kept, dirs_exist_ok=True, copy_function=shutil.copyfile)
    if ticks := [tick_once(sandbox, run.name, _say) for run in settings.runs if run.schedule]:
        result = merge([sandbox.result(run["folder"]) for run in outputs.get("runs", {}).values()] + ticks)
        Store(Destination.at(settings.stack, str(kept), None, ()), result.run_id, "").save(result, with_page=True)
    else:
        result = sandbox.result(outputs["results"])
    for old in sorted(kept.iterdir())[:-_KEPT_REHEARSALS]:
        shutil.rmtree(old, ignore_errors=True)
    result.cpu_figures = True
    result.context |= {"folder": str(kept / result.run_id), "overrides": notes}
    return result


def _hold_open(sandbox: Sandbox, output: str) -> None:
    with tempfile.TemporaryDirectory(prefix="fabricbench-") as folder:
        enter = Path(folder, "enter")
        enter.write_text(sandbox.shell_script())
        enter.chmod(0o700)
        _say(
            output,
            "The cluster is held open. In another terminal:",
            f"  {enter} kubectl get pods --all-namespaces",
            f"  {enter} pulumi stack output",
            f"  {enter}    (a shell)",
            f"Press Ctrl-C here, or send SIGTERM to {os.getpid()}, to destroy it.",
        )
        try:
            sandbox.raise_if_ended(seconds=None)
        except KeyboardInterrupt:
            return


def _say(*lines: str) -> None:
    print(*lines, sep="\n", file=sys.stderr, flush=True)
