"""Runs on a real slurmctld and two slurmd, reached over real ssh."""

import json
import sys

import pytest
from conftest import Stage, codes, mega, read_until, settings_of
from test_faults import kill_the_update

from fabricbench.rehearsal import layout
from fabricbench.rehearsal.slurm import SSH_KEY, SSH_PORT

AWKWARD = "a b; $(touch /tmp/x) `touch /tmp/x` '\"\\"
KNOWN_HOSTS = layout.HOME / "known_hosts"
OVER_SSH = {
    "ssh": "user@localhost",
    "sshOptions": ["-p", SSH_PORT, "-i", str(SSH_KEY), f"-oUserKnownHostsFile={KNOWN_HOSTS}"],
}
slow = pytest.mark.slow


def config(slurm=OVER_SSH, **run):
    run = {"name": "ucc", "kind": "ucc", "gpusPerNode": 1, "maxBytes": "8K", "iters": 3, **run}
    return {"fabricbench:slurm": slurm, "fabricbench:runs": [run]}


@pytest.fixture(scope="module")
def cluster():
    with Stage(config(), previews=False) as stage:
        stage.write(KNOWN_HOSTS, f"[localhost]:{SSH_PORT} {stage.path(f'{SSH_KEY}.pub').read_text()}")
        # Someone else's job, of the same name as ours.
        stage.run("sbatch", "--hold", "--job-name=fabricbench-ucc", "--wrap=true")
        stage.run("mkdir", "../own")
        yield stage


@pytest.fixture
def stage(cluster):
    yield cluster
    cluster.destroy()
    assert queue(cluster) == ["1"]


def queue(stage):
    return stage.run("squeue", "--noheader", "--format=%A").stdout.split()


def with_program(stage, script, **run):
    stage.write(layout.HOME / "own/ucc_perftest", f"#!/bin/sh\n{script}\n")
    stage.configure(config(binDir=f"{layout.HOME}/own", **run))


@slow
def test_a_run_over_ssh_passes_with_its_text_intact_and_a_preview_allocates_nothing(stage):
    notes = 'printf %s "$NOTE" >/tmp/note; echo $FROM_SRUN >/tmp/srun'
    options = {"sallocOptions": ["--job-name=theirs"], "srunOptions": "--export=ALL,FROM_SRUN=yes"}
    with_program(stage, f'{notes}; exec ucc_perftest "$@"', slurm=OVER_SSH | options, env={"NOTE": AWKWARD})
    assert stage.pulumi("preview").returncode == 0 and stage.run("scontrol", "show", "job", "2").returncode != 0
    done = stage.up()
    assert done.returncode == 0, done.stdout
    result = stage.latest()
    assert [row.size_bytes for row in result.tables[0].rows] == [2048, 4096, 8192]
    assert [host.name for host in result.hosts] == ["node0", "node1"] and queue(stage) == ["1"]
    assert stage.path("/tmp/note").read_text() == AWKWARD and not stage.path("/tmp/x").exists()
    # Both CPUs of both nodes, although a rank takes one.
    job = stage.run("scontrol", "show", "job", result.context["slurm_job"]).stdout.split()
    assert {"NumCPUs=4", "MinMemoryNode=0", "JobName=theirs"} <= set(job), job
    assert stage.path("/tmp/srun").read_text() == "yes\n"
    assert "Authorised" not in stage.path(layout.PROJECT / result.context["folder"] / "run.log").read_text()


@slow
@pytest.mark.parametrize(
    ("script", "run", "code"),
    [
        # This option lacks its value, and so takes the next word.
        ("exit 3", {"slurm": OVER_SSH | {"sallocOptions": ["--job-name"]}}, "unknown-error"),
        ("sleep 600", {}, "timeout"),
        ("true", {"image": "example.com/ucc:1"}, "no-pyxis"),
        ("true", {"slurm": OVER_SSH | {"srunOptions": ["--nonsense"]}}, "srun-option"),
    ],
)
def test_the_allocation_is_released_after_a_failure_and_a_time_out(cluster, script, run, code):
    with_program(cluster, script, timeout="3s", **run)
    assert cluster.up().returncode != 0
    assert (codes(cluster.latest())[0], queue(cluster)) == (code, ["1"])


