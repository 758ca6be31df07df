"""One pass of the GPU probe as a step of a Slurm job."""

import math
import re
import shlex
from collections.abc import Sequence

from fabricbench.results.probes.passes import passes_in
from fabricbench.results.signatures import signature_of
from fabricbench.runner.plan import Launch
from fabricbench.runner.transcript import MARKER
from fabricbench.units import MINUTE

# Only the shell can say which node has no such Python. A NODE_NAME in the user's environment would name them all alike.
_TASK = '"$@" --node "$SLURMD_NODENAME" || echo "The probe on $SLURMD_NODENAME ended with code $?"'
_TASK_FAILED = re.compile(r"The probe on (\S+) ended with code (\d+)")
_CANNOT_START = (126, 127)


def srun(launch: Launch, options: Sequence[str], seconds: int, program: str) -> list[str]:
    """Nothing of ours is installed on a Slurm cluster, so the probe travels in the command."""
    python, *probe_options = launch["argv"]
    return [
        "srun",
        *options,
        *(f"--nodes={launch['nodes']}", f"--ntasks={launch['nodes']}", "--ntasks-per-node=1"),
        # The probe puts each GPU's process on the CPUs near it.
        *("--cpu-bind=none", "--mpi=none"),
        # A node that fails or hangs ends no other's task, and holds up no later step.
        *("--kill-on-bad-exit=0", "--no-kill", "--wait=0", "--overlap"),
        # Ending ssh does not end the step, so Slurm gets the limit too.
        f"--time={math.ceil(seconds / MINUTE)}",
        *("sh", "-c", _TASK, "probe", "env"),
        *(f"{name}={value}" for name, value in launch["env"].items()),
        *(python, "-c", program, *probe_options),
    ]


def described(launch: Launch, options: Sequence[str], seconds: int) -> str:
    """The command, without the tens of kilobytes of its program."""
    return shlex.join(srun(launch, options, seconds, program="PROBE"))


def unanswered(nodes: Sequence[str], output: bytes, python: str, stopped: str) -> dict[str, str]:
    """Why each node's pass did not come to its end. `stopped` is why we ended the step, if we did."""
    text = output.decode(errors="replace")
    ended = {each.node for each in passes_in(output) if each.ended}
    codes = {node: int(code) for node, code in _TASK_FAILED.findall(text)}
    otherwise = stopped or _known_cause(text) or "the step ended before the probe did. See run.log"
    return {node: _ending(codes[node], python) if node in codes else otherwise for node in nodes if node not in ended}


def _ending(code: int, python: str) -> str:
    if code in _CANNOT_START:
        return f"{python} cannot be started. Set image to one that has PyTorch, or python to a Python that has it"
    return f"the probe, which needs Python 3.8 or later, ended with code {code}. Its last words are in run.log"


def _known_cause(text: str) -> str:
    lines = (line for line in text.splitlines() if MARKER not in line)
    signatures = list(filter(None, map(signature_of, lines)))
    telling = min(signatures, key=lambda signature: (signature.general, signature.role != "cause"), default=None)
    return f"{telling.cause} See run.log" if telling else ""
