"""The examples, and the README's lines of Python, against the built wheel."""

import json
import os
import re
import subprocess
import sys
import zipfile

import pytest
from conftest import ROOT, Stage, config_of, mega, typed_parts_of_gcp

from fabricbench.rehearsal import layout

pytestmark = pytest.mark.slow
EXAMPLES = ROOT / "examples"
# In a process of its own, because a process can import only one `fabricbench`.
_UNDER_MOCKS = """
import json, runpy, sys, mocked
made = mocked.run(lambda: runpy.run_path(sys.argv[1]) and None)
json.dump([[each.urn, each.type, each.inputs, each.request.provider] for each in made.registered], sys.stdout)
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    zipfile.ZipFile(next(folder.glob("*.whl"))).extractall(folder / "site")
    return folder / "site"


def python(installed, *arguments):
    env = {**os.environ, "PYTHONPATH": f"{installed}:{ROOT / 'tests/components'}"}
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=installed.parent, env=env, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return done.stdout


def test_the_wheel_has_every_component_and_says_that_it_is_typed(installed):
    def files(folder):
        found = {str(file.relative_to(folder)) for file in folder.rglob("*.*") if file.suffix in (".py", ".sh")}
        return {name for name in found if not name.startswith("v1/")}

    assert files(installed / "fabricbench/components") == files(ROOT / "components")
    assert (installed / "fabricbench/py.typed").exists()


def test_the_examples_pass_strict_mypy_and_a_wrong_argument_does_not(installed):
    # Nothing of our own configuration, except that it leaves out the services that nothing here uses.
    (config := installed.parent / "mypy.ini").write_text(
        "[mypy]\n[mypy-pulumi_gcp.*]\nfollow_imports = skip\n"
        f"[mypy-{','.join(typed_parts_of_gcp())}]\nfollow_imports = normal\n"
    )
    mypy = ("-m", "mypy", "--strict", f"--config-file={config}", f"--cache-dir={installed.parent / 'cache'}")
    for example in sorted(EXAMPLES.glob("*/__main__.py")):
        assert b"Success" in python(installed, *mypy, example)
    with pytest.raises(AssertionError, match='Extra key "max_byte"'):
        python(
            installed, *mypy, "-c", 'from fabricbench import components\ncomponents.UccBenchmark("a", {"max_byte": ""})'
        )


def test_two_clusters_share_no_urn_no_name_and_no_provider(installed):
    made = json.loads(python(installed, "-c", _UNDER_MOCKS, EXAMPLES / "two-clusters/__main__.py"))
    assert len({urn for urn, *_ in made}) == len(made)
    in_google = [(type_, inputs["name"]) for _, type_, inputs, _ in made if type_.startswith("gcp:compute")]
    assert len(set(in_google)) == len(in_google) == 2 * (5 + 3 * 8)
    for urn, type_, _, provider in made:
        if type_.startswith(("gcp:", "kubernetes:")):
            assert provider.split("::")[3] == urn.split("::")[3].partition("-")[0], urn
    regions = {inputs["location"] for _, type_, inputs, _ in made if type_.endswith(":NodePool")}
    assert regions == {"us-central1", "europe-west4"}


def test_the_python_in_the_docs_registers_a_run(installed):
    pages = [ROOT / "README.md", ROOT / "docs/components.md"]
    snippets = [text for page in pages for text in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(snippets) == 2
    for snippet in snippets:
        (file := installed.parent / "snippet.py").write_text(snippet)
        assert b"fabricbench:Gate" in python(installed, "-c", _UNDER_MOCKS, file)


def test_on_a_team_s_own_cluster_a_pass_a_failure_and_a_rerun(installed):
    # The stack's settings only choose which stand-in images the sandbox has.
    with Stage(config_of(**mega()), also_share=(installed,)) as stage:
        stage.run("rm", "-r", "components", "stacks")
        stage.write(layout.PROJECT / "__main__.py", (EXAMPLES / "own-cluster/__main__.py").read_text())
        stage.configure(config_of(nccl={"gpus_per_node": 1, "max_bytes": "1M", "cpus": "none"}))

        def up(*flags):
            path = f"PYTHONPATH={installed}:{layout.STARTUP}"
            done = stage.run("env", path, "pulumi", "up", "--yes", "--non-interactive", *flags)
            assert "Traceback" not in done.stdout, done.stdout
            return done.returncode == 0, stage.outputs().get("verdict"), done.stdout

        def measured():
            return len(list(stage.path(layout.PROJECT / "results").glob("*/report.html")))

        *ended, said = up()
        assert (ended, measured()) == ([True, "pass"], 1) and "busbw GB/s" in said, said
        assert up("--expect-no-changes", "--skip-preview")[:2] == (True, "pass")

        stage.set_fault("sockets")
        stage.set("nccl.rerun", "monday")
        *ended, said = up()
        assert (ended, measured()) == ([False, "fail"], 2) and "nccl: fail. NCCL used plain sockets" in said, said
        stage.clear_fault("sockets")
        *ended, said = up()
        assert (ended, measured()) == ([False, "fail"], 2) and "This is an old result" in said, said

        stage.set("nccl.rerun", "tuesday")
        assert (up("--skip-preview")[:2], measured()) == ((True, "pass"), 3)
        stage.destroy()
