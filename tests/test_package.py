"""The package as it is installed, the diff as a pull request gets it, and the workflows."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from conftest import ROOT, cannot_run, fabricbench, typed_parts_of_gcp
from packaging.requirements import Requirement

from fabricbench.errors import BadInputError, EnvironmentFailedError
from fabricbench.project import find_stack
from fabricbench.rehearsal import tools
from fabricbench.scaffold import WORKFLOWS


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


@pytest.mark.slow
def test_a_new_project_plans_and_diffs_against_git_with_no_secret_in_sight(tmp_path):
    assert fabricbench("init", tmp_path).returncode == 0
    assert "Nothing was written" in fabricbench("init", tmp_path).stderr
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "Start")
    stack = tmp_path / "Pulumi.a3mega-bench.yaml"
    stack.write_text(stack.read_text().replace("config:\n", "config:\n  gcp:project: named-at-last\n"))
    assert "No changes." in fabricbench("plan", "a3mega-bench", "--against", "HEAD", cwd=tmp_path).stdout
    changed = stack.read_text().replace("nodes: 2", "nodes: 4\n      capacity: spot")
    stack.write_text(changed + "      env:\n        TOKEN:\n          secure: v1:c2VjcmV0\n")
    done = fabricbench("plan", "a3mega-bench", "--against", "HEAD", "--json", cwd=tmp_path)
    replaced = {
        each["type"].rpartition(":")[2] for each in json.loads(done.stdout)["changes"] if each["action"] == "replace"
    }
    assert replaced == {"NodePool", "Job", "Collector", "Summary"}
    assert "c2VjcmV0" not in done.stdout and "TOKEN" not in done.stdout
    missing = fabricbench("plan", "dev", "--against", "nowhere", cwd=tmp_path)
    assert missing.returncode == 2 and "no such revision" in missing.stderr


def test_a_new_project_has_the_workflows_and_all_that_they_install(tmp_path):
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".github/workflows/plan.yaml").write_text("theirs")
    done = fabricbench("init", tmp_path)
    assert "plan.yaml was already there" in done.stdout
    assert (tmp_path / ".github/workflows/plan.yaml").read_text() == "theirs"
    assert "fabricbench verdict" in (tmp_path / ".github/workflows/preview.yaml").read_text()
    assert (tmp_path / "requirements.txt").read_text() == f"fabricbench[pinned] @ {ROOT.as_uri()}\n"
    # No path of this machine, so that it also suits the workflows.
    assert "virtualenv: '.venv'" in (tmp_path / "Pulumi.yaml").read_text()
    subprocess.run([tmp_path / ".venv/bin/python", "-c", "import fabricbench, pulumi"], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["plan.yaml", "preview.yaml"])
def test_the_workflows_that_init_copies_are_our_own(name):
    assert (WORKFLOWS / name).read_text() == (ROOT / ".github/workflows" / name).read_text()


@pytest.mark.parametrize("typed", ["dev", "acme/dev", "acme/fabricbench/dev"])
def test_a_qualified_name_finds_its_file_and_goes_to_pulumi_whole(typed):
    stack = find_stack(typed)
    assert (stack.name, stack.file.name, stack.full_name) == ("dev", "Pulumi.dev.yaml", typed)
    with pytest.raises(BadInputError, match=r"There is no stack deb\. Did you mean dev\?"):
        find_stack(typed.replace("dev", "deb"))


def test_the_package_s_ranges_start_at_the_pinned_versions():
    ranges = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    # Of two pins for one package, the older comes last.
    pins = dict(re.findall(r"(?m)^([\w.-]+)[=>]=([\d.]+)", (ROOT / "requirements.txt").read_text()))
    assert [each.partition(",")[0] for each in ranges] == [f"{name}>={version}" for name, version in pins.items()]


@pytest.mark.parametrize(
    ("system", "machine", "pin"),
    [("darwin", "x86_64", "==48.0.1"), ("darwin", "arm64", "==51.0.1"), ("linux", "x86_64", "==51.0.1")],
)
def test_each_platform_gets_one_cryptography_that_has_a_wheel_for_it(system, machine, pin):
    lines = re.findall(r"(?m)^cryptography.*", (ROOT / "requirements.txt").read_text())
    platform = {"sys_platform": system, "platform_machine": machine}
    assert [str(each.specifier) for each in map(Requirement, lines) if each.marker.evaluate(platform)] == [pin]


def test_every_import_is_of_something_that_the_requirements_name():
    def folded(name):
        return re.sub(r"[-_.]", "", name.lower())

    required = {folded(re.split("[=>]", line)[0]) for line in (ROOT / "requirements.txt").read_text().split()}
    # Several packages install under `google`, so it takes the file to tell whose a module is.
    theirs = {file.locate() for each in distributions() if folded(each.name) in required for file in each.files}
    site = Path(sysconfig.get_path("purelib"))
    ours = {*sys.stdlib_module_names, "fabricbench", "components", "stacks"}
    sources = [file for name in ("fabricbench", "components", "stacks") for file in (ROOT / name).rglob("*.py")]
    # A stand-in runs on the rehearsal's own Python, and the probe on a node's.
    text = "".join(file.read_text() for file in sources if not {"standins", "probe"} & {*file.parts[-2:]})
    for module, first in set(re.findall(r"(?m)^ *(?:from|import) (\w[\w.]*)(?: import (\w+)|$)", text)):
        if module.partition(".")[0] not in ours:
            names = (module, f"{module}.{first}")
            files = {site / (name.replace(".", "/") + end) for name in names for end in (".py", "/__init__.py")}
            assert files & theirs, module


def test_mypy_reads_each_of_google_s_services_that_we_use():
    sources = [
        file for name in ("fabricbench", "components", "stacks", "examples") for file in ROOT.glob(f"{name}/**/*.py")
    ]
    used = re.findall(
        r"(?:(?<![.\w])gcp\.|pulumi_gcp\.|from pulumi_gcp import )(\w+)", "".join(map(Path.read_text, sources))
    )
    assert {f"pulumi_gcp.{name.lower()}.*" for name in used} == {each for each in typed_parts_of_gcp() if "*" in each}


def test_the_workflows_pass_actionlint():
    try:
        tools.check_machine()
        actionlint = tools.conda_environment(("actionlint=1.7.12",)) / "bin/actionlint"
    except EnvironmentFailedError as error:
        cannot_run(str(error))
    files = sorted((ROOT / ".github/workflows").glob("*.yaml"))
    done = subprocess.run([actionlint, *files], cwd=ROOT, capture_output=True, text=True)
    assert (len(files), done.returncode, done.stdout) == (3, 0, "")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_elsewhere_it_plans_rehearses_and_writes_a_project(source, tmp_path):
    def run(*argv):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    copy = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "__pycache__"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, copy)
        (wanted,) = tmp_path.glob("*.whl")
        names = zipfile.ZipFile(wanted).namelist()
        assert {name.partition("/")[0].partition("-")[0] for name in names} == {"fabricbench"}
        assert {f"fabricbench/program/{file.name}" for file in ROOT.glob("Pulumi*.yaml")} <= set(names)
    else:
        for step in (["init"], ["add", "."], ["commit", "-m", "Start"]):
            git(copy, *step)
        wanted = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "venv")
    pinned = [f"{wanted}[pinned]"] if source == "wheel" else [wanted, "--constraint", ROOT / "requirements.txt"]
    # Compiling all of the SDKs takes longer than the rest, and `plan` compiles what is used.
    run("venv/bin/pip", "install", "--quiet", "--no-compile", *pinned)
    shutil.rmtree(copy)
    assert "NodePool: mega" in run("venv/bin/fabricbench", "plan", "a3mega-bench")
    if source == "git":
        # A rehearsal is `pulumi up` on the project that it is started in.
        run("venv/bin/fabricbench", "init", ".")
        assert (tmp_path / "requirements.txt").read_text().startswith(f"fabricbench[pinned] @ {wanted}@")
        assert len(list(tmp_path.glob(".github/workflows/*.yaml"))) == 2
    assert "Verdict: pass" in run("venv/bin/fabricbench", "rehearse", "a3mega-bench")
