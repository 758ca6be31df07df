"""The Google resources that exist, as files that outlive any one run of the provider."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from fabricbench.rehearsal.layout import CLOUD

NETWORK = "gcp:compute/network:Network"
SUBNET = "gcp:compute/subnetwork:Subnetwork"
Record = dict[str, Any]


def everything() -> list[Record]:
    found = []
    for file in CLOUD.glob("*.json"):
        with contextlib.suppress(FileNotFoundError):
            found.append(json.loads(file.read_text()))
    return found


def of_type(type_: str) -> list[Record]:
    return [record for record in everything() if record["type"] == type_]


def exists(id_: str) -> bool:
    return (CLOUD / f"{quote(id_, safe='')}.json").exists()


def save(type_: str, id_: str, inputs: dict[str, Any]) -> None:
    partial = CLOUD / quote(id_, safe="")
    partial.write_text(json.dumps({"type": type_, "id": id_, "inputs": inputs}))
    partial.rename(f"{partial}.json")


def remove(id_: str) -> None:
    (CLOUD / f"{quote(id_, safe='')}.json").unlink(missing_ok=True)


@contextlib.contextmanager
def busy(id_: str) -> Iterator[None]:
    """While an operation runs on it."""
    marker = CLOUD / f"{quote(id_, safe='')}.busy"
    marker.touch()
    try:
        yield
    finally:
        marker.unlink()


def is_busy(id_: str) -> bool:
    return (CLOUD / f"{quote(id_, safe='')}.busy").exists()