@slow
@pytest.mark.parametrize("then_up", [True, False])
def test_the_next_up_or_destroy_releases_what_a_killed_update_held(stage, then_up):
    with_program(stage, "sleep 600")
    process = stage.start_up()
    read_until(process, "measuring in job")
    kill_the_update(stage, process)
    assert len(queue(stage)) == 2
    if then_up:
        with_program(stage, 'exec ucc_perftest "$@"')
        assert stage.up().returncode == 0 and queue(stage) == ["1"]


@slow
def test_an_unknown_host_key_is_refused_and_nccl_runs_through_a_wrapper(stage):
    unknown = ["-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", *OVER_SSH["sshOptions"]]
    stage.configure(config({**OVER_SSH, "sshOptions": unknown}))
    stage.up()
    assert "Host key verification failed" in stage.latest().findings[0].evidence
    stage.configure(config({"wrapper": ["sh", "-c"]}, kind="nccl", minBytes="4K"))
    done = stage.up()
    assert done.returncode == 0, done.stdout
    assert [(table.tool, table.hosts) for table in stage.latest().tables] == [("nccl-tests", 2)] * 2


@slow
def test_a_user_s_filters_and_chatter_hide_nothing_and_a_cancelled_job_is_inconclusive(stage):
    login = "echo Welcome back; echo Motd >&2; export SQUEUE_PARTITION=other SQUEUE_STATES=PD SCANCEL_PARTITION=other"
    wrapper = {"wrapper": ["sh", "-c", f'{login}; eval "$0"'], "exclusive": False}
    stage.write(layout.HOME / "own/ucc_perftest", "#!/bin/sh\ntouch /tmp/began; exec sleep 600\n")
    stage.configure(config(wrapper, binDir=f"{layout.HOME}/own"))
    process = stage.start_up()
    job = read_until(process, "measuring in job").split()[-1]
    assert "NumCPUs=2 " in stage.run("scontrol", "show", "job", job).stdout
    stage.run("timeout", "30", "sh", "-c", f"until [ -e /tmp/began ]; do sleep 0.1; done; scancel {job}.0")
    process.communicate()
    result = stage.latest()
    assert (result.verdict, queue(stage)) == ("inconclusive", ["1"]), result.findings
    # slurmstepd's own line is lost when srun closes the output first.
    assert codes(result)[0] in ("step-cancelled", "launcher-stopped")
    assert [host.name for host in result.hosts] == ["node0", "node1"]


@slow
def test_open_mpi_starts_more_nodes_than_its_own_limit_of_connections(cluster):
    """That limit is 128. At 1, three nodes show the same hang."""
    options = (
        f"HostName localhost\nPort {SSH_PORT}\nUser user\nIdentityFile {SSH_KEY}\nUserKnownHostsFile {KNOWN_HOSTS}"
    )
    cluster.write(layout.HOME / "own/ssh_config", options)
    script = f"""
import json, os, pathlib, subprocess, sys
from fabricbench.runner import launchers
plan, env = json.loads(sys.argv[1]), dict(os.environ, PRTE_MCA_plm_ssh_num_concurrent="1")
launch = dict(plan["launches"][0], argv=["echo", "joined"])
argv, env = launchers.mpirun(plan, launch, "abc", pathlib.Path("{layout.HOME}/own"), env)
subprocess.run(["timeout", "--signal=KILL", "30", *argv], env=env)
"""
    keys = mega({"machineType": "g4-standard-48", "nodes": 3})
    plan = settings_of(**keys).workloads[0].plan() | {"interface": ""}
    done = cluster.run(sys.executable, "-c", script, json.dumps(plan))
    assert done.stdout.count("joined") == 3, done.stdout
