"""Sends a result that is already saved. A receiver that is down costs a warning, and nothing else."""

import sys
from collections.abc import Callable

from prometheus_client import push_to_gateway

from fabricbench.notify import webhook
from fabricbench.notify.message import measured_nothing, message_of
from fabricbench.notify.receivers import Notify
from fabricbench.notify.standing import Standing
from fabricbench.report.metrics import registry_of
from fabricbench.results.model import Result


def announce(notify: Notify, result: Result, before: Standing) -> Standing:
    """Returns what the next result is to be compared with. News that did not arrive is then news again."""
    now, group = before.after(result), {"stack": result.stack, "run": result.name}
    if gateway := notify.pushgateway:
        registry = registry_of(result, now.rejected)
        _sent("pushgateway", lambda: push_to_gateway(gateway, "fabricbench", registry, group, webhook.SECONDS))
    if (url := notify.webhook) and (now != before or measured_nothing(result)):
        now.is_told = _sent("webhook", lambda: webhook.post(url, message_of(result, before)))
    return now


def _sent(key: str, send: Callable[[], None]) -> bool:
    try:
        send()
    except Exception as error:
        # Only these are sure not to quote the address, which may be a secret.
        why = error if isinstance(error, OSError) else type(error).__name__
        print(f"warning: notify.{key} was not told: {why}. The result is saved.", file=sys.stderr, flush=True)
        return False
    return True
