"""Takes its turn, runs the Job through the usual collector, and tells what came of it. Exits with 0 for a pass."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator

from fabricbench.collect.clock import STOP_FILE_VARIABLE, Clock, Progress
from fabricbench.collect.entry import collect_and_save, on_kubernetes
from fabricbench.collect.kubernetes.connection import IN_CLUSTER, Connection, RefusedError
from fabricbench.collect.store import Store
from fabricbench.kinds import workload_from
from fabricbench.kinds.backend import Backend, HaltError
from fabricbench.kinds.workload import Workload
from fabricbench.notify.announce import announce
from fabricbench.notify.standing import Standing
from fabricbench.report.text import to_terminal
from fabricbench.results.model import Result
from fabricbench.tick import layout
from fabricbench.tick.cluster import Cluster
from fabricbench.tick.events import verdicts_on_nodes, write_events
from fabricbench.tick.job import stand_back_for_the_queue, started
from fabricbench.tick.latest import Latest
from fabricbench.tick.orders import Orders
from fabricbench.tick.turn import turn_on

_STOP_FILE = layout.WORK / "stop"


class Tick:
    def __init__(self, orders: Orders, cluster: Cluster) -> None:
        self._orders, self._cluster = orders, cluster
        self._props = {**orders.collector, "namespace": orders.namespace, "kubeconfig": IN_CLUSTER, "context": ""}
        self._held = contextlib.ExitStack()
        self._verdicts_before: dict[str, str] = {}

    def run(self) -> Result:
        result = collect_and_save(self._props, self._start)
        # That folder goes with this pod.
        result.context.pop("folder", None)
        print(to_terminal(result), end="", flush=True)
        self._publish(result)
        # Last, so that the next tick finds what this one has told.
        with _warning("give the pool back"):
            self._held.close()
        return result

    def _start(self, workload: Workload, store: Store, clock: Clock) -> Backend:
        """The collector calls this, so whatever stops it becomes a result like any other."""
        cluster, progress, began = self._cluster, Progress(workload.run.name, clock), clock.now()
        try:
            # In one order, so that no two ticks each hold a pool that the other waits for.
            for pool in sorted(workload.run.pool):
                self._held.enter_context(turn_on(cluster, pool, clock, progress, began))
            if workload.run.idle_only:
                stand_back_for_the_queue(cluster)
            self._verdicts_before = verdicts_on_nodes(cluster, workload)
            self._held.enter_context(started(cluster, self._orders.job))
        except RefusedError as error:
            next_step = "Look for a quota or policy in its way. pulumi up --refresh puts back what is missing."
            message = f"The Job could not be started: {error}"
            raise HaltError("tick-refused", message, next_step) from None
        return on_kubernetes(self._props, workload, store, clock)

    def _publish(self, result: Result) -> None:
        """No step depends on another, so that the chat still hears of a cluster that does not answer."""
        latest, standing = Latest(self._cluster, self._orders.cron_job), Standing()
        workload = workload_from(json.loads(self._props["workload"]))
        is_kept = False
        with _warning("keep the result in its ConfigMap"):
            standing = latest.standing()
            latest.keep_result(result)
            is_kept = True
        if _STOP_FILE.exists() and not is_kept:
            # `destroy` has stopped it and taken its rights, which is no news.
            return
        if self._verdicts_before:
            standing = standing.among(self._verdicts_before)
        standing = announce(self._orders.notify, result, standing)
        with _warning("record what was told"):
            latest.keep_standing(standing)
        if workload.checks_nodes:
            with _warning("write the nodes' Events"):
                write_events(self._cluster, workload, result, self._verdicts_before)


@contextlib.contextmanager
def _warning(step: str) -> Iterator[None]:
    try:
        yield
    except (RefusedError, HaltError) as error:
        print(f"warning: could not {step}: {error}", file=sys.stderr, flush=True)


def main() -> int:
    # A pod that is evicted frees its GPUs and says so, within its grace period.
    os.environ[STOP_FILE_VARIABLE] = str(_STOP_FILE)
    signal.signal(signal.SIGTERM, lambda *_: _STOP_FILE.touch())
    orders = Orders.model_validate_json(layout.ORDERS.read_text())
    result = Tick(orders, Cluster(Connection(IN_CLUSTER), orders.namespace)).run()
    return int(result.verdict != "pass")


if __name__ == "__main__":
    sys.exit(main())
