"""The probe's output in the forms that people keep it in, and beside other programs' output."""

import gzip
import json

import pytest
from conftest import FIXTURES
from probe_logs import probe_log

from fabricbench.cli import main
from fabricbench.cli.report import judge_files
from fabricbench.errors import BadInputError
from fabricbench.report.bundle import bundle_of
from fabricbench.results import files
from fabricbench.results.probes import passes
from fabricbench.runner.transcript import MARKER

WRONG = probe_log("bad", outcomes={(2, "matmul"): {"wrong": 1}})
DONE = (MARKER + json.dumps({"event": "done", "time": 1, "launches": 0}) + "\n").encode()
TIME = "2026-01-01T00:00:00Z"


def export(**logs):
    entries = [
        {"timestamp": TIME, "textPayload": line, "resource": {"labels": {"pod_name": pod}}}
        for pod, log in logs.items()
        for line in log.decode().splitlines()
    ]
    return json.dumps(entries).encode()


def docker(log):
    records = ({"log": line, "stream": "stdout", "time": TIME} for line in log.decode().splitlines(keepends=True))
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def judged(tmp_path):
    def judge(*logs):
        for number, log in enumerate(logs):
            (tmp_path / f"{number}.log").write_bytes(log)
        return judge_files([str(tmp_path / f"{number}.log") for number in range(len(logs))], None, None)

    return judge


@pytest.mark.parametrize(
    "dress", [docker, lambda log: export(pod=log), lambda log: b"Collecting torch\n" * 10**5 + log]
)
def test_it_is_judged_and_bundled_in_any_form_of_log(judged, tmp_path, dress):
    result = judged(dress(WRONG + DONE))
    assert [finding.code for finding in result.findings] == ["bad-node"]
    assert bundle_of(result, [str(tmp_path / "0.log")]).notes == ["The bundle holds 1 rejected node."]


def test_the_pods_of_an_export_are_one_fleet(judged):
    slow = probe_log("c", slow={(gpu, "matmul"): 0.85 for gpu in range(8)})
    result = judged(export(a=probe_log("a") + DONE, b=probe_log("b") + DONE, c=slow, sidecar=b"ready\n"))
    assert [node.verdict for node in result.nodes] == ["pass", "pass", "inconclusive"]
    assert [finding.code for finding in result.findings] == ["measure-again"]


@pytest.mark.parametrize("name", ["gpu/plugin-missing.log", "gpu/runner-plugin.log", "real/osu_bw.log"])
def test_a_benchmark_in_the_same_log_is_judged_too(judged, name):
    benchmark = (FIXTURES / name).read_bytes()
    alone = judged(benchmark)
    for log in (probe_log("a") + benchmark, benchmark + probe_log("a")):
        both = judged(log, probe_log("b"))
        assert (both.verdict, len(both.tables), len(both.nodes)) == (alone.verdict, len(alone.tables), 2)


def test_a_node_stays_in_the_result_when_the_log_s_start_is_lost(judged):
    result = judged(probe_log("a").split(b"\n", 5)[5] + probe_log("b"))
    assert [node.verdict for node in result.nodes] == ["inconclusive", "pass"]


def test_a_cut_archive_does_not_pass_among_other_logs(judged):
    result = judged(gzip.compress(probe_log("a"))[:-4], probe_log("b"))
    assert result.verdict == "inconclusive" and "cut off" in result.findings[-1].message


def test_too_much_of_it_is_refused(judged, monkeypatch):
    for module in (files, passes):
        monkeypatch.setattr(module, "MAX_BYTES", 1000)
    with pytest.raises(BadInputError, match="over the limit"):
        judged(WRONG)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["p.pyz", "--dcgm", "2", "--node", "a b"], "python3 p.pyz '--node=a b' --dcgm=2"),
        (["new/"], "needs a file's name"),
        (["-"], "needs a file's name"),
        (["/dev/null/p.pyz"], "cannot write"),
    ],
)
def test_saving_the_probe_refuses_what_it_cannot_do(tmp_path, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(tmp_path)
    assert main(["probe", "--save", *arguments]) == 2
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())
