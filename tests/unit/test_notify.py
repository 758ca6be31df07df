"""What a chat and a Pushgateway are told, and when."""

import json
import threading

import pytest
from prometheus_client.parser import text_string_to_metric_families
from receiver import receiver

from fabricbench.notify.announce import announce
from fabricbench.notify.receivers import Notify
from fabricbench.notify.standing import Standing
from fabricbench.results.model import Finding, Host, Node, Result


@pytest.fixture(scope="module")
def server():
    got = []
    with receiver(got.append) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", got
        server.shutdown()


@pytest.fixture
def told(server):
    url, got = server

    def told(*results, path="hook"):
        """The messages for these results in a row."""
        got.clear()
        for result in results:
            told.standing = announce(Notify(webhook=f"{url}/{path}"), result, told.standing)
        return [json.loads(body)["text"] for _, _, body in got]

    told.standing = Standing()
    return told


def night(*words, evidence="is slow"):
    nodes = [
        Node(name=f"n{index}", verdict="inconclusive", state=word)
        if word == "busy"
        else Node(name=f"n{index}", verdict=word, evidence=[evidence], action="reboot" if word == "fail" else "none")
        for index, word in enumerate(words)
    ]
    findings = [Finding(code="bad-node", message="") for word in words if word == "fail"]
    hosts = [Host(name=node.name) for node in nodes]
    return Result(stack="prod", name="gpus", nodes=nodes, hosts=hosts, findings=findings).settle()


def test_only_a_change_is_posted(told):
    first, broke, another, mended = told(
        *[night("pass", "pass")] * 2,
        *[night("pass", "fail")] * 2,
        night("fail", "fail"),
        night("pass", "pass"),
        night("pass", "busy"),
    )
    assert first == "fabricbench prod, gpus: pass.\n2 of 2 nodes accepted"
    assert broke == "fabricbench prod, gpus: fail (was pass).\n1 of 2 nodes accepted\nRejected: n1 (reboot): is slow"
    assert another.startswith("fabricbench prod, gpus: fail.") and "Rejected: n0" in another
    assert mended.endswith("No longer rejected: n0, n1.")


def test_a_rejected_node_that_is_busy_is_not_called_mended(told):
    _, message = told(night("pass", "fail"), night("pass", "busy"), night("pass", "busy"))
    assert message.endswith("Rejected earlier, and not cleared since: n1.")


def test_each_tick_that_cannot_run_is_posted_and_forgets_no_node(told):
    halt = Finding(code="no-turn", severity="inconclusive", message="Another had the pool.")
    messages = told(night("fail"), *[Result(stack="prod", name="gpus", findings=[halt]).settle()] * 2)
    assert len(messages) == 3 and messages[2].startswith("fabricbench prod, gpus: could not run.\nAnother had")
    assert told.standing.rejected == ("n0",)


def test_news_that_did_not_arrive_comes_again_and_the_address_is_not_shown(told, capsys):
    assert told(night("fail"), path="down/token") == []
    warning = capsys.readouterr().err
    assert "notify.webhook was not told: HTTP Error 503" in warning and "token" not in warning
    assert len(told(night("fail"))) == 1


def test_a_message_is_short_and_mentions_nobody(told):
    (message,) = told(night(*["fail"] * 2048, evidence="<!channel> <users/all>\n" + "x" * 9000))
    assert "<" not in message and len(message) < 2000 and message.endswith("And 2043 more.")


def test_each_result_replaces_its_group_of_metrics_even_if_the_chat_is_down(server):
    url, got = server
    got.clear()
    announce(Notify(webhook=f"{url}/down", pushgateway=url), night("pass", "busy"), Standing(rejected=("n1",)))
    ((method, path, body),) = got
    assert (method, path) == ("PUT", "/metrics/job/fabricbench/run/gpus/stack/prod")
    families = {family.name: family.samples for family in text_string_to_metric_families(body)}
    assert [sample.labels["node"] for sample in families["fabricbench_node_rejected"]] == ["n1"]
