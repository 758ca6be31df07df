"""The deadline of a `ttl`: its schedule, when it moves, the graph, and the words about it."""

import json
import subprocess
from datetime import datetime

import pytest
from conftest import COMPANY, ROOT, mega, of_kind, plan_of, settings_of

from fabricbench import deadlines
from fabricbench.cli.lifecycle import run_stack
from fabricbench.cli.pulumi_cli import PulumiCli
from fabricbench.collect.clock import Clock
from fabricbench.costs import deadline_notice
from fabricbench.errors import BadInputError, EnvironmentFailedError
from fabricbench.hardware.machines import MACHINES
from fabricbench.plan import diff, text
from fabricbench.project import find_stack
from fabricbench.providers import DeadlineProvider, VerdictError
from fabricbench.recovery import adopt_pending
from fabricbench.results.model import Node, Result
from fabricbench.settings.jobs import jobs_of
from fabricbench.settings.record import record_of
from fabricbench.settings.renewal import LastDeadline, Renewal, renewal_for
from fabricbench.settings.stack_rules import warnings
from fabricbench.settings.ttl_rules import longest_time
from fabricbench.units import HOUR, MINUTE
from stacks import expiry
from stacks.build import next_attempts
from stacks.found import Found
from stacks.verdict import closing_words

DEADLINE = "2027-01-01T02:31:00Z"
AT = datetime.fromisoformat(DEADLINE).timestamp()
TIMER = "timer@test-project.iam.gserviceaccount.com"
SCHEDULER_JOB = "cloudscheduler/job:Job"
TIMED = mega(ttl="4h")


def test_a_deadline_is_never_early_and_its_schedule_is_that_minute_in_utc():
    assert (
        deadlines.deadline_after(4 * HOUR, datetime.fromisoformat("2026-12-31T23:30:01+01:00").timestamp()) == DEADLINE
    )
    assert deadlines.deadline_after(HOUR, AT - HOUR) == DEADLINE
    assert deadlines.schedule_for(DEADLINE) == "31 2 1 1 *"
    assert [deadlines.has_passed(DEADLINE, AT + seconds) for seconds in (-1, 0)] == [False, True]


def test_the_last_retry_of_the_least_ttl_comes_after_the_provider_s_wait_for_a_pool():
    assert deadlines.LEAST_TTL + deadlines.RETRY_SPAN > 2 * HOUR


def test_each_region_of_a_machine_gets_one_that_has_cloud_scheduler():
    regions = {zone.rpartition("-")[0] for machine in MACHINES.values() for zone in machine.zones}
    lacking = {"us-east5", "europe-north1", "europe-west10", "australia-southeast2"}
    assert set(map(deadlines.scheduler_region, regions)) == regions - lacking


def test_the_stored_deadline_moves_for_a_new_ttl_a_renewal_or_once_it_has_passed(monkeypatch):
    provider, asked = DeadlineProvider(), {"ttl": 2.0 * HOUR, "renew": "a"}
    monkeypatch.setattr(Clock, "time", lambda _: AT - 2 * HOUR)
    stored = provider.create(asked).outs
    assert stored["expires"] == DEADLINE
    monkeypatch.setattr(Clock, "time", lambda _: AT - 1)
    edits = ({}, {"ttl": HOUR}, {"renew": "b"})
    assert [provider.diff("", stored, asked | edit).changes for edit in edits] == [False, True, True]
    monkeypatch.setattr(Clock, "time", lambda _: AT)
    change = provider.diff("", stored, asked)
    assert change.changes and not change.replaces
    assert provider.update("", stored, asked).outs["expires"] == "2027-01-01T04:31:00Z"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (mega(ttl="59m"), 'fabricbench:ttl = "59m": .*Use 1h or more'),
        (mega(ttl=4), "fabricbench:ttl = 4: counts as seconds .*Use 1h or more"),
        (mega(ttl="15d"), 'fabricbench:ttl = "15d": .*Use 14d or less'),
        (mega(ttl="never"), "fabricbench:ttl = .*not a duration.* 4h.*remove it for no deadline"),
        ({**TIMED, "existingCluster": {"context": "c"}}, "fabricbench:ttl = .*existingCluster. Remove it"),
        ({"ttl": "4h", "slurm": {"partition": "a"}}, "fabricbench:ttl = .*set slurm.timeLimit"),
        ({**TIMED, "grantRoles": False}, "fabricbench:ttlServiceAccount: is required .*container.clusterAdmin"),
        ({**TIMED, "ttlServiceAccount": TIMER, "cluster": {"serviceAccount": TIMER}}, "is the nodes' account"),
    ],
)
def test_a_ttl_that_could_not_be_kept_is_refused(keys, said):
    with pytest.raises(BadInputError, match=said):
        settings_of(**keys)


