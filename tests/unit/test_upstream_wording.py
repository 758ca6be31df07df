"""Lines that Slurm, Pyxis, NCCL, UCC and RxDM print, in their old and new forms, and what we ask of those programs."""

import pytest
from conftest import FIXTURES, codes, settings_of
from fake_cluster import FakeClock
from transcripts import event

from fabricbench.collect.pyxis import pyxis_image
from fabricbench.collect.slurm import Allocation
from fabricbench.collect.slurm_cluster import Cluster
from fabricbench.collect.store import Destination, Store
from fabricbench.errors import BadInputError
from fabricbench.kinds.backend import Group
from fabricbench.results.judge import judge_log
from fabricbench.results.model import Result
from fabricbench.results.parse import parse_bytes
from fabricbench.results.signatures import signature_of
from fabricbench.runner.transcript import Transcript

STEP = "slurmstepd-node0: error: *** STEP 6.8 ON node0 CANCELLED AT 2026-12-26T12:54:37"
KILLED = "srun: error: node1: task 1: Killed"
EXITED = "srun: error: node1: task 1: Exited with exit code 3"
ABORTED = "srun: Job step aborted: Waiting up to 4 seconds for job step to finish."
CRASHED = "srun: error: node1: task 1: Segmentation fault"


def judged(*lines):
    result = Result(findings=judge_log(parse_bytes("\n".join([*lines, ""]).encode()), None)).settle()
    return result.verdict, codes(result)[0]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([f"{STEP} DUE TO PREEMPTION ***", KILLED], ("inconclusive", "slurm-preempted")),
        ([f"{STEP} DUE TO JOB REQUEUE ***", KILLED], ("inconclusive", "slurm-requeued")),
        ([f"{STEP} DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***"], ("inconclusive", "slurm-node-failure")),
        (["srun: error: Node failure on node1"], ("inconclusive", "slurm-node-failure")),
        ([f"{STEP} DUE to SIGNAL Terminated ***", KILLED], ("inconclusive", "step-cancelled")),
        ([f"{STEP} DUE TO TIME LIMIT ***"], ("fail", "timeout")),
        ([f"{STEP} DUE TO TASK FAILURE ***"], ("fail", "unknown-error")),
        ([ABORTED, KILLED, f"{STEP} DUE TO TASK FAILURE ***"], ("fail", "unknown-error")),
        ([KILLED, ABORTED], ("fail", "unknown-error")),
        ([ABORTED, EXITED], ("fail", "unknown-error")),
        # The rest are in the orders in which Slurm 22.05 printed them.
        ([f"{STEP} ***", KILLED], ("inconclusive", "step-cancelled")),
        ([ABORTED, f"{STEP} ***", KILLED], ("inconclusive", "step-cancelled")),
        ([f"{STEP} ***", ABORTED, KILLED], ("inconclusive", "step-cancelled")),
        ([ABORTED, KILLED, f"{STEP} ***"], ("inconclusive", "step-cancelled")),
        ([ABORTED, KILLED], ("inconclusive", "launcher-stopped")),
        (["srun: error: Slurm job 6 has expired"], ("inconclusive", "cancelled")),
        ([KILLED, f"{STEP} ***"], ("fail", "unknown-error")),
        ([CRASHED, f"{STEP} ***"], ("fail", "segfault")),
        # After MPI_Abort, Slurm cancels the step before it reports the rank.
        ([f"{STEP} ***", EXITED], ("fail", "unknown-error")),
    ],
)
def test_a_step_that_slurm_ended_is_inconclusive_unless_a_rank_failed(lines, expected):
    assert judged(*lines) == expected


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("NCCL WARN socketPollConnect to 10.0.0.2<1> failed : Connection refused", "peer-unreachable"),
        ("NCCL WARN ncclOsSocketPollConnect to 10.0.0.2<1> failed with error Connection refused", "peer-unreachable"),
        ("NCCL WARN ncclOsSocketStartConnect: connect returned No route to host", "peer-unreachable"),
        ("NCCL WARN Duplicate GPU detected : rank 0 and rank 1", "duplicate-gpu"),
        ("NCCL WARN Multiple ranks detected using the same GPU", "duplicate-gpu"),
        ("NCCL WARN Multiple Ranks are using the same GPU/Partition.", "duplicate-gpu"),
        ("NCCL WARN NET/IB: Got CQE with error", "rdma-link"),
        ("slurmstepd: error: pyxis: failed to import docker image: ubuntu", "image-import"),
        ("srun: unrecognized option '--container-image=ubuntu'", "no-pyxis"),
        ("ucc_perftest: invalid option -- 'f'", "old-ucc"),
        ("Failed to initialize DXS client on 10.0.0.2 with status timeout", "dead-nic"),
        ("Incorrect number of fabric NICs detected: 7.", "dead-nic"),
    ],
)
def test_a_line_names_its_cause(line, code):
    assert signature_of(line).code == code


WARNINGS = ["vm:1:2 [0] init.cc:7 NCCL WARN slow", "vm:1:2 [0] init.cc:7 (initTransportsRank) NCCL WARN slow"]


