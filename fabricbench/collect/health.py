"""Runs a health check: plans each round, starts the runner on the pairs, and records the verdicts."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from statistics import fmean

from fabricbench import plans
from fabricbench.collect import causes, inventory, marks
from fabricbench.collect.benchmark import dismiss
from fabricbench.collect.gather import Turnout, gather_available
from fabricbench.collect.job import Job, host_of
from fabricbench.collect.kube import ExecLostError
from fabricbench.collect.recorder import HaltError, stop_if_asked
from fabricbench.health.evidence import Evidence, Match, Member, Policy, Trial
from fabricbench.health.planner import next_round
from fabricbench.health.verdicts import conclude, named, pairs_of
from fabricbench.placement import HEALTH, Requirement
from fabricbench.results.judge import judge_log
from fabricbench.results.model import Finding, Node
from fabricbench.results.parse import parse_bytes
from fabricbench.runner.plan import Order
from fabricbench.settings import HealthRun, Settings
from fabricbench.units import count

# Rounds in a row that may give no trial at all, because connections to the pods failed.
_MAX_EMPTY_ROUNDS = 3
_EXEC_GRACE = 60
_PROBE_SECONDS = 60


def collect_health(job: Job, required: list[Requirement], run: HealthRun) -> None:
    # Each pair of a round holds a connection.
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if hard < 0 else min(hard, 1 << 16), hard))
    job.recorder.attempt(lambda: _Check(job, required, run).carry_out())
    job.recorder.attempt(job.end)


def policy_for(settings: Settings, run: HealthRun) -> Policy:
    machine = settings.machine_of(run)
    ours = (run.collective, 2, run.min_bytes, run.max_bytes, settings.ranks_per_node(run))
    published = [
        f.busbw for f in machine.floors if (f.collective, f.nodes, f.min_bytes, f.max_bytes, machine.gpus) == ours
    ]
    rails = settings.ranks_per_node(run) if machine.transport.rails else 0
    floor = run.min_busbw or next(iter(published), None)
    return Policy(floor, run.pairing, run.second_pass, run.seed, rails if rails > 1 else 0)


class _Check:
    def __init__(self, job: Job, required: list[Requirement], run: HealthRun) -> None:
        self._job, self._required, self._run = job, required, run
        self._recorder, self._settings = job.recorder, job.recorder.settings
        self._turnout = Turnout()
        self._fleet: list[Member] = []
        self._trials: list[Trial] = []
        self._gone: set[str] = set()
        # One example of each cause that a pair's log named.
        self._causes: dict[str, Finding] = {}
        self._abandoned = False

    def carry_out(self) -> None:
        recorder, wanted, began = self._recorder, self._settings.nodes_of(self._run), time.monotonic()
        self._turnout = turnout = gather_available(self._job, self._required, wanted)
        if not turnout.delivered:
            raise causes.no_capacity(self._job, 0, wanted, time.monotonic() - began)
        recorder.result.hosts = [host_of(node) for node in turnout.eligible.values()]
        self._fleet = [
            Member(host.name, host.rack, host.block, marks.passed_lately(turnout.eligible[host.name], self._run))
            for host in recorder.result.hosts
            if host.name in turnout.ready
        ]
        before = inventory.read_gpus(self._job, turnout.ready.values(), "before")
        recorder.attempt(self._play)
        alive = [pod for name, pod in turnout.ready.items() if name not in self._gone]
        self._conclude()
        inventory.reject_for_gpus(recorder, before, inventory.read_gpus(self._job, alive, "after"))
        inventory.add_report_commands(recorder)
        marks.mark_nodes(self._job, self._run, turnout.delivered)
        dismiss(self._job)

    def _evidence(self) -> Evidence:
        return Evidence(self._fleet, self._trials, policy_for(self._settings, self._run), self._gone)

    def _play(self) -> None:
        deadline, number, empty = time.monotonic() + self._run.timeout, 0, 0
        while matches := next_round(self._evidence()):
            number += 1
            self._recorder.say(f"round {number}, {count(len(matches), 'pair')}")
            trials = self._round(number, matches, deadline)
            self._trials += trials
            empty = 0 if trials else empty + 1
            if empty >= _MAX_EMPTY_ROUNDS:
                raise HaltError("exec-failed", "No command ran in the pods.", "Check that you may use pods/exec.")

    def _round(self, number: int, matches: list[Match], deadline: float) -> list[Trial]:
        with ThreadPoolExecutor(len(matches)) as pool:
            futures = [pool.submit(self._trial, number, match) for match in matches]
            try:
                while wait(futures, self._job.pause).not_done:
                    stop_if_asked()
                    if time.monotonic() > deadline:
                        raise HaltError("timeout", "The check passed its time limit.", "Raise timeout.")
                    self._job.refresh()
                    ready = {pod.node for pod in self._job.pods.values() if pod.ready}
                    self._gone |= self._turnout.ready.keys() - ready
            except HaltError:
                self._abandoned = True
                raise
        return [trial for future in futures if (trial := future.result())]

    def _trial(self, number: int, match: Match) -> Trial | None:
        """None if the launch says nothing about the fabric, because a pod or the connection to it was lost."""
        settings, run, pods = self._settings, self._run, [self._turnout.ready[name] for name in match.nodes]
        launches = (
            plans.launches_for(settings, run, 2)
            if match.rail is None
            else [plans.rail_launch(settings, run, match.rail)]
        )
        order = Order(hosts=[pod.ip for pod in pods], launches=launches, timeout=run.pair_timeout)

        def abandon() -> bool:
            return self._abandoned or not self._gone.isdisjoint(match.nodes)

        try:
            output = self._job.call(pods[0], "launch", order, run.pair_timeout + _EXEC_GRACE, abandon)
        except ExecLostError:
            output = b""
        self._recorder.store.append(f"rounds/{number}/{'+'.join(match.nodes)}.log", output)
        log = parse_bytes(output)
        findings = [
            each for each in judge_log(log, settings.machine_of(run)) if each.severity in ("fail", "inconclusive")
        ]
        if findings and not (self._clear_both(match) and log.named("done")):
            return None
        self._recorder.result.cpu_figures |= log.cpu_figures
        self._recorder.result.context.setdefault("versions", {}).update(log.versions)
        for finding in findings[:1]:
            self._causes.setdefault(finding.code, finding)
        codes = {finding.code for finding in findings}
        fault = "wrong" if "wrong-values" in codes else "timeout" if "timeout" in codes else "crash" if codes else ""
        means = [
            fmean(value for row in table.rows for value in (row.busbw, row.in_place_busbw) if value is not None)
            for table in log.tables
            if table.complete and table.rows
        ]
        return Trial(number, match, min(means, default=None), fault)

    def _clear_both(self, match: Match) -> bool:
        """Whether both pods still answer."""
        for name in match.nodes:
            if name not in self._gone and not self._abandoned:
                try:
                    self._job.call(
                        self._turnout.ready[name],
                        "clear",
                        seconds=_PROBE_SECONDS,
                        abandon=partial(self._gone.__contains__, name),
                    )
                except ExecLostError:
                    self._gone.add(name)
        return self._gone.isdisjoint(match.nodes)

    def _conclude(self) -> None:
        result, evidence, turnout = self._recorder.result, self._evidence(), self._turnout
        result.nodes, findings = conclude(evidence)
        result.pairs, result.context["floor"] = pairs_of(evidence), evidence.bar
        # The nodes' verdicts decide. What the logs named only explains them.
        explanations = [each.model_copy(update={"severity": "warning", "line": None}) for each in self._causes.values()]
        result.findings += findings + explanations
        absent = {} if self._run.nodes and len(turnout.ready) >= self._run.nodes else dict(turnout.absent)
        absent |= {
            name: ("missing", "is not in the pool")
            for name in self._run.only_nodes
            if name not in turnout.eligible and name not in self._run.exclude_nodes
        }
        for name, (state, why) in absent.items():
            valid = state == "busy" and marks.passed_lately(turnout.eligible[name], self._run)
            node = Node(
                name=name,
                verdict="inconclusive",
                state=state,
                evidence=[why],
                next_step="Test it once it can run a pod.",
            )
            skipped = Node(name=name, verdict="pass", state="skipped", evidence=["passed within the validity window"])
            result.nodes.append(skipped if valid else node)
        for state in ("busy", "never-started", "lost", "missing"):
            if names := [node.name for node in result.nodes if node.state == state]:
                result.findings.append(
                    Finding(
                        code=state,
                        severity="inconclusive",
                        message=f"Not tested, {state.replace('-', ' ')}: {named(names)}.",
                        next_step="See each node's evidence, and test again.",
                    )
                )
        if not (self._run.only_nodes or self._settings.takes_opted_in_nodes(self._run)):
            inventory.list_missing(self._recorder, turnout)
        elif not turnout.eligible and not self._run.only_nodes:
            next_step = f"Run: kubectl label node NODE {HEALTH}-test=true"
            result.findings.append(
                Finding(code="no-opt-in", severity="inconclusive", message="No node has opted in.", next_step=next_step)
            )