def test_runs_on_one_pool_add_up_and_a_ttl_under_their_limits_gets_a_warning():
    pools = {name: {"machineType": "g4-standard-96"} for name in "ab"}
    runs = [{"name": "one", "pool": "a"}, {"name": "two", "pool": "b"}, {"name": "both", "pool": ["a", "b"]}]
    assert longest_time(settings_of(pools=pools, runs=runs[:2])) == (10 + 55) * MINUTE
    assert longest_time(settings_of(pools=pools, runs=runs)) == (10 + 55 + 55) * MINUTE
    assert list(warnings(settings_of(pools=pools, runs=runs, ttl="2h"))) == []
    (warning,) = warnings(settings_of(pools=pools, runs=runs, ttl="90m"))
    assert "may need 2h, and ttl is 1h30m" in warning and "Set ttl to 2h" in warning
    assert "may need 1d" in next(warnings(settings_of(**mega({"capacity": "queued"}, ttl="4h"))))


@pytest.mark.parametrize("file", sorted(ROOT.glob("Pulumi.*.yaml")), ids=lambda file: file.name)
def test_a_shipped_stack_has_a_ttl_if_it_buys_gpus(file):
    settings = find_stack(str(file)).offline_settings()
    assert bool(settings.ttl) == settings.new_cluster


def standing(keys, **how):
    """As an update finds the stack after one that ran those settings, and the Jobs that it collected."""
    settings, attempts = settings_of(**keys), {run["name"]: 1 for run in keys["runs"]}
    renewal = renewal_for(settings, LastDeadline(), attempts, (), ())
    found = {"generations": dict.fromkeys(settings.pools, 0), "expires": DEADLINE, "renewal": renewal} | how
    return LastDeadline(**found), {job.name for job in jobs_of(settings, attempts).values()}


@pytest.mark.parametrize(
    ("keys", "case", "moves"),
    [
        (TIMED, {}, False),
        ({**TIMED, "labels": {"team": "ml"}, "resultsDir": "other", "bucket": {"create": True}}, {}, False),
        ({**TIMED, "runs": []}, {}, False),
        ({**TIMED, "runs": [], "pools": {}}, {}, False),
        ({**TIMED, "rerun": 1}, {}, True),
        (mega(run={"iters": 3}, ttl="4h"), {}, True),
        ({**TIMED, "imageRegistry": "mirror.example.com"}, {}, True),
        ({**TIMED, "pools": {**TIMED["pools"], "more": {"machineType": "g4-standard-96"}}}, {}, True),
        (TIMED, {"attempts": {"sweep": 2}}, True),
        # An edit replaces the pool.
        (TIMED, {"standing": ()}, True),
        # The last update failed before its run had a result.
        (TIMED, {"collected": ()}, True),
    ],
)
def test_the_deadline_moves_only_for_a_new_pool_or_run(keys, case, moves):
    last, collected = standing(TIMED)
    found = {"attempts": {"sweep": 1}, "standing": ["mega"], "collected": collected} | case
    assert (renewal_for(settings_of(**keys), last, **found) != last.renewal) == moves


@pytest.mark.parametrize(
    ("how", "generation", "is_lost"),
    [
        ({}, 0, False),
        ({"at_google": ["system", "mega"]}, 0, False),
        ({"at_google": ["system"]}, 1, True),
        ({"has_passed": True}, 1, True),
        ({"has_passed": True, "at_google": ["system", "mega"]}, 1, True),
        # After a refresh.
        ({"generations": {}}, 1, True),
        # An update moved the deadline, and failed before the pool.
        ({"renewal": Renewal(generations={"mega": 1})}, 2, True),
        # It came back without a ttl, in an update that failed and so left the old deadline in the state.
        ({"has_passed": True, "generations": {"mega": 1}}, 1, False),
        # The deadline is gone too, and the pool must stay as it is.
        ({"renewal": Renewal(), "generations": {"mega": 3}, "at_google": ()}, 3, False),
    ],
)
def test_a_lost_pool_is_brought_back_once_under_a_new_deadline_and_its_runs_are_repeated(how, generation, is_lost):
    (last, _), settings = standing(TIMED, **how), settings_of(**TIMED)
    outputs = {"settings": record_of(settings), "runs": {"sweep": {"attempt": 1, "verdict": "pass"}}}
    assert (last.next_generation("mega"), last.has_lost("mega")) == (generation, is_lost)
    assert next_attempts(settings, outputs, last) == {"sweep": 1 + is_lost}
    assert renewal_for(settings, last, {"sweep": 2}, ["mega"], ()).generations == {"mega": generation}


