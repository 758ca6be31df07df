"""Who took part: each node's identity and GPUs, and the nodes that are at fault or never came."""

from collections.abc import Collection

from fabricbench.collect.gather import Turnout
from fabricbench.collect.job import Job, Pod, in_parallel
from fabricbench.collect.kube import ExecLostError
from fabricbench.collect.recorder import HaltError, Recorder
from fabricbench.health.verdicts import named
from fabricbench.results.gpus import gpu_faults, parse_gpus
from fabricbench.results.model import Finding, Node
from fabricbench.results.parse import Event, parse_bytes
from fabricbench.units import count

# The values of GKE's fault-behavior label.
_BEHAVIOURS = {"slow": "PERFORMANCE", "wrong": "SDC"}


def read_gpus(job: Job, pods: Collection[Pod], moment: str) -> dict[str, list[str]]:
    """Reads every node's GPUs into the result, and returns what is wrong with them, by node."""

    def read(pod: Pod) -> bytes | ExecLostError:
        try:
            return job.call(pod, "gpus")
        except ExecLostError as error:
            return error

    answers = dict(zip((pod.node for pod in pods), in_parallel(read, pods), strict=True))
    output = b"".join(answer for answer in answers.values() if isinstance(answer, bytes))
    job.recorder.store.append(f"gpus-{moment}.log", output)
    events = parse_bytes(output).named("gpus")
    if unread := sorted(answers.keys() - {event["node"] for event in events}):
        evidence = str(answers[unread[0]])[:400]
        if not events and moment == "before":
            next_step = "Check that you may use pods/exec in the stack's namespace."
            raise HaltError("exec-failed", "No command ran in any pod.", next_step, evidence=evidence)
        message = f"The GPUs of {named(unread)} could not be read {moment} the run."
        finding = Finding(code="gpus-not-read", severity="inconclusive", message=message, evidence=evidence)
        job.recorder.result.findings.append(finding)
    return record_gpus(job.recorder, events, moment)


def record_gpus(recorder: Recorder, events: list[Event], moment: str) -> dict[str, list[str]]:
    hosts = {host.name: host for host in recorder.result.hosts}
    expected = recorder.settings.machine_of(recorder.run).gpus
    if len(events) > 1 and all("error" in event for event in events):
        message = "nvidia-smi failed on every node, which points to the image or the driver and not to the GPUs."
        evidence = str(events[0]["error"])[:400]
        recorder.result.findings.append(
            Finding(code="gpus-not-read", severity="inconclusive", message=message, evidence=evidence)
        )
        return {}
    faults = {}
    for event in events:
        if event["node"] not in hosts or not expected or not ("csv" in event or "error" in event):
            continue
        gpus = parse_gpus(str(event.get("csv", "")))
        hosts[event["node"]].gpus = gpus or hosts[event["node"]].gpus
        found = [f"nvidia-smi failed: {event['error']}"[:300]] if "error" in event else gpu_faults(gpus, expected)
        if described := [f"{fault} ({moment} the run)" for fault in found]:
            faults[event["node"]] = described
    if drivers := sorted({gpu.driver for host in hosts.values() for gpu in host.gpus}):
        recorder.result.context.setdefault("versions", {})["driver"] = ", ".join(drivers)
    return faults


def reject_for_gpus(recorder: Recorder, *readings: dict[str, list[str]]) -> None:
    result = recorder.result
    for name in sorted({name for reading in readings for name in reading}):
        faults = [fault for reading in readings for fault in reading.get(name, ())]
        node = next((node for node in result.nodes if node.name == name), None)
        if not node:
            result.nodes.append(node := Node(name=name, verdict="fail"))
        node.verdict, node.fault, node.evidence = "fail", node.fault or "gpu", faults + node.evidence
        node.next_step = "Take it out of use, and have its host checked."
        result.findings.append(Finding(code="bad-gpu", message=f"{name}: {faults[0]}.", next_step=node.next_step))
    if len(drivers := {gpu.driver for host in result.hosts for gpu in host.gpus}) > 1:
        message = f"The nodes run different drivers: {', '.join(sorted(drivers))}."
        result.findings.append(Finding(code="mixed-drivers", severity="warning", message=message))
    if result.hosts and not any(host.gpus for host in result.hosts) and not any(readings):
        message = "No GPU was inspected with nvidia-smi."
        result.findings.append(Finding(code="gpus-not-inspected", severity="note", message=message))


def add_report_commands(recorder: Recorder) -> None:
    """Google takes a faulty host's report only for a running, reserved A3 or A4 node."""
    pools = recorder.settings.pools_of(recorder.run)
    if all(pool.capacity == "reservation" and pool.machine.transport.rails for pool in pools):
        for node in recorder.result.nodes:
            if node.verdict == "fail":
                behaviour = _BEHAVIOURS.get(node.fault, "unspecified")
                node.report_command = f"kubectl label node {node.name} cloud.google.com/fault-behavior={behaviour}"


def list_missing(recorder: Recorder, turnout: Turnout) -> None:
    """Nodes that were never delivered have no names, so they are numbered."""
    settings, run = recorder.settings, recorder.run
    pools = settings.pools_of(run)
    ordered, delivered = sum(pool.nodes for pool in pools), len(turnout.delivered)
    if run.nodes or delivered >= ordered:
        return
    enough = delivered >= sum(pool.fewest_nodes for pool in pools)
    next_step = "Ask for the rest of the capacity, and test it when it comes."
    recorder.result.findings.append(
        Finding(
            code="missing-nodes",
            severity="warning" if enough else "inconclusive",
            message=f"{count(ordered - delivered, 'node')} of {ordered} in {', '.join(run.pool)} never arrived.",
            next_step=next_step,
        )
    )
    recorder.result.nodes += [
        Node(
            name=f"missing-{run.pool[0]}-{number}",
            verdict="inconclusive",
            state="missing",
            evidence=["was never delivered"],
            next_step=next_step,
        )
        for number in range(1, ordered - delivered + 1)
        if run.kind == "health"
    ]
