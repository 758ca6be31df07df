"""Reads and writes the labels and the taint that a check leaves on nodes."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from fabricbench.collect.kubernetes.api import Api
from fabricbench.collect.kubernetes.connection import RefusedError
from fabricbench.collect.kubernetes.pods import Object
from fabricbench.hardware.labels import HEALTH_CHECK, Check, Mark, is_tick, not_passed_label

TAINT = {"key": HEALTH_CHECK.key, "value": "failed", "effect": "NoSchedule"}
_TRIES = 5


def is_tainted(node: Object, check: Check = HEALTH_CHECK) -> bool:
    return any(taint["key"] == check.key for taint in node["spec"].get("taints", ()))


def passed_at(nodes: Mapping[str, Object], check: Check = HEALTH_CHECK) -> dict[str, int]:
    """When each node passed, of those whose last check they did pass."""
    times = {}
    for name, node in nodes.items():
        labels = node["metadata"]["labels"]
        tested = labels.get(f"{check.key}-runtime-sec", "")
        if labels.get(f"{check.key}-result") == "pass" and tested.isdecimal() and not is_tainted(node, check):
            times[name] = int(tested)
    return times


def passed_job(nodes: Mapping[str, Object], check: Check, *jobs: str) -> list[str]:
    """The nodes whose last check was one of these Jobs, and which passed it."""
    return [name for name, node in nodes.items() if node["metadata"]["labels"].get(check.passed_label) in jobs]


def health_labels(nodes: Mapping[str, Object], check: Check = HEALTH_CHECK) -> dict[str, dict[str, str]]:
    """What earlier checks wrote on each node."""
    return {
        name: {key: value for key, value in node["metadata"]["labels"].items() if key.startswith(check.key)}
        for name, node in nodes.items()
    }


def write_marks(api: Api, job: str, marks: Mapping[str, Mark], check: Check = HEALTH_CHECK) -> None:
    with ThreadPoolExecutor(32) as threads:
        list(threads.map(lambda name: _write(api, job, check, name, marks[name]), marks))


def _for_later_runs(job: str, check: Check, passed: bool) -> dict[str, str | None]:
    if not passed:
        return {check.passed_label: None, check.passed_tick_label: None, not_passed_label(job): job}
    own = {check.passed_tick_label: "true"} if is_tick(job) else {check.passed_label: job}
    return {**own, not_passed_label(job): None}


def _write(api: Api, job: str, check: Check, name: str, mark: Mark) -> None:
    labels, taint = _for_later_runs(job, check, mark.passed), {**TAINT, "key": check.key}
    for tries_left in reversed(range(_TRIES)):
        try:
            patch: Object = {"metadata": {"labels": {**labels, **mark.labels}}}
            if mark.tainted is not None:
                # Taints are replaced as a whole, so the version guards other people's against us.
                node = api.node(name)
                others = [each for each in node["spec"].get("taints", ()) if each["key"] != check.key]
                patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
                patch["spec"] = {"taints": [*others, taint] if mark.tainted else others}
            api.patch_node(name, patch)
            return
        except RefusedError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return
            if error.status != HTTPStatus.CONFLICT or not tries_left:
                raise
