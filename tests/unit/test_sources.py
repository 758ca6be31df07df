"""The command for a support case names the result's own files, so that it can be pasted."""

import io
import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from judged_fleets import gpu_result
from probe_logs import probe_log

from fabricbench.cli import main
from fabricbench.report.html import to_html
from fabricbench.report.sheets import to_csv, to_junit
from fabricbench.report.sources import naming_folders
from fabricbench.report.text import to_markdown, to_terminal
from fabricbench.results.actions import with_actions_by_hand
from fabricbench.results.merge import merge
from fabricbench.results.model import Result

WRONG = probe_log("bad", outcomes={(2, "matmul"): {"wrong": 1}})


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved_in(folder, action="report"):
    result = gpu_result(2, weak={0})
    result.nodes[0].faults[0].action = action
    result.nodes, result.context = with_actions_by_hand(result.nodes), {"folder": folder}
    return result


def printed(capsys, *arguments):
    assert main(["report", "--json", *arguments]) == 1
    return json.loads(capsys.readouterr().out)["nodes"][0]


@pytest.mark.parametrize("form", [to_terminal, to_markdown, to_csv, to_junit, to_html])
def test_every_form_names_the_folder(form):
    text = form(saved_in("results/a"))
    assert "fabricbench report results/a --bundle support.zip" in text and "FOLDER" not in text


def test_runs_that_are_not_yet_saved_as_one_name_their_own_folders():
    merged = merge([saved_in("my results/a"), Result(name="soak", context={"folder": "b"})])
    assert "fabricbench report 'my results/a' b --bundle" in to_terminal(merged)


def test_markdown_keeps_a_command_inside_advice_and_no_markup_beside_it():
    result = saved_in("/home/_a@b/r", action="reboot")
    result.nodes[0].next_step += " ``<b>` <i>"
    text = to_markdown(result)
    assert "with `fabricbench report /home/_a@b/r --bundle support.zip`." in text and "<" not in text


def test_a_result_that_was_moved_names_where_it_is_now(capsys):
    Path("moved").mkdir()
    Path("moved/result.json").write_text(naming_folders(saved_in("results/a")).to_json())
    assert printed(capsys, "moved")["action_command"] == "fabricbench report moved --bundle support.zip"


@pytest.mark.parametrize("unnamed", [0, 1])
def test_a_shell_expands_the_command_to_the_same_files_and_machine(capsys, unnamed):
    files = [f"it's [a] {number}.log" for number in range(5 + unnamed)]
    for number, file in enumerate(files):
        Path(file).write_bytes(probe_log(f"n{number}") if number else WRONG)
    command = printed(capsys, *files[:5], "--machine", "a3-megagpu-8g")["action_command"]
    words = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True).splitlines()
    assert words[2:] == [*files[:5], "--machine", "a3-megagpu-8g", "--bundle", "support.zip"]
    assert len(shlex.split(command)) == (11 if unnamed else 7)


def test_piped_input_has_to_be_saved_first(capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(WRONG)))
    monkeypatch.setattr("fabricbench.cli.outputs._files_read", lambda _: [])
    node = printed(capsys, "-")
    assert "saved as input.log" in node["next_step"] and " input.log " in node["action_command"]
