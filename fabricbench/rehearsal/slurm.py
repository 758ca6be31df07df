"""A real two-node Slurm cluster, with a login node that answers ssh."""

import subprocess
import time

from fabricbench.rehearsal import layout, services
from fabricbench.rehearsal.layout import HOME
from fabricbench.rehearsal.pod_images import MPI_ENV, benchmark_program, wrapper
from fabricbench.settings.runs import NCCL_COLLECTIVES, OSU_BENCHMARKS

NODES = ("node0", "node1")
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
SlurmdSpoolDir={HOME}/slurm/%n
SlurmctldPidFile={HOME}/slurm/controller.pid
SlurmdPidFile={HOME}/slurm/%n.pid
SlurmctldLogFile={HOME}/slurm/controller.log
SlurmdLogFile={HOME}/slurm/%n.log
NodeName=node[0-1] NodeHostname=rehearsal NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=2 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def main() -> None:
    services.prepare_sandbox()
    tools = layout.tools()
    (HOME / "slurm").mkdir()
    (HOME / "slurm.conf").write_text(_CONFIGURATION)
    # Slurm hands out a device file for each GPU, and never looks inside.
    (HOME / "gres.conf").write_text("Name=gpu File=/dev/zero\n")
    for name in _CLIENTS:
        mpi = (f"{key}={value}" for key, value in MPI_ENV.items())
        services.install(name, wrapper("env", f"SLURM_CONF={HOME}/slurm.conf", *mpi, *_AS_USER, tools / "bin" / name))
    for name in (*(f"{each}_perf" for each in NCCL_COLLECTIVES), *OSU_BENCHMARKS, "ucc_perftest"):
        services.install(name, benchmark_program())
    subprocess.run([tools / "bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", SSH_KEY], check=True)
    sshd = (
        f"AuthorizedKeysFile={SSH_KEY}.pub",
        "StrictModes=no",
        "PidFile=none",
        f"SetEnv=PATH={layout.BIN}:/usr/bin:/bin",
    )
    daemons = [
        [
            tools / "bin/sshd",
            "-D",
            "-f",
            "/dev/null",
            "-h",
            SSH_KEY,
            "-p",
            str(SSH_PORT),
            *(f"-o{each}" for each in sshd),
        ],
        [tools / "sbin/slurmctld", "-D"],
        *([tools / "sbin/slurmd", "-D", "-N", node] for node in NODES),
    ]
    processes = [subprocess.Popen([*_AS_USER, *map(str, argv)]) for argv in daemons]
    while all(process.poll() is None for process in processes):
        if not layout.READY.exists():
            idle = subprocess.run(
                ["sinfo", "--noheader", "--states=idle", "--format=%D"], capture_output=True, text=True
            )
            if idle.stdout.strip() == str(len(NODES)):
                layout.READY.touch()
        time.sleep(0.2)


if __name__ == "__main__":
    main()
