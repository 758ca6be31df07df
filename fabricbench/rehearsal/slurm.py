"""A real two-node Slurm cluster, with a login node that answers ssh."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

from fabricbench.kinds.nccl_tests import NCCL_COLLECTIVES
from fabricbench.kinds.osu import OSU_BENCHMARKS
from fabricbench.rehearsal import layout, services
from fabricbench.rehearsal.daemon import Daemon
from fabricbench.rehearsal.layout import HOME
from fabricbench.rehearsal.pod_images import MPI_ENV, benchmark_program, nvidia_smi_program, pytorch_python, wrapper

NODES = layout.SLURM_NODES
SSH_PORT = 2222
SSH_KEY = HOME / "login.key"
# Slurm switches users only when it is root, which cannot work where one user is all there is.
_AS_USER = ("unshare", "--map-user=1000", "--map-group=1000")
_CLIENTS = ("salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun")
_CONFIGURATION = f"""
ClusterName=rehearsal
SlurmctldHost=rehearsal(127.0.0.1)
SlurmUser=user
SlurmdUser=user
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_min_interval=0
SlurmdParameters=config_overrides
GresTypes=gpu
MailProg=/bin/true
KillWait=2
ReturnToService=2
StateSaveLocation={HOME}/slurm
TmpFS={HOME}/slurm/%n
SlurmdSpoolDir={HOME}/slurm/%n
SlurmctldPidFile={HOME}/slurm/controller.pid
SlurmdPidFile={HOME}/slurm/%n.pid
SlurmctldLogFile={HOME}/slurm/controller.log
SlurmdLogFile={HOME}/slurm/%n.log
NodeName=node[0-1] NodeAddr=127.0.0.1,127.0.0.1 Port=[7001-7002] CPUs=2 RealMemory=100 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def _lay_over_usr(unpacked: Path) -> None:
    """Slurm has /usr compiled in. The links are those that installing it would have made."""
    links = HOME / "links"
    (links / "sbin").mkdir(parents=True)
    for name in ("slurmctld", "slurmd", "slurmstepd"):
        if (unpacked / f"sbin/{name}-wlm").exists():
            (links / "sbin" / name).symlink_to(f"{name}-wlm")
    (pmix := links / "lib/x86_64-linux-gnu/pmix2/lib").mkdir(parents=True)
    (pmix / "libpmix.so").symlink_to("libpmix.so.2")
    subprocess.run(
        ["mount", "-n", "-t", "overlay", "-o", f"lowerdir={links}:{unpacked}:/usr", "slurm", "/usr"], check=True
    )


def main() -> None:
    services.prepare_sandbox()
    tools = layout.tools()
    _lay_over_usr(Path(json.loads(sys.argv[1])["slurm"]))
    (HOME / "slurm").mkdir()
    (HOME / "slurm.conf").write_text(_CONFIGURATION)
    # Slurm hands out a device file for each GPU, and never looks inside.
    (HOME / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
    mpi = [f"{name}={value}" for name, value in MPI_ENV.items()]
    # srun hands its environment to the tasks.
    devices = ("STAND_IN_GPUS=1", f"STAND_IN_FAULTS={layout.FAULTS}")
    env = ("env", f"SLURM_CONF={HOME}/slurm.conf", *mpi, *devices)
    for name in _CLIENTS:
        services.install(name, wrapper(*env, *_AS_USER, f"/usr/bin/{name}"))
    for name in (*(f"{each}_perf" for each in NCCL_COLLECTIVES), *OSU_BENCHMARKS, "ucc_perftest"):
        services.install(name, benchmark_program())
    services.install("nvidia-smi", nvidia_smi_program())
    services.install(layout.SITE_PYTHON.name, pytorch_python(layout.STAND_INS))
    # The Xids in this machine's own log are not the stand-ins'.
    services.install("dmesg", wrapper("false"))
    subprocess.run([tools / "bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", SSH_KEY], check=True)
    (HOME / "banner").write_text("Authorised use only\n")
    sshd = (
        f"Banner={HOME}/banner",
        f"AuthorizedKeysFile={SSH_KEY}.pub",
        "StrictModes=no",
        "PidFile=none",
        f"SetEnv=PATH={layout.BIN}:/usr/bin:/bin",
    )
    server = [tools / "bin/sshd", "-D", "-e", "-f", "/dev/null", "-h", SSH_KEY, "-p", SSH_PORT]
    Daemon("sshd", [*_AS_USER, *server, *(f"-o{each}" for each in sshd)], HOME / "sshd.log")
    Daemon("slurmctld", [*_AS_USER, "/usr/sbin/slurmctld", "-D"], HOME / "slurmctld.log")
    for node in NODES:
        script = f"hostname {node}; exec {' '.join(_AS_USER)} /usr/sbin/slurmd -D -N {node}"
        Daemon(f"slurmd on {node}", ["unshare", "--uts", "sh", "-c", script], HOME / f"slurmd-{node}.log")
    count_idle = ["sinfo", "--noheader", "--states=idle", "--format=%D"]
    while subprocess.run(count_idle, capture_output=True, text=True).stdout.strip() != str(len(NODES)):
        time.sleep(0.2)
    layout.READY.touch()
    signal.pause()


if __name__ == "__main__":
    main()
