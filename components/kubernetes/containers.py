"""Small pieces that DaemonSets and Jobs share."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pulumi
from pulumi_kubernetes.core.v1 import (
    AffinityArgsDict,
    ContainerArgsDict,
    EnvVarArgsDict,
    LocalObjectReferenceArgsDict,
    VolumeArgsDict,
    VolumeMountArgsDict,
)

from fabricbench.hardware.images import mirrored
from fabricbench.hardware.labels import Requirement

from ..inputs import when_known

SCRIPTS = Path(__file__).with_name("scripts")


class Volumes:
    """Collects a pod's volumes as its containers mount them, so that none is declared twice or left unused."""

    def __init__(self) -> None:
        self._by_name: dict[str, VolumeArgsDict] = {}

    def mount(self, volume: VolumeArgsDict, at: object) -> VolumeMountArgsDict:
        self._by_name[str(volume["name"])] = volume
        return {"name": volume["name"], "mount_path": str(at)}

    def host(self, path: str, at: str | None = None) -> VolumeMountArgsDict:
        name = "host" + path.replace("/", "-").replace("_", "-").replace(".", "-").rstrip("-")
        return self.mount({"name": name, "host_path": {"path": path, "type": "DirectoryOrCreate"}}, at or path)

    def scratch(self, name: str, at: object) -> VolumeMountArgsDict:
        return self.mount({"name": name, "empty_dir": {}}, at)

    def declared(self) -> list[VolumeArgsDict]:
        return list(self._by_name.values())


def container(name: str, image: str, registry: pulumi.Input[str] | None) -> ContainerArgsDict:
    pulled = when_known(registry, lambda known: mirrored(known, image))
    return {"name": name, "image": pulled, "image_pull_policy": "IfNotPresent"}


def script(file: Path, *arguments: str) -> list[str]:
    return ["sh", "-c", file.read_text(), file.name, *arguments]


def variables(env: Mapping[str, str]) -> list[EnvVarArgsDict]:
    return [{"name": name, "value": value} for name, value in env.items()]


def field(name: str, path: str) -> EnvVarArgsDict:
    """A variable that holds a field of the pod."""
    return {"name": name, "value_from": {"field_ref": {"field_path": path}}}


def references(secret_names: Sequence[str]) -> list[LocalObjectReferenceArgsDict]:
    return [{"name": name} for name in secret_names]


def affinity(required: list[Requirement]) -> AffinityArgsDict:
    return {
        "node_affinity": {
            "required_during_scheduling_ignored_during_execution": {
                "node_selector_terms": [
                    {
                        "match_expressions": [
                            {"key": r["key"], "operator": r["operator"], "values": r["values"]} for r in required
                        ]
                    }
                ]
            }
        }
    }
