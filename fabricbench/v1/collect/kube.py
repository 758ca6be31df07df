"""`fabricbench.collect.kube` of version 1.0."""

import json
from collections.abc import Iterator

from pydantic.alias_generators import to_snake

from fabricbench.collect.kubernetes.api import Api
from fabricbench.collect.kubernetes.connection import Connection, RefusedError
from fabricbench.collect.kubernetes.stream import ExecLostError

__all__ = ["ExecLostError", "Kube", "RefusedError"]


class Kube(Connection):
    def log(self, pod: str, container: str, **query: str) -> Iterator[bytes]:
        namespace, _, name = pod.split("/")[-3:]
        return Api(self, namespace).log(name, container, **{to_snake(k): json.loads(v) for k, v in query.items()})
