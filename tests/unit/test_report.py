"""`fabricbench report`, and each form of report."""

import csv
import io
import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from conftest import FIXTURES, cannot_run, fabricbench, shared
from judged_fleets import gpu_result
from playwright.sync_api import sync_playwright

from benchmarks.health import Fleet, check
from fabricbench.report.html import to_html
from fabricbench.report.sheets import to_csv, to_junit
from fabricbench.report.text import to_markdown, to_terminal
from fabricbench.results.files import open_result
from fabricbench.results.model import Finding, Host, Pair, Result

LOG = FIXTURES / "gpu/two-ranks-sockets.log"
HOSTILE = '=cmd|"/C calc"!A0 <script>document.title="owned"</script> [a](b) @all $x$ \x1b[2J\n# h'


def test_exit_codes_and_standard_input():
    done = fabricbench("report", "-", "--json", input=LOG.read_text())
    result = json.loads(done.stdout)
    assert (done.returncode, result["schema"], result["verdict"]) == (0, 1, "pass")
    assert result["tables"][0]["rows"][-1] | {"size_bytes": 1 << 26, "busbw": 1.83} == result["tables"][0]["rows"][-1]
    failed = fabricbench("report", LOG, "--machine", "a3-megagpu-8g")
    assert failed.returncode == 1 and "Using network Socket" in failed.stdout and "Next:" in failed.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.log"], "Cannot read absent.log"),
        ([LOG, "--machine", "a3-mega"], "Did you mean a3-megagpu-8g?"),
        ([LOG, "--json", "--csv", "-"], "both want standard output"),
        ([LOG, "--html", LOG], "would overwrite an input"),
        ([LOG, "--baseline", "README.md"], "holds no whole table"),
    ],
)
def test_bad_input_exits_2_with_its_cause(arguments, cause):
    done = fabricbench("report", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr and "Traceback" not in done.stderr


def test_a_saved_result_is_a_baseline_for_a_raw_log(tmp_path):
    faster = open_result(str(LOG))
    for row in faster.tables[0].rows:
        row.time_us *= 0.8
    (baseline := tmp_path / "before.json").write_text(faster.to_json())
    done = fabricbench("report", LOG, "--baseline", baseline)
    assert done.returncode == 1 and "20.0% slower than the baseline" in done.stdout
    assert fabricbench("report", LOG, "--baseline", LOG).returncode == 0


def test_two_mpis_are_set_side_by_side():
    text = to_terminal(open_result(str(next(shared("seeds").glob("004_*")))))
    assert re.search(r" 1 B +1\.61 +2\.46 +1\.53x", text) and re.search(r"4 MiB +177\.15 +522\.29 +2\.95x", text)


@pytest.fixture(scope="module")
def hostile():
    result = open_result(str(LOG))
    result.name = result.tables[0].benchmark = result.context["user"] = HOSTILE
    result.findings.append(Finding(code="x", message=HOSTILE, evidence=HOSTILE))
    return result.settle()


def test_users_text_stays_text(hostile):
    cells = [cell for row in csv.reader(io.StringIO(to_csv(hostile))) for cell in row]
    assert not [cell for cell in cells if cell.startswith("=")] and any("calc" in cell for cell in cells)
    assert "\x1b" not in to_terminal(hostile)
    assert not re.search(r"<script|(?<!\\)\]\(|@all|^# h", to_markdown(hostile), re.MULTILINE)
    assert "calc" in ElementTree.fromstring(to_junit(hostile)).find(".//failure").get("message")


@pytest.fixture(scope="module")
def show(tmp_path_factory):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        cannot_run("needs chromium on PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)

        def show(result):
            (file := tmp_path_factory.mktemp("page") / "report.html").write_text(to_html(result))
            page, requests = browser.new_page(viewport={"width": 1100, "height": 800}, offline=True), []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(file.as_uri())
            assert requests == [file.as_uri()]
            assert page.evaluate("document.documentElement.scrollWidth") <= 1100
            return page

        yield show


def test_the_page_leads_with_the_verdict_works_offline_and_runs_nothing(show, hostile):
    page = show(hostile)
    assert page.inner_text("body").startswith("Verdict: fail") and page.title() != "owned"
    assert page.locator("script").count() == 0 and page.locator("svg").first.bounding_box()["height"] > 200
    assert "bus bandwidth, GB/s" in page.locator("svg").first.text_content()


def test_the_map_of_a_thousand_nodes_fits_a_screen_and_leads_to_the_evidence(show):
    fleet = Fleet(1000, slow={"n0007", "n0500"})
    nodes, findings, _ = check(fleet)
    hosts = [Host(name=name, rack=rack) for name, rack in fleet.rack.items()]
    pairs = [Pair(round=1, nodes=("a", "b"), outcome="good", busbw=300 + n % 20) for n in range(500)]
    page = show(Result(nodes=nodes, findings=findings, hosts=hosts, pairs=pairs).settle())
    assert page.locator(".map a").count() == 1000 and page.locator(".map").bounding_box()["height"] < 700
    page.locator(".map a.fail").first.click()
    assert "n0007" in page.inner_text("tr:target") and "good before and after" in page.inner_text("tr:target")


@pytest.mark.parametrize(("size", "least_cell", "most_height"), [(4, 20, 200), (1024, 5, 900)])
def test_the_page_leads_with_the_rejected_node_and_maps_each_gpu(show, size, least_cell, most_height):
    page = show(gpu_result(size, weak={2}))
    assert page.inner_text("h1") == f"{size - 1} of {size} nodes accepted"
    rejected = page.locator(".rejected")
    assert "1650000002003" in rejected.inner_text() and rejected.bounding_box()["y"] < 250
    cell, tile = page.locator(".map i.fail"), page.locator(".map a.fail")
    assert page.locator(".map a i").count() == 8 * size and page.locator(".map section").count() == -(-size // 16)
    assert "GPU 3" in cell.get_attribute("title") and "✕" in tile.inner_text()
    assert cell.bounding_box()["height"] >= least_cell and page.locator(".map").bounding_box()["height"] < most_height


def test_a_node_s_text_stays_text(show):
    result = gpu_result(2, weak={0})
    node, host = result.nodes[0], result.hosts[0]
    node.name = host.name = host.rack = host.physical_host = host.gpus[3].serial = node.next_step = HOSTILE
    node.faults[0].message = node.not_run[HOSTILE] = result.gpu_tests[0].model = HOSTILE
    assert not [cell for row in csv.reader(io.StringIO(to_csv(result))) for cell in row if cell.startswith("=")]
    assert "\x1b" not in to_terminal(result) and show(result).locator("script").count() == 0
    assert not re.search(r"<script|(?<!\\)\]\(|@all|^# h", to_markdown(result), re.MULTILINE)
