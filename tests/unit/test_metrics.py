"""`report --metrics`, and the alert rules of the docs."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from conftest import FIXTURES, ROOT, fabricbench
from judged_fleets import gpu_result, name_of
from prometheus_client.parser import text_string_to_metric_families

from fabricbench.cli.report import judge_files
from fabricbench.report.metrics import to_metrics
from fabricbench.results.merge import merge
from fabricbench.results.model import Node, Pair, Result, Row, Table
from fabricbench.units import DAY, HOUR

NEW_YEAR = 1_767_225_600
needs_promtool = pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH")


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def values(result, name, by, **labels):
    found = [each for each in samples(to_metrics(result)) if each.name == f"fabricbench_{name}"]
    return {each.labels[by]: each.value for each in found if labels.items() <= each.labels.items()}


def health(*nodes, verdict="pass", **keys):
    keys = {"name": "health", "stack": "prod", "run_id": "20260101T000000Z-health-ab12"} | keys
    return Result(verdict=verdict, nodes=list(nodes), **keys)


def test_only_a_node_that_was_tested_and_passed_looks_like_a_pass():
    states = ("busy", "lost", "missing", "never-started", "sidecar-stopped")
    result = health(
        Node(name="good", verdict="pass", busbw=185.5),
        Node(name="bad", verdict="fail", action="report"),
        Node(name="xid", verdict="fail", state="never-started", action="reboot"),
        Node(name="unsure", verdict="inconclusive"),
        Node(name="skipped", verdict="pass", state="skipped"),
        *(Node(name=state, verdict="inconclusive", state=state) for state in states),
    )
    given = {
        verdict: {node for node, value in values(result, "node_verdict", "node", verdict=verdict).items() if value}
        for verdict in ("pass", "fail", "inconclusive", "untested")
    }
    assert given == {
        "pass": {"good"},
        "fail": {"bad", "xid"},
        "inconclusive": {"unsure"},
        "untested": {"skipped", *states},
    }
    assert values(result, "node_last_check_timestamp_seconds", "node") == dict.fromkeys(
        ("good", "bad", "xid"), NEW_YEAR
    )
    assert values(result, "node_action", "action") == {"report": 1, "reboot": 1}
    assert values(result, "node_bus_bandwidth_bytes_per_second", "node") == {"good": 185.5e9}


def test_a_run_that_decided_nothing_says_so_and_when():
    result = health(verdict="inconclusive", finished="2026-01-01T01:00:00Z")
    assert values(result, "verdict", "verdict") == {"pass": 0, "fail": 0, "inconclusive": 1}
    assert values(result, "last_check_timestamp_seconds", "run") == {"health": NEW_YEAR + HOUR}


def test_a_gpu_s_figures_are_in_base_units_beside_its_serial_number():
    result, gpu = gpu_result(2, weak={1}), {"node": name_of(1), "gpu": "3"}
    assert values(result, "gpu_compute_flops", "check", **gpu) == {"matmul": 325e12}
    assert values(result, "gpu_bandwidth_bytes_per_second", "check", **gpu)["memory"] == pytest.approx(3e12, rel=0.02)
    assert values(result, "gpu_bar_ratio", "check", **gpu)["matmul"] == 325 / 585
    assert values(result, "gpu_verdict", "verdict", **gpu) == {"pass": 0, "fail": 1, "inconclusive": 0}
    assert values(result, "gpu_info", "serial", **gpu) == {"1650000001003": 1}


def test_a_sweep_gives_its_whole_repeats_and_a_fast_one_hides_no_slow_one():
    def table(busbw, benchmark="all_reduce", complete=True):
        rows = [Row(size_bytes=1, busbw=1), Row(size_bytes=8, busbw=busbw)]
        return Table(tool="nccl-tests", benchmark=benchmark, complete=complete, rows=rows)

    tables = [table(900, complete=False), table(100), table(110), table(180), table(20, ""), table(90, "")]
    found = values(Result(tables=tables), "bus_bandwidth_bytes_per_second", "benchmark", size_bytes="8")
    assert found == {"all_reduce": 110e9, "": 20e9}


def test_a_repeated_run_does_not_make_an_old_check_look_fresh():
    nodes = [Node(name=name, verdict="pass") for name in "ab"]
    old = health(*nodes, pairs=[Pair(round=1, nodes=("a", "b"), outcome="good")])
    merged = merge([old, Result(name="sweep", run_id="20260102T000000Z-sweep-ab12", verdict="pass")])
    times = {"health": NEW_YEAR, "sweep": NEW_YEAR + DAY, "(all)": NEW_YEAR + DAY}
    assert values(merged, "last_check_timestamp_seconds", "run") == times
    assert values(merged, "node_last_check_timestamp_seconds", "node") == {"a": NEW_YEAR, "b": NEW_YEAR}


def test_runs_keep_their_names_when_report_merges_them(tmp_path):
    for result in (gpu_result(1), health(Node(name="a", verdict="pass"))):
        result.context["settings"] = {"name": result.name}
        (tmp_path / result.name).write_text(result.to_json())
    merged = judge_files([str(tmp_path / "gpus"), str(tmp_path / "health")], None, None)
    assert {each.labels["run"] for each in samples(to_metrics(merged))} == {"(all)", "gpus", "health"}


def test_a_name_stays_text_and_a_log_claims_no_time():
    name = 'a"} 1\\ é'
    result = Result(nodes=[Node(name=f"{name}\nup 1", verdict="pass")])
    assert values(result, "node_verdict", "node", verdict="pass") == {f"{name} up 1": 1}
    assert "timestamp" not in to_metrics(result)


def test_the_command_writes_a_rehearsal_of_version_1_as_such(tmp_path):
    done = fabricbench("report", FIXTURES / "format-1", "--metrics", tmp_path / "out.prom")
    found = samples((tmp_path / "out.prom").read_text())
    assert done.returncode == 1 and "Verdict: fail" in done.stdout
    assert {(each.labels["rehearsal"], each.timestamp) for each in found} == {("true", None)}
    assert [each.labels["node"] for each in found if each.labels.get("action") == "report"] == ["gke-mega-1"]


def test_it_imports_nothing_that_a_small_pod_lacks():
    code = "import sys, fabricbench.report.metrics; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT).stdout.split()
    assert "prometheus_client" in loaded
    assert not {"matplotlib", "numpy", "jinja2", "pulumi", "kubernetes", "msgspec", "grpc"} & set(loaded)


def test_the_docs_list_each_metric():
    from fabricbench.report.metrics import _HELP

    rows = re.findall(r"^\| (`[^|]*) \|", (ROOT / "docs/monitoring.md").read_text().partition("### Alerts")[0], re.M)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == set(_HELP)


@needs_promtool
def test_promtool_finds_no_fault_in_the_names():
    text = to_metrics(merge([gpu_result(2, weak={1}), judge_files([str(FIXTURES / "format-1")], None, None)]))
    done = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def scenario(nights, hour, firing):
    """Each night's result is scraped every five minutes for a day. `firing` has the labels of each alert."""
    series = {}
    for night, result in enumerate(nights):
        for line in to_metrics(result).splitlines() if result else ():
            if not line.startswith("#"):
                name, _, value = line.rpartition(" ")
                series.setdefault(name, ["_x288"] * len(nights))[night] = f"{value}+0x287"
    summaries = {
        "NodeRejected": "a failed its check",
        "CheckStopped": "health has given no result for over a day",
        "CheckNotPassing": "health has not passed for three nights",
    }
    expected = {
        alert: [
            {
                "exp_labels": {"stack": "prod", "run": "health", **labels},
                "exp_annotations": {"summary": summaries[alert]},
            }
        ]
        for alert, labels in firing.items()
    }
    return {
        "interval": "5m",
        "input_series": [{"series": name, "values": " ".join(each)} for name, each in series.items()],
        "alert_rule_test": [
            {"eval_time": f"{hour}h", "alertname": alert, "exp_alerts": expected.get(alert, [])} for alert in summaries
        ],
    }


