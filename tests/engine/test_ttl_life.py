"""A stack with a `ttl`, through three deadlines. The fault `clock` puts the cloud and the program ahead together."""

import re
import time

import pytest
from conftest import Stage, codes, config_of, mega, read_until, rehearsed

from fabricbench.deadlines import seconds_left
from fabricbench.rehearsal import layout
from fabricbench.units import HOUR, MINUTE

pytestmark = pytest.mark.slow
POOL = "test-project/us-central1/fb-test/mega"
ONE_NODE = {"machineType": "g4-standard-96", "nodes": 1}


def until(done):
    limit = time.monotonic() + 120
    while not done():
        assert time.monotonic() < limit
        time.sleep(0.1)


def go_to(stage, deadline, seconds_after):
    stage.set_fault("clock", seconds_left(deadline, time.time()) + seconds_after)


def hours_between(earlier, later):
    return round((seconds_left(later, 0) - seconds_left(earlier, 0)) / HOUR)


def announced(text):
    return re.findall(r"The deadline is now (\S+Z)", text)[0]


def test_google_deletes_the_pool_at_each_deadline_and_an_update_brings_it_back():
    config = rehearsed(config_of(**mega(ONE_NODE, {"collectives": "all_reduce"}, ttl="2h")))
    with Stage(config, previews=False) as stage:
        said = stage.succeeds("up", "--yes")
        first = stage.outputs()
        assert first["verdict"] == "pass" and f"Google deletes the GPU pools at {first['expires']}" in said
        assert said.index("Job fb-test-ttl-mega created") < said.index("NodePool mega creating")

        go_to(stage, first["expires"], -HOUR)
        assert first["expires"] in stage.succeeds("up", "--yes", "--skip-preview", "--expect-no-changes")

        stage.configure(config | {"fabricbench:ttl": "3h"})
        said, extended = stage.up().stdout, stage.outputs()
        assert (hours_between(first["expires"], extended["expires"]), extended["runs"]) == (2, first["runs"]), said

        go_to(stage, extended["expires"], -2 * MINUTE)
        time.sleep(1)
        assert POOL in stage.left_in_the_cloud()
        go_to(stage, extended["expires"], 1)
        until(lambda: POOL not in stage.left_in_the_cloud())

        # A plain update buys the pool again. This one fails there, and its deadline is kept.
        stage.set_fault("stockout")
        done = stage.up()
        assert "This update buys pool mega again" in done.stdout and "created in the error state" in done.stdout
        renewed = stage.outputs()["expires"]
        assert (renewed, hours_between(extended["expires"], renewed)) == (announced(done.stdout), 3)
        stage.clear_fault("stockout")

        # The next pool takes longer to come than its deadline allows, so only a retry can delete it.
        stage.set_fault("hold", "NodePool/mega")
        process = stage.start_up()
        missed = announced(read_until(process, "The deadline is now"))
        until(stage.path(layout.FAULTS / "holding").exists)
        go_to(stage, missed, 10 * MINUTE)
        until(lambda: "incompatible operation" in stage.service_log())
        stage.clear_fault("hold")
        said = process.communicate()[0]
        assert process.returncode and f"The deadline passed at {missed}" in said, said
        assert (stage.latest().verdict, codes(stage.latest())) == ("inconclusive", ["ttl-expired"])
        assert POOL in stage.left_in_the_cloud()
        go_to(stage, missed, 15 * MINUTE)
        until(lambda: POOL not in stage.left_in_the_cloud())

        done, last = stage.up("--refresh"), stage.outputs()
        assert (done.returncode, last["verdict"], hours_between(missed, last["expires"])) == (0, "pass", 3)
        assert last["runs"]["sweep"]["runId"] != first["runs"]["sweep"]["runId"]

        go_to(stage, last["expires"], 1)
        until(lambda: POOL not in stage.left_in_the_cloud())
        stage.destroy()
