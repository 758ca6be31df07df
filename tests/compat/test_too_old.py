"""A copy of the program refuses the settings that it is too old for, and names the step that upgrades it."""

import json
import subprocess
import sys

import pytest
from conftest import ROOT, config_of, mega
from version_1 import write_program

from fabricbench.errors import BadInputError
from fabricbench.project import find_stack
from fabricbench.settings import validate

GPU = mega(run={"kind": "gpu"})


@pytest.mark.parametrize("parts", [(), ("components",)])
@pytest.mark.parametrize(("keys", "key"), [(GPU, "kind"), (mega(retest=True), "retest"), (mega(ttl="4h"), "ttl")])
def test_the_commands_refuse(tmp_path, parts, keys, key):
    file = write_program(tmp_path, today=ROOT, parts=parts) / "Pulumi.own.yaml"
    file.write_text(json.dumps({"config": config_of(**keys)}))
    with pytest.raises(BadInputError, match=f"{key} = .*fabricbench init --upgrade"):
        find_stack(str(file)).offline_settings()


@pytest.mark.parametrize("lacking", ["stacks/expiry.py", "components/gcp/expiry.py"])
def test_a_copy_that_has_gpu_checks_and_no_expiry_refuses_only_a_ttl(tmp_path, lacking):
    program = write_program(tmp_path, today=ROOT, parts=("stacks", "components"))
    (program / lacking).unlink()
    assert validate(config_of(**GPU), "own", program=program).runs
    with pytest.raises(BadInputError, match=r'ttl = "4h": .*fabricbench init --upgrade'):
        validate(config_of(**GPU, ttl="4h"), "own", program=program)


def test_a_copy_whose_pods_would_ignore_tolerations_refuses_them(tmp_path):
    program = write_program(tmp_path, today=ROOT, parts=("stacks", "components"))
    config = config_of(**mega(run={"tolerations": [{"key": "team"}]}))
    assert validate(config, "own", program=program).runs
    (program / "components/runs/pod.py").write_text("")
    with pytest.raises(BadInputError, match=r"runs\[0\].tolerations.*fabricbench init --upgrade"):
        validate(config, "own", program=program)


@pytest.mark.parametrize("lacking", ["stacks/shared_cluster.py", "components/runs/schedule.py"])
def test_a_copy_that_would_run_a_schedule_at_once_refuses_it(tmp_path, lacking):
    program = write_program(tmp_path, today=ROOT, parts=("stacks", "components"))
    config = config_of(**mega(run={"schedule": "@daily"}, notify={"webhook": "https://example.com"}))
    assert validate(config, "own", program=program).runs
    (program / lacking).unlink()
    with pytest.raises(BadInputError, match=r"notify: .*--upgrade.*\n.*runs\[0\].schedule: .*--upgrade"):
        validate(config, "own", program=program)


def test_the_copy_itself_refuses_when_it_reads_its_settings(tmp_path):
    script = f"import stacks.config; stacks.config.validate({config_of(**GPU)!r}, 'own')"
    done = subprocess.run([sys.executable, "-c", script], cwd=write_program(tmp_path), capture_output=True, text=True)
    assert f"Run: fabricbench init --upgrade {tmp_path}" in done.stderr