@needs_promtool
def test_the_alerts_fire_and_stay_quiet_when_they_should(tmp_path):
    def night(number, verdict="pass", state="tested", **keys):
        node = Node(name="a", verdict=verdict, state=state)
        return health(node, verdict=verdict, finished=f"1970-01-0{number + 1}T00:00:01Z", **keys)

    busy = [night(number, "inconclusive", "busy") for number in range(3)]
    tests = [
        scenario([night(0), night(1), night(2)], 71, {}),
        scenario([night(0), night(1, "fail")], 25, {"NodeRejected": {"node": "a"}}),
        scenario([night(0, "fail"), night(1)], 25, {}),
        scenario([night(0), night(0)], 25, {}),
        scenario([night(0), night(0)], 27, {"CheckStopped": {}}),
        scenario([night(0), None], 25, {"CheckStopped": {}}),
        scenario([night(0, "fail", cpu_figures=True)], 1, {"CheckStopped": {}}),
        scenario([*busy[:2], night(2)], 50, {}),
        scenario(busy, 50, {"CheckNotPassing": {"verdict": "pass"}}),
    ]
    (rules,) = re.findall(r"```yml\n(.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.DOTALL)
    (tmp_path / "rules.yml").write_text(rules)
    document = {"rule_files": ["rules.yml"], "evaluation_interval": "5m", "tests": tests}
    (tmp_path / "tests.yml").write_text(json.dumps(document))
    done = subprocess.run(["promtool", "test", "rules", "tests.yml"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