@pytest.mark.parametrize("warning", WARNINGS)
def test_a_flood_of_warnings_is_rationed(warning):
    kept = bytearray()
    transcript = Transcript(kept.extend, 0)
    for _ in range(60_000):
        transcript.output(warning.encode())
    assert 1_000_000 < len(kept) < 1_100_000


@pytest.mark.parametrize("warning", WARNINGS)
def test_a_row_that_a_warning_interrupts_is_kept(warning):
    log = (FIXTURES / "gpu/two-ranks-sockets.log").read_text().replace("[1,0]<stdout>:", "")
    (table,) = parse_bytes(log.encode()).tables
    row = next(line for line in log.splitlines() if line.split()[:1] == [str(table.rows[1].size_bytes)])
    cells = row.split()
    broken = f"  {'  '.join(cells[:5])}  {warning}\n  {'  '.join(cells[5:])}"
    assert parse_bytes(log.replace(row, broken).encode()).tables[0].rows == table.rows


def on_slurm(slurm=None, **run):
    return settings_of(slurm=slurm or {}, runs=[{"name": "a", "kind": "ucc", **run}])


@pytest.mark.parametrize("factor", [2, 4])
def test_ucc_gets_the_option_that_old_releases_lack_only_when_it_is_needed(factor):
    assert ("-f" in on_slurm(stepFactor=factor).workloads[0].launches(2)[0]["argv"]) == (factor != 2)


@pytest.mark.parametrize(
    ("key", "options", "advice"),
    [
        ("sallocOptions", ["--qos", "high"], "--qos=high"),
        ("sallocOptions", "--qos high", "--qos=high"),
        ("sallocOptions", ["--partition=gpu"], "slurm.partition"),
        ("sallocOptions", ["-N4"], "nodes"),
        ("sallocOptions", ["--comment=mine"], "found again"),
        ("sallocOptions", "--qos=high --constraint=ib", "item of its own"),
        ("sallocOptions", ["--clusters=b"], "found again"),
        ("srunOptions", ["--output=/dev/null"], "what srun prints"),
        ("srunOptions", ["--out=/dev/null"], "what srun prints"),
        ("srunOptions", ["--mpi=pmi2"], "slurm.pmi"),
    ],
)
def test_an_option_that_slurm_would_misread_or_that_is_ours_is_refused(key, options, advice):
    with pytest.raises(BadInputError, match=f"slurm.{key}.*{advice}"):
        on_slurm({key: options})


@pytest.mark.parametrize(
    ("image", "spelt"),
    [
        ("example.com/a/b:1", "example.com#a/b:1"),
        ("docker.io/a/b:1", "registry-1.docker.io#a/b:1"),
        ("docker.io/ubuntu", "registry-1.docker.io#library/ubuntu"),
        *((same, same) for same in ("example.com#a/b:1", "ubuntu:22.04", "/images/ucc.sqsh", "./ucc.sqsh")),
    ],
)
def test_pyxis_gets_its_own_spelling_of_an_image(image, spelt):
    assert pyxis_image(image) == spelt


def test_a_command_that_the_runner_quotes_is_no_error():
    said = event("launch", command="ssh -o LogLevel=ERROR host 'echo NCCL '", **on_slurm().workloads[0].launches(2)[0])
    assert not parse_bytes(f"{said}\n".encode()).sections[-1].matches


def commands_on_slurm(monkeypatch, tmp_path, slurm=None, **run):
    """What one whole allocation asks of Slurm."""
    asked, (workload,) = [], on_slurm(slurm, **run).workloads
    monkeypatch.setattr(Cluster, "ask", lambda _, *argv, **__: asked.append(argv) or "node0 node1")
    monkeypatch.setattr(Cluster, "jobs_tagged", lambda *_: ["7"])
    monkeypatch.setattr(Cluster, "release", lambda *_: None)
    monkeypatch.setattr(Cluster, "reach", lambda _, argv: asked.append(argv) or ["true"])
    store = Store(Destination.at("test", str(tmp_path), None, ()), "run", "")
    allocation = Allocation("token", workload, store, FakeClock(1))
    allocation.run(Group(allocation.gather().ready, workload.launches(2)))
    allocation.release(finished=True)
    return asked


@pytest.mark.parametrize("option", ["--mem=8G", "--mem-per-gpu=8G", "--qos=high"])
def test_all_memory_is_asked_for_unless_the_user_asks_for_some(monkeypatch, tmp_path, option):
    salloc, *_ = commands_on_slurm(monkeypatch, tmp_path, {"sallocOptions": [option]})
    assert "--exclusive" in salloc and ("--mem=0" in salloc) == (option == "--qos=high")


def test_an_option_that_lacks_its_value_cannot_swallow_the_only_comment(monkeypatch, tmp_path):
    salloc, *_ = commands_on_slurm(monkeypatch, tmp_path, {"sallocOptions": ["-J"]})
    assert salloc[-3:] == ("--comment=token", "-J", "--comment=token")


def test_a_container_is_named_after_its_job_and_removed(monkeypatch, tmp_path):
    *_, launch, removal = commands_on_slurm(monkeypatch, tmp_path, image="ubuntu")
    assert "--container-name=fabricbench-7" in launch
    assert removal[-4:] == ("enroot", "remove", "-f", "pyxis_fabricbench-7")
