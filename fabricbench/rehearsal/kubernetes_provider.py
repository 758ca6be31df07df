"""Stands in for Pulumi's Kubernetes provider where that is not installed. The API server it talks to is real."""

import time
from collections.abc import Callable
from functools import cached_property

from fabricbench.collect import kube
from fabricbench.collect.job import condition
from fabricbench.rehearsal.plugin import Plugin, Props, RefusedError

_WAIT_SECONDS = 60
_NOT_FOUND = 404


class Kubernetes(Plugin):
    @cached_property
    def _kube(self) -> kube.Kube:
        return kube.Kube(self.config.get("kubeconfig", ""), self.config.get("context", ""), patience=3)

    def put(self, type_: str, name: str, inputs: Props, id_: str | None) -> tuple[str, Props]:
        if type_.startswith("kubernetes:helm"):
            raise RefusedError("The stand-in provider installs no Helm charts.")
        path, metadata = _path(inputs), inputs["metadata"]
        if (
            not id_
            and self.config.get("upsertExistingObjects") not in (True, "true")
            and self.exists(type_, "", inputs)
        ):
            raise RefusedError(f"{inputs['kind']} {metadata['name']} already exists")
        query = {"fieldManager": "pulumi-kubernetes", "fieldValidation": "Strict"}
        made = self._kube.request("PATCH", path, inputs, query, "application/apply-patch+yaml")
        if wanted := metadata.get("annotations", {}).get("pulumi.com/waitFor", "").removeprefix("condition="):
            _wait(lambda: condition(self._kube.get(path), wanted).get("status") == "True", f"{path} to be {wanted}")
        kept = {key: value for key, value in made["metadata"].items() if key != "managedFields"}
        return "/".join(filter(None, (metadata.get("namespace"), metadata["name"]))), {"metadata": kept}

    def remove(self, type_: str, id_: str, state: Props) -> None:
        if self.exists(type_, id_, state):
            self._kube.request("DELETE", _path(state), {"propagationPolicy": "Foreground"})
            if "pulumi.com/skipAwait" not in state["metadata"].get("annotations", {}):
                _wait(lambda: not self.exists(type_, id_, state), f"{_path(state)} to go")

    def exists(self, type_: str, id_: str, state: Props) -> bool:
        try:
            return bool(self._kube.get(_path(state)))
        except kube.RefusedError as error:
            if error.status != _NOT_FOUND:
                raise
            return False


def _path(thing: Props) -> str:
    version, metadata = thing["apiVersion"], thing["metadata"]
    namespace = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"/{'api' if version == 'v1' else 'apis'}/{version}{namespace}/{thing['kind'].lower()}s/{metadata['name']}"


def _wait(done: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + _WAIT_SECONDS
    while not done():
        if time.monotonic() > deadline:
            raise RefusedError(f"timed out waiting for {what}")
        time.sleep(0.1)


if __name__ == "__main__":
    Kubernetes().serve()
