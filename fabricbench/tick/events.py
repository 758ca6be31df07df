"""An Event on each node whose verdict a tick has changed."""

from collections.abc import Iterator, Mapping

from fabricbench.collect.kubernetes.api import Api
from fabricbench.collect.kubernetes.pods import Object
from fabricbench.hardware.labels import in_pools, selector_of
from fabricbench.kinds.workload import Workload
from fabricbench.results.model import Result
from fabricbench.tick.cluster import Cluster
from fabricbench.tick.layout import EVENTS_NAMESPACE

_REASONS = {"pass": "CheckPassed", "fail": "CheckFailed", "inconclusive": "CheckInconclusive"}
_LONGEST_MESSAGE = 1000
_UNTESTED = "untested"


def verdicts_on_nodes(cluster: Cluster, workload: Workload) -> dict[str, str]:
    """As their labels have them, so that a check by `pulumi up` counts too. A node with none is untested."""
    nodes = Api(cluster.connection, cluster.namespace).nodes(selector_of(in_pools(workload.target.pools)))
    said = {node["metadata"]["name"]: node["metadata"]["labels"].get(f"{workload.check.key}-result") for node in nodes}
    return {name: "fail" if word == "crash" else word or _UNTESTED for name, word in said.items()}


def write_events(cluster: Cluster, workload: Workload, result: Result, before: Mapping[str, str]) -> None:
    for event in events_of(result, workload.check.title, before, verdicts_on_nodes(cluster, workload)):
        cluster.connection.request("POST", f"/api/v1/namespaces/{EVENTS_NAMESPACE}/events", event)


def events_of(result: Result, title: str, before: Mapping[str, str], after: Mapping[str, str]) -> Iterator[Object]:
    """A first pass is no news."""
    for node in result.nodes:
        was, now = before.get(node.name, _UNTESTED), after.get(node.name, _UNTESTED)
        if was == now or now != node.verdict or (was, now) == (_UNTESTED, "pass"):
            continue
        message = f"The {title} {result.name} says {node.verdict}, was {was}."
        if node.verdict != "pass":
            message += f" Action: {node.action}. Found: {''.join(node.evidence[:1])}"
        yield {
            "metadata": {"generateName": f"{node.name}-"},
            # The kubelet gives the name as the uid, and `kubectl describe node` looks for that.
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.name},
            "type": "Normal" if node.verdict == "pass" else "Warning",
            "reason": _REASONS[node.verdict],
            "message": message[:_LONGEST_MESSAGE],
            "source": {"component": "fabricbench"},
            "firstTimestamp": result.finished,
            "lastTimestamp": result.finished,
            "count": 1,
        }
