"""The runner's commands: `python3 -m runner COMMAND`."""

from __future__ import annotations

import contextlib

# The socket module loads this only on first use, which is after `lend_python` has looked.
import encodings.idna  # noqa: F401
import fcntl
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Callable

from . import launchers, node, peers
from .execute import execute
from .gpus import read_gpus
from .lend import lend_python
from .plan import PLAN_FILE, WORK_DIR, Order, Plan
from .transcript import RunnerError, Transcript

_ORDERS = WORK_DIR / "orders"
_LAUNCHED = re.compile(rb"(mpirun|prterun|[op]rted|_perf|runner\0launch)\0")


def prepare(plan: Plan, transcript: Transcript) -> bool:
    """Holds the pod back until the node's software is there: later containers mount and load it."""
    if "--lend-python" in sys.argv:
        lend_python(WORK_DIR / "python")
    for file in plan["await_files"]:
        what = f"the NCCL plugin's installer on {os.environ['NODE_NAME']} to write {file}"
        node.wait_for(Path(file).exists, plan["start_timeout"], "installer-missing", what)
    return True


def join(plan: Plan, transcript: Transcript) -> bool:
    """Index 0 waits for all the others and launches. They stay for as long as it does."""
    env = node.get_ready(plan)
    index = int(os.environ["JOB_COMPLETION_INDEX"])
    own = {"index": index, "node": os.environ["NODE_NAME"], "ip": os.environ["POD_IP"], "gpus": read_gpus(env)}
    if index:
        lead_name = f"{socket.gethostname().rpartition('-')[0]}-0.{os.environ['PEER_DOMAIN']}"
        peers.follow(lead_name, own, plan["join_timeout"])
        return True
    lead = peers.Lead(plan["nodes"], own)
    everyone = lead.gather(plan["join_timeout"])
    for peer in everyone:
        transcript.event("gpus", node=peer["node"], **peer["gpus"])
    return _mpirun(plan, [peer["ip"] for peer in everyone], env, transcript, lead.check)


def stand_by(plan: Plan, transcript: Transcript) -> bool:
    """Waits for `tell`. An order makes this pod the lead, with its output in the pod's log."""
    os.mkfifo(_ORDERS)
    env = node.get_ready(plan)
    obeyed = None
    while True:
        order = json.loads(_ORDERS.read_text())
        if not order:
            return True
        # A caller that got no reply tells it again.
        if order != obeyed:
            obeyed = order
            _reported(transcript, partial(_obey, plan, order, env, transcript))


def tell(plan: Plan, transcript: Transcript) -> bool:
    """Passes an order on standard input to `stand_by`. An empty one ends the pod."""
    _ORDERS.write_text(sys.stdin.readline())
    return True


def launch(plan: Plan, transcript: Transcript) -> bool:
    """Carries out an order on standard input, with the output going back to the caller."""
    return _obey(plan, json.loads(sys.stdin.readline()), node.saved_environment(), transcript)


def clear(plan: Plan, transcript: Transcript) -> bool:
    """Ends what is left of a launch that lost its caller or its partner. It would slow the next one."""
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if _LAUNCHED.search(file.read_bytes()):
                os.kill(int(file.parent.name), signal.SIGKILL)
    return True


def gpus(plan: Plan, transcript: Transcript) -> bool:
    transcript.event("gpus", node=os.environ["NODE_NAME"], **read_gpus(node.saved_environment()))
    return True


def probe(plan: Plan, transcript: Transcript) -> bool:
    """Runs the GPU probe as an order on standard input says, with the image's own Python."""
    (ordered,) = json.loads(sys.stdin.readline())["launches"]
    argv = [*ordered["argv"], "--node", os.environ["NODE_NAME"]]
    env = {**node.saved_environment(), **ordered["env"]}
    with (WORK_DIR / "probe.lock").open("w") as lock:
        # A probe that lost its caller may still be running, and would halve this one's figures.
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            status = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, check=False).returncode
        except OSError as error:
            message = f"Cannot start {argv[0]}: {error.strerror}. Set python, or use another image."
            raise RunnerError("missing-program", message) from None
    if status:
        raise RunnerError("probe-failed", f"The probe ended with code {status}. Its last words are in run.log.")
    return True


def flux(plan: Plan, transcript: Transcript) -> bool:
    """Runs on the lead broker of a Flux instance, which has already gathered its peers."""
    env = node.environment(plan)
    return execute(plan, lambda one: launchers.Command(launchers.flux_run(plan, one), env), transcript)


def _obey(plan: Plan, order: Order, env: dict[str, str], transcript: Transcript) -> bool:
    ordered = plan.copy()
    ordered["launches"], ordered["timeout"] = order["launches"], order["timeout"]
    return _mpirun(ordered, order["hosts"], env, transcript, lambda: None)


def _mpirun(
    plan: Plan, hosts: list[str], env: dict[str, str], transcript: Transcript, check: Callable[[], None]
) -> bool:
    return execute(plan, lambda one: launchers.mpirun(plan, one, hosts, WORK_DIR, env), transcript, check)


def _reported(transcript: Transcript, work: Callable[[], bool]) -> bool:
    """Ends with a `done` event whatever happens, so a log without one was cut short."""
    succeeded = False
    try:
        succeeded = work()
    except RunnerError as error:
        transcript.event("error", code=error.code, message=str(error))
    transcript.event("done", launches=transcript.launches)
    return succeeded


def _print(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()


def main() -> int:
    # Process 1 has no default action for SIGTERM, and would hold the GPUs for the whole grace period.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 20), most_files))
    commands = {each.__name__: each for each in (prepare, join, stand_by, tell, launch, clear, gpus, probe, flux)}
    plan: Plan = json.loads(Path(os.environ.get("FABRICBENCH_PLAN", PLAN_FILE)).read_text())
    transcript = Transcript(_print, plan["debug_bytes"])
    return 0 if _reported(transcript, lambda: commands[sys.argv[1]](plan, transcript)) else 1


if __name__ == "__main__":
    sys.exit(main())
