"""The API server, as a tick's own pod reaches it."""

import os
from http import HTTPStatus

from fabricbench.collect.kubernetes.connection import Connection, ignoring
from fabricbench.collect.kubernetes.pods import Object


class Cluster:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self.connection, self.namespace = connection, namespace
        # What this pod owns goes when the pod does, as at `destroy`.
        self.owner = {"apiVersion": "v1", "kind": "Pod", "name": os.environ["POD_NAME"], "uid": os.environ["POD_UID"]}

    def path(self, api: str, *names: str) -> str:
        return "/".join(("", "api" if api == "v1" else "apis", api, "namespaces", self.namespace, *names))

    def claim(self, path: str, thing: Object) -> Object:
        """Makes it as this pod's, unless the name is taken. Returns what has that name now."""
        metadata = {**thing["metadata"], "ownerReferences": [self.owner]}
        with ignoring(HTTPStatus.CONFLICT):
            return self.connection.request("POST", path, {**thing, "metadata": metadata})
        return self.connection.find(f"{path}/{metadata['name']}")

    def is_ours(self, thing: Object) -> bool:
        return owner_of(thing).get("uid") == self.owner["uid"]

    def remove(self, path: str, thing: Object) -> None:
        """That very object, and not a later one of its name."""
        options = {"preconditions": {"uid": thing["metadata"]["uid"]}, "propagationPolicy": "Background"}
        with ignoring(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            self.connection.request("DELETE", f"{path}/{thing['metadata']['name']}", options)


def owner_of(thing: Object) -> Object:
    return next(iter(thing.get("metadata", {}).get("ownerReferences", ())), {})
