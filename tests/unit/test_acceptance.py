"""The report that someone signs: its first line, its rejected nodes, and the fleet behind them."""

import csv
import io
import re

import pytest
from judged_fleets import gpu_result, name_of

from fabricbench.report import plots
from fabricbench.report.fleet import checks_not_run
from fabricbench.report.html import to_html
from fabricbench.report.nodes import headline
from fabricbench.report.sheets import to_csv
from fabricbench.report.text import to_markdown, to_terminal
from fabricbench.results.merge import merge
from fabricbench.results.model import Fault, Finding, Host, Node, Pair, Result, Row, Table

PAIRS = [Pair(round=1, nodes=("n0", "n1"), outcome="good", busbw=180)]
COMMAND = f"kubectl label node {name_of(7)} cloud.google.com/fault-behavior=PERFORMANCE"


def fleet(*nodes, **keys):
    """Each node is its verdict, with its state after a space."""
    described = [dict(zip(("verdict", "state"), node.split(), strict=False)) for node in nodes]
    return Result(nodes=[Node(name=f"n{index}", **each) for index, each in enumerate(described)], **keys)


def hosts(number):
    return [Host(name=f"n{index}") for index in range(number)]


@pytest.mark.parametrize(
    ("result", "line"),
    [
        (fleet("pass", verdict="pass"), "1 of 1 nodes accepted"),
        (fleet("pass", "fail", verdict="fail"), "1 of 2 nodes accepted"),
        (fleet("fail", "fail", pairs=PAIRS), "0 of 2 nodes accepted"),
        (fleet("pass", "pass", verdict="fail"), "2 of 2 nodes accepted, but the verdict is fail"),
        (fleet("pass", "inconclusive missing", verdict="pass"), "1 of 2 nodes accepted: 1 missing"),
        (
            fleet("pass", "inconclusive", "inconclusive busy", "fail"),
            "1 of 4 nodes accepted: 1 rejected, 1 undecided, 1 not tested",
        ),
        (fleet("pass", "pass skipped", verdict="pass"), "2 of 2 nodes accepted (1 on an earlier check)"),
        (fleet("pass", verdict="pass", hosts=hosts(3)), "1 of 1 nodes accepted; 2 more not judged one by one"),
        (fleet("fail", hosts=hosts(32)), "1 of 32 nodes rejected; the rest were not judged one by one"),
        (fleet("fail"), "1 node rejected; the rest were not judged one by one"),
        (fleet(), ""),
    ],
)
def test_the_first_line_claims_no_more_than_was_judged(result, line):
    assert headline(result) == line


@pytest.mark.parametrize("form", [to_terminal, to_markdown])
def test_the_count_comes_first_then_the_rejected_node_then_the_fleet(form):
    text = form(gpu_result(32, weak={7}))
    assert text.splitlines()[0].removeprefix("## ") == "31 of 32 nodes accepted"
    in_order = [
        f"Rejected: {name_of(7)}",
        f"{7:032x}",
        "GPU 3, serial 1650000007003",
        "325 TFLOPS against a bar of 585, fleet median 650",
        COMMAND,
        "NVIDIA H100",
        "kernel log, on all 32 nodes",
        f"{8:032x}",
    ]
    places = [text.index(part) for part in in_order]
    assert places == sorted(places)


def test_the_fleet_s_figures_give_lowest_median_highest_and_bar():
    text = to_terminal(gpu_result(32, weak={7}))
    assert re.search(r"matmul +TFLOPS +256 +325 +6[45]\d(\.\d)? +66\d(\.\d)? +585 +1\n", text)


@pytest.mark.parametrize(("size", "weak", "most_lines"), [(1, 1, 30), (32, 1, 70), (1024, 3, 60), (1024, 1024, 450)])
def test_the_terminal_s_report_fits_120_columns_and_ends_with_the_verdict(size, weak, most_lines):
    lines = to_terminal(gpu_result(size, weak=range(weak))).splitlines()
    assert max(map(len, lines)) <= 120 and len(lines) < most_lines and lines[-1].startswith("Verdict: fail")
    assert ("Also rejected: 984 nodes (984 report). The CSV, JSON and page have each." in lines) == (weak == 1024)


def test_a_command_inside_advice_is_not_wrapped():
    result = fleet("fail")
    result.nodes[0].next_step = f"{'word ' * 18}`{COMMAND}`."
    assert COMMAND in to_terminal(result)


def test_the_csv_keeps_its_columns_and_leads_with_the_rejected_node():
    header, *rows = csv.reader(io.StringIO(to_csv(gpu_result(32, weak={7}))))
    assert ",".join(header[:19]) == (
        "run_id,run,figures,tool,benchmark,variant,mask,hosts,ranks,repeat,complete,"
        "size_bytes,time_us,busbw,in_place_busbw,mb_per_s,wrong,node,verdict"
    )
    first, second = (dict(zip(header, row, strict=True)) for row in rows[:2])
    expected = {"node": name_of(7), "physical_host": f"{7:032x}", "gpu": "3", "gpu_serial": "1650000007003"}
    expected |= {"check": "matmul", "value": "325.0", "bar": "585.0", "action": "report", "action_command": COMMAND}
    assert len(rows) == 32 and first | expected == first and first["summary"] == "31 of 32 nodes accepted"
    assert (second["action"], second["gpu"]) == ("none", "") and float(second["lowest_matmul"]) > 585


