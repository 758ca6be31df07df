"""The ConfigMap that keeps a scheduled run's latest result, and what its chat was last told."""

import base64
import gzip

from fabricbench.notify.standing import Standing
from fabricbench.results.model import Finding, Result
from fabricbench.tick.cluster import Cluster
from fabricbench.tick.layout import RESULT, latest_of

# A ConfigMap holds 1 MiB, and the names of 2,048 rejected nodes must fit beside the result.
MOST_BYTES = 900_000
_STANDING = "standing.json"


class Latest:
    def __init__(self, cluster: Cluster, cron_job: str) -> None:
        self._connection, self._path = cluster.connection, cluster.path("v1", "configmaps", latest_of(cron_job))

    def standing(self) -> Standing:
        return Standing.model_validate_json(self._connection.get(self._path).get("data", {}).get(_STANDING, "{}"))

    def keep_standing(self, standing: Standing) -> None:
        self._connection.patch(self._path, {"data": {_STANDING: standing.model_dump_json()}})

    def keep_result(self, result: Result) -> None:
        self._connection.patch(self._path, {"binaryData": {RESULT: base64.b64encode(packed(result)).decode()}})


def packed(result: Result) -> bytes:
    """Whole if it fits, and otherwise with the particulars of only those nodes that did not pass."""
    if len(whole := gzip.compress(result.model_dump_json().encode())) <= MOST_BYTES:
        return whole
    passed = {node.name for node in result.nodes if node.verdict == "pass"}
    message = "To fit a ConfigMap, this copy lacks the GPUs of nodes that passed, and all tables but the last."
    note = Finding(code="not-saved", severity="warning", message=message, next_step="Set bucket to keep all of it.")
    shortened = {
        "findings": [*result.findings, note],
        "hosts": [host.model_copy(update={"gpus": []}) if host.name in passed else host for host in result.hosts],
        "gpu_tests": [test for test in result.gpu_tests if test.node not in passed],
        "tables": result.tables[-1:],
    }
    return gzip.compress(result.model_copy(update=shortened).model_dump_json().encode())
