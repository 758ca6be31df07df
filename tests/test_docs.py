import re
import runpy

import pytest
from conftest import ROOT

from fabricbench.plan import graph
from fabricbench.project import Stack

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [
    (page.name, text) for page in PAGES for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
]


@pytest.mark.parametrize(("page", "example"), EXAMPLES, ids=[page for page, _ in EXAMPLES])
def test_a_settings_example_gives_a_graph_with_its_pools_and_runs(page, example, tmp_path):
    (file := tmp_path / "Pulumi.example.yaml").write_text(example)
    settings = Stack("example", file, ROOT).offline_settings()
    plan = graph.plan(settings, ROOT)
    assert {*plan["pools"], *plan["runs"]} <= {each["name"] for each in plan["resources"]}
    assert (plan["pools"] or plan["runs"]) and plan["warnings"] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current_and_links_lead_somewhere(page):
    text = page.read_text()
    assert runpy.run_path(str(ROOT / "docs/generate.py"))["rendered"](text) == text, "run: make docs"
    for path, anchor in re.findall(r"\]\((?!https)([^)#]+)#?([^)]*)\)", text):
        assert (target := page.parent / path).exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower().replace("'", "")
