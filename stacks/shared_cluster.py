"""Asks an existing cluster for the namespace, priority classes and queues that the settings name."""

from typing import Any

from fabricbench.hardware.labels import KUEUE_APIS
from fabricbench.settings import Settings
from stacks.existing import connection_to
from stacks.found import Found


def look_for_what_is_named(settings: Settings, found: Found) -> None:
    namespace = settings.given_namespace
    if namespace:
        with found.trying(f"namespace {namespace}"):
            if not connection_to(settings).find(f"/api/v1/namespaces/{namespace}"):
                advice = "Create it, or remove this to have one made."
                found.problems.append(f"fabricbench:existingCluster.namespace: there is no {namespace}. {advice}")
                return
        with found.trying("the namespace's default queue"):
            if _has_queue(settings, "default"):
                _beside_a_default_queue(settings, found)
    for index, run in enumerate(settings.runs):
        key = f"fabricbench:runs[{index}]"
        if run.priority_class:
            with found.trying(f"PriorityClass {run.priority_class}"):
                priority = connection_to(settings).find(
                    f"/apis/scheduling.k8s.io/v1/priorityclasses/{run.priority_class}"
                )
                if advice := _advice_on(priority, run.idle_only):
                    found.problems.append(f"{key}.priorityClass: {run.priority_class} {advice}")
        if run.queue:
            with found.trying(f"LocalQueue {run.queue}"):
                if not _has_queue(settings, run.queue):
                    advice = f"See: kubectl get localqueues --namespace {namespace}"
                    found.problems.append(f"{key}.queue: {namespace} has no LocalQueue {run.queue}. {advice}")


def _beside_a_default_queue(settings: Settings, found: Found) -> None:
    cause = f"Kueue puts every Job of {settings.given_namespace} in its LocalQueue default"
    for index, run in enumerate(settings.runs):
        if run.idle_only:
            advice = "Use another namespace, or queue in place of this."
            found.problems.append(
                f"fabricbench:runs[{index}].idleOnly: {cause}, which gives all nodes or none. {advice}"
            )
    if any(run.schedule for run in settings.runs):
        found.warnings.append(f"{cause}, so each tick needs quota there for its collector's CPU and memory.")


def _has_queue(settings: Settings, name: str) -> bool:
    paths = (f"/apis/{api}/namespaces/{settings.given_namespace}/localqueues/{name}" for api in KUEUE_APIS)
    return any(connection_to(settings).find(path) for path in paths)


def _advice_on(priority: dict[str, Any], idle_only: bool) -> str:
    if not priority:
        return "does not exist. See: kubectl get priorityclasses"
    if idle_only and (priority["value"] >= 0 or priority.get("preemptionPolicy") != "Never"):
        return "would not give way, as idleOnly must. Name one under 0 with preemptionPolicy Never, or remove this."
    return ""