def read_back(monkeypatch, keys, now, jobs, at_google):
    """What an update with those settings makes of a state that has the pools `mega` and `more` under DEADLINE."""
    renewal = Renewal(number=1, generations={"mega": 0, "more": 0})
    held = {"expires": DEADLINE, "ttl": 4.0 * HOUR, "renew": renewal.model_dump_json()}
    state = {"urn::p::a$pulumi-python:dynamic/fabricbench:Deadline::fb-test-ttl": held}
    state |= {f"urn::p::a$gcp:{SCHEDULER_JOB}::fb-test-ttl-{pool}": {} for pool in jobs}
    monkeypatch.setattr(expiry, "last_resources", lambda: state)
    monkeypatch.setattr(expiry, "pool_generations", lambda: renewal.generations)
    monkeypatch.setattr(Clock, "time", lambda _: now)
    return expiry.last_deadline(settings_of(**keys), Found(node_pools=at_google))


@pytest.mark.parametrize("jobs", [[], ["more"], ["mega", "more"]])
def test_a_pool_whose_job_was_never_made_is_not_replaced_and_gets_a_whole_ttl(monkeypatch, jobs):
    keys = {"ttl": "4h", "pools": {name: {"machineType": "g4-standard-96"} for name in ("mega", "more")}}
    late, early = (read_back(monkeypatch, keys, AT + seconds, jobs, {"mega", "more"}) for seconds in (1, -1))
    assert [pool for pool in keys["pools"] if late.has_lost(pool)] == jobs
    assert renewal_for(settings_of(**keys), early, {}, keys["pools"], ()).number == (1 if len(jobs) == 2 else 2)
    assert bool(early.expires) == bool(jobs)


@pytest.mark.parametrize(
    ("hours", "at_google", "is_lost"),
    [(3, {"mega"}, False), (2, {"mega"}, True), (3, {"system"}, True), (3, None, True)],
)
def test_a_pool_that_the_deadline_failed_to_delete_keeps_its_nodes(monkeypatch, hours, at_google, is_lost):
    settings, now = settings_of(**TIMED), AT + hours * HOUR
    last = read_back(monkeypatch, TIMED, now, ["mega"], at_google)
    said = " ".join(expiry.deadline_warnings(settings, last, now))
    assert last.has_lost("mega") == ("buys pool mega again" in said) == is_lost
    assert ("outlived its deadline" in said) == (at_google == {"mega"})
    # A run that the deadline cut off is told to raise ttl.
    outputs = {"settings": record_of(settings), "runs": {"sweep": {"attempt": 1, "verdict": "inconclusive"}}}
    assert next_attempts(settings_of(**mega(ttl="8h")), outputs, last) == {"sweep": 2}


def test_the_job_that_went_with_a_removed_pool_does_not_move_the_deadline(monkeypatch):
    keys = {**TIMED, "runs": []}
    last = read_back(monkeypatch, keys, AT - 1, ["mega"], {"mega"})
    renewal = renewal_for(settings_of(**keys), last, {}, ["mega"], ())
    assert renewal == Renewal(number=1, generations={"mega": 0, "more": 0})


def test_a_failed_update_does_not_bring_back_the_pass_of_nodes_that_are_gone():
    settings, last = settings_of(**TIMED), LastDeadline(renewal=Renewal(attempts={"sweep": 2}))
    outputs = {"settings": record_of(settings), "runs": {"sweep": {"attempt": 1, "verdict": "pass"}}}
    assert next_attempts(settings, outputs, last) == {"sweep": 2}


@pytest.mark.parametrize(("runs", "started"), [({}, 1), ({"sweep": {"attempt": 1, "verdict": "fail"}}, 2)])
def test_new_nodes_do_not_inherit_the_result_that_a_killed_update_left(runs, started):
    settings, renewal = settings_of(**TIMED), Renewal(generations={"mega": 0}, attempts={"sweep": started})
    outputs = {"settings": record_of(settings), "runs": runs}
    assert next_attempts(settings, outputs, LastDeadline({"mega": 0}, renewal=renewal)) == {"sweep": started}
    assert next_attempts(settings, outputs, LastDeadline({}, renewal=renewal)) == {"sweep": started + 1}


