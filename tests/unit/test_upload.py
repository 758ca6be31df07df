"""What reaches the bucket, and in what order, for an account that may create objects but not replace them."""

from functools import partial
from types import SimpleNamespace

import pytest

from fabricbench.collect import store
from fabricbench.collect.entry import summarise
from fabricbench.results.model import Result


class Bucket:
    def __init__(self):
        self.names, self.broken = [], ()

    def blob(self, path):
        return SimpleNamespace(upload_from_string=partial(self._create, path.removeprefix("test/1/")))

    def _create(self, name, data, content_type):
        if name in self.names or name in self.broken:
            raise PermissionError("403")
        self.names.append(name)


@pytest.fixture
def saved(monkeypatch, tmp_path):
    bucket, destination = Bucket(), store.Destination.at("test", str(tmp_path), None, ())
    monkeypatch.setattr(store, "open_bucket", lambda *_: bucket)

    def saved(*broken):
        bucket.broken, files = broken, store.Store(destination, "1", "kept")
        for name in ("a.log", "b.log"):
            files.append(name, b"text\n")
        result = files.save(Result(run_id="1", verdict="pass"))
        props = {"results": [result.to_json()], "destination": destination.model_dump_json(), "bucket": "kept"}
        return bucket.names, summarise(props)

    return saved


def test_the_verdict_goes_first_and_no_name_twice(saved):
    names, summary = saved()
    assert (names[0], sorted(names[1:])) == ("result.json", ["a.log", "b.log", "report.html", "result.csv"])
    assert summary.findings == []


def test_one_log_that_fails_costs_no_other_file(saved):
    names, summary = saved("a.log")
    assert sorted(names) == ["b.log", "report.html", "result.csv", "result.json"]
    assert [each.message for each in summary.findings] == ["Could not copy a.log to gs://kept: 403"]
    assert summary.context["bucket"] == "gs://kept/test/1"


def test_a_bucket_that_does_not_answer_is_not_waited_for_once_for_each_file(saved, monkeypatch):
    def stall(bucket, name, data, content_type):
        bucket.names.append(name)
        clock.monotonic = lambda: 121.0 * len(bucket.names)
        raise TimeoutError("no answer")

    monkeypatch.setattr(store, "time", clock := SimpleNamespace(monotonic=float))
    monkeypatch.setattr(Bucket, "_create", stall)
    tried, summary = saved()
    assert not {"a.log", "b.log"} & set(tried)
    assert summary.verdict == "pass" and "a.log" in summary.findings[0].message