def test_the_fault_that_decides_the_action_is_named_first():
    faults = [
        Fault(kind="gpu", message="mild", action="reset", gpu=1),
        Fault(kind="wrong", message="x", action="report"),
    ]
    result = Result(nodes=[Node(name="n", verdict="fail", faults=faults)])
    assert next(csv.DictReader(io.StringIO(to_csv(result))))["why"] == "x; mild"


def test_a_merged_result_of_an_earlier_release_shows_the_figure_against_its_run_s_floor():
    slow = Node(name="n0", verdict="fail", fault="slow", busbw=80, evidence=["is slow"], report_command="kubectl x")
    health = Result(name="health", nodes=[slow], hosts=[Host(name="n0", physical_host="h9")], context={"floor": 150})
    health.pairs = [Pair(round=1, nodes=("n0", "n1"), outcome="slow", busbw=80)]
    text = to_terminal(merge([health, Result(name="sweep")]))
    assert all(part in text for part in ("h9", "busbw 80 GB/s against a bar of 150", "erases its local", "kubectl x"))


def test_a_finding_is_left_out_only_if_it_repeats_a_rejection():
    findings = [Finding(code="bad-node", message=f"{name} is odd.") for name in ("n0", "n01")]
    text = to_terminal(fleet("fail", findings=findings))
    assert "fail: n0 is odd" not in text and "fail: n01 is odd" in text


def test_checks_that_did_not_run_and_undecided_nodes_are_grouped():
    result = fleet(*["inconclusive missing"] * 100)
    for node in result.nodes:
        node.not_run, node.evidence = {"peer": "one GPU", "training": "one GPU"}, ["was never delivered"]
    result.nodes[5].not_run["dcgm"] = "no dcgmi"
    assert checks_not_run(result) == ["peer, training, on all 100 nodes: one GPU", "dcgm, on n5: no dcgmi"]
    assert to_terminal(result).count("was never delivered") == 1


def test_pairs_stand_exactly_on_their_rounds():
    pairs = [Pair(round=1 + n % 3, nodes=("a", "b"), outcome="good", busbw=n) for n in range(30)]
    ((_, figure),) = plots._figures(Result(pairs=pairs))
    assert {x for x, _ in figure.axes[0].collections[0].get_offsets()} == {1, 2, 3}


def test_plots_of_one_quantity_share_their_axis():
    def table(benchmark, busbw):
        rows = [Row(size_bytes=size, busbw=busbw, time_us=size / busbw) for size in (1024, 2048)]
        return Table(tool="nccl-tests", benchmark=benchmark, complete=True, rows=rows)

    result = Result(tables=[table("all_gather", 20), table("all_reduce", 400)], pairs=PAIRS)
    panels = [axes for _, figure in plots._figures(result) for axes in figure.axes]
    plots._share_y_axes(panels)
    assert len(panels) == 5 and len({(axes.get_ylabel(), axes.get_ylim()) for axes in panels}) == 2
    assert panels[0].get_ylim()[1] > 400


@pytest.mark.parametrize("form", [to_terminal, to_markdown, to_csv, to_html])
@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_node_2_comes_before_node_10(form, verdict):
    text = form(fleet(*[verdict] * 12).settle())
    assert text.index("n2") < text.index("n10") and text.rindex("n2") < text.rindex("n10")


def test_many_slow_gpus_do_not_hide_another_kind_of_fault():
    result = gpu_result(1, weak={0})
    (node,) = result.nodes
    node.faults = [*node.faults * 8, Fault(kind="wrong", message="GPU 9 gave wrong results", action="report", gpu=9)]
    assert "Fault   GPU 9 gave wrong results" in to_terminal(result) and "and 5 more" in to_terminal(result)


def test_the_fleet_s_median_is_the_one_that_a_fault_quotes():
    result = gpu_result(1)
    result.gpu_tests = result.gpu_tests[:2]
    result.gpu_tests[0].figures[0].value, result.gpu_tests[1].figures[0].value = 300, 700
    assert re.search(r"matmul +TFLOPS +2 +300 +700 +700 ", to_terminal(result))


@pytest.mark.parametrize("form", [to_terminal, to_markdown, to_html])
def test_a_report_says_when_the_test_ended(form):
    assert "ended 2027-01-15T08:00:00Z" in form(fleet("pass", context={"measured_until": 1.8e9}))
    assert "stack accept, ended 2026-01-01" in form(fleet("pass", stack="accept", finished="2026-01-01T00:00:00Z"))