@pytest.mark.parametrize(
    ("before", "after", "attempt"),
    [
        (TIMED, mega(ttl="8h"), 1),
        (mega(), TIMED, 1),
        (TIMED, TIMED, 2),
        (TIMED, mega(ttl="8h", retest=True), 2),
        (TIMED, mega(), 2),
    ],
)
def test_a_new_ttl_alone_does_not_repeat_the_run_that_rejected_a_node(before, after, attempt):
    outputs = {"settings": record_of(settings_of(**before)), "runs": {"sweep": {"attempt": 1, "verdict": "fail"}}}
    assert next_attempts(settings_of(**after), outputs, standing(TIMED)[0]) == {"sweep": attempt}


def test_run_gives_the_verdict_that_a_new_ttl_left_standing_but_not_after_another_failure(monkeypatch):
    def run(error):
        def start(_, *arguments, stderr):
            outputs = json.dumps({"runs": {"sweep": {"verdict": "fail", "rejectedNodes": ["a"]}}})
            text, status = (f"error: {error}", 1) if arguments[0] == "up" else (outputs, 0)
            argv = ["sh", "-c", f'echo "$0"; exit {status}', text]
            return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=stderr, text=True)

        monkeypatch.setattr(PulumiCli, "start", start)
        return run_stack(find_stack(str(ROOT / "Pulumi.dev.yaml")), destroy_existing=True, keep_on_reject=True)

    monkeypatch.setenv("GOOGLE_PROJECT", "test-project")
    assert run(f"{VerdictError.__name__}: sweep: fail.") == "fail"
    with pytest.raises(EnvironmentFailedError):
        run("permission denied")


def test_only_a_job_with_a_result_or_an_interactive_one_needs_no_start(monkeypatch):
    def job(kind, name):
        return f"urn:pulumi:s::p::a${kind}::{name}", {"metadata": {"name": f"{name}-1", "uid": f"uid-{name}"}}

    state = dict([job("batch/v1:Job", "done"), job("batch/v1:Job", "cut"), job("flux:MiniCluster", "shell")])
    state |= {"urn:pulumi:s::p::a$b:Collector::done": {"trigger": "uid-done"}, f"urn::p::{SCHEDULER_JOB}::x": {}}
    monkeypatch.setattr(expiry, "last_resources", lambda: state)
    shell = {"name": "shell", "kind": "osu", "launcher": "flux", "interactive": True}
    assert expiry._collected_jobs(settings_of(**mega({"machineType": "g4-standard-48"}, shell))) == {
        "done-1",
        "shell-1",
    }


@pytest.mark.parametrize(
    ("keys", "how", "now", "said"),
    [
        (TIMED, {}, AT - 1, []),
        (TIMED, {"has_passed": True, "at_google": ["mega"]}, AT + MINUTE, ["buys pool mega again"]),
        (TIMED, {"has_passed": True, "at_google": []}, AT + 2 * HOUR, ["buys pool mega again"]),
        (TIMED, {"has_passed": True, "at_google": ["mega"]}, AT + 2 * HOUR, ["buys pool", "outlived its deadline"]),
        (mega(), {}, AT - 1, ["holds until an update passes. To keep a rejected node, set a longer ttl"]),
    ],
)
def test_an_update_warns_before_it_buys_again_and_of_a_deadline_that_failed_or_lingers(keys, how, now, said):
    found = expiry.deadline_warnings(settings_of(**keys), standing(TIMED, **how)[0], now)
    assert all(part in warning for part, warning in zip(said, found, strict=True))


def test_the_closing_words_say_how_long_a_rejected_node_lives_and_how_to_extend_that(monkeypatch):
    monkeypatch.setattr(Clock, "time", lambda _: AT - 95 * MINUTE - 16)

    def said(verdict):
        result = Result(name="sweep", verdict=verdict, nodes=[Node(name="a", verdict=verdict)])
        return closing_words(settings_of(**TIMED), [result], "", {}, "", DEADLINE)

    assert f"deletes the GPU pools at {DEADLINE}, in 1h35m" in said("pass") and "rejected node" not in said("pass")
    assert "alive: for 1h35m more" in said("fail") and "pulumi config set ttl 8h && pulumi up" in said("fail")


@pytest.mark.parametrize("ttl", ["1h", "90m", "7d", "8d", "14d"])
def test_the_ttl_that_they_suggest_is_valid_and_another(ttl):
    settings = settings_of(**mega(ttl=ttl))
    suggested = deadline_notice(settings, DEADLINE, AT - 1, has_rejects=True).split()[-4]
    assert settings_of(**mega(ttl=suggested)).ttl != settings.ttl


