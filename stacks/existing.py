"""The one connection through which the preflight asks an existing cluster."""

from functools import cache
from typing import TYPE_CHECKING

from fabricbench.settings import Settings

if TYPE_CHECKING:
    from fabricbench.collect.kubernetes.connection import Connection

_PATIENCE = 5


def connection_to(settings: Settings) -> "Connection":
    assert settings.existing_cluster
    return _connection(settings.existing_cluster.kubeconfig or "", settings.existing_cluster.context)


@cache
def _connection(kubeconfig: str, context: str) -> "Connection":
    """Each new one logs in, which may run the kubeconfig's plugin."""
    # Late, since the client is slow to load and most stacks never need it here.
    from fabricbench.collect.kubernetes.connection import Connection

    return Connection(kubeconfig, context, _PATIENCE)