def test_past_the_deadline_they_do_not_promise_that_the_billing_has_stopped():
    soon, late = (deadline_notice(settings_of(**TIMED), DEADLINE, AT + hours * HOUR) for hours in (1, 2))
    assert "deletes the GPU pools now" in soon and "no longer tries" in late
    assert all("A pool that still stands bills until pulumi destroy" in each for each in (soon, late))


@pytest.fixture(scope="module")
def timed():
    return plan_of(**TIMED)


def test_each_pool_waits_for_its_job_and_the_deadline_for_the_grant_and_the_cluster(timed):
    def needs(kind, name):
        (found,) = [each for each in timed["resources"] if each["type"].endswith(kind) and each["name"] == name]
        return {tuple(urn.split(":")[-3::2]) for urn in found["dependencies"]}

    assert ("Job", "fb-test-ttl-mega") in needs(":NodePool", "mega")
    assert ("Job", "fb-test-ttl-mega") not in needs(":NodePool", "cluster-system")
    assert {("IAMMember", "fb-test-ttl"), ("NodePool", "cluster-system")} <= needs(":Deadline", "fb-test-ttl")
    assert "deadline" in of_kind(timed, ":Collector")[0]
    (job,) = of_kind(timed, SCHEDULER_JOB)
    assert job["httpTarget"]["uri"].endswith(
        "/projects/test-project/locations/us-central1/clusters/fb-test/nodePools/mega"
    )
    assert job["httpTarget"]["oauthToken"]["serviceAccountEmail"].startswith("fb-test-timer@") and "name" not in job


def test_a_ttl_only_adds_resources(timed):
    found = diff.changes(plan_of(**mega()), timed)
    added = {"apis-cloudscheduler", "fb-test-ttl", "fb-test-ttl-mega"}
    assert {(each.action, each.name) for each in found} == {("create", name) for name in added}


def test_a_company_s_stack_enables_grants_and_makes_no_account_and_guards_every_pool():
    plan = plan_of(**COMPANY, ttl="2d", ttlServiceAccount=TIMER)
    assert [of_kind(plan, kind) for kind in ("service:Service", ":IAMMember", ":Account")] == [[], [], []]
    targets = [job["httpTarget"] for job in of_kind(plan, SCHEDULER_JOB)]
    found = {(each["uri"].rpartition("/")[2], each["oauthToken"]["serviceAccountEmail"]) for each in targets}
    assert found == {(pool, TIMER) for pool in COMPANY["pools"]}


def test_a_plan_gives_the_duration_and_the_cost_and_is_the_same_on_any_day(timed, monkeypatch):
    most = 4 * timed["pools"]["mega"]["hourlyCost"]
    assert f"4h after the last up that started anything, when they have cost at most about ${most:,.0f}." in (
        tree := text.to_tree(timed)
    )
    assert "then still bill, about $0.42 an hour" in tree
    monkeypatch.setattr(Clock, "time", lambda _: AT)
    assert plan_of(**TIMED) == timed


@pytest.mark.parametrize(
    ("keys", "said", "unsaid"),
    [
        (mega(ttl="8h"), "ttl: 4h → 8h", "Run sweep would start"),
        ({**TIMED, "rerun": 1}, "The deadline would move to 4h after this update", "ttl: 4h"),
        ({**TIMED, "labels": {"team": "ml"}}, "Google deletes the GPU pools 4h after", "would move"),
        (mega(), "**The ttl would be removed**", "Google deletes"),
    ],
)
def test_a_pull_request_is_told_what_becomes_of_the_deadline(timed, keys, said, unsaid):
    after = plan_of(**keys)
    markdown = text.to_markdown(timed, after, diff.changes(timed, after), "main")
    assert said in markdown and unsaid not in markdown
    assert ("No run would start" in markdown) == ("rerun" not in keys)


def test_recover_records_a_job_that_was_being_made_so_that_it_cannot_delete_a_later_pool():
    job = {"urn": "a", "type": f"gcp:{SCHEDULER_JOB}", "inputs": {"name": "fb-ttl-mega-1a2b3c4", "region": "us-east4"}}
    deployment = {"pending_operations": [{"type": "creating", "resource": job}]}
    assert adopt_pending(deployment, "p") == ["projects/p/locations/us-east4/jobs/fb-ttl-mega-1a2b3c4"]
