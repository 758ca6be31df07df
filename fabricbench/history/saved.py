"""The few keys of a saved result that a history needs.

A year of results is gigabytes of JSON. `results.model` would take minutes to build all of it, and these structs pass
over the rest.
"""

from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct
from pydantic import ValidationError

from fabricbench.errors import BadInputError
from fabricbench.hardware.pools import MAX_NODES
from fabricbench.history.sources import Content
from fabricbench.results import model
from fabricbench.results.model import SCHEMA, Verdict
from fabricbench.results.older import fault_of
from fabricbench.results.saved import LARGEST_FIGURE

_Speed = Annotated[float, Meta(ge=0, le=LARGEST_FIGURE)]


class Gpu(Struct, frozen=True, gc=False, cache_hash=True):
    index: int
    name: str
    serial: str = ""
    uuid: str = ""

    @property
    def identity(self) -> str:
        """Its serial number, or its UUID where it hides that."""
        return self.serial if self.serial.strip("0") not in ("", "N/A", "[N/A]") else self.uuid


class Host(Struct, frozen=True, gc=False):
    name: str
    physical_host: str = ""
    instance_id: str = ""
    boot_id: str = ""
    gpus: tuple[Gpu, ...] = ()


class Figure(Struct, gc=False):
    check: str
    value: _Speed


class GpuTest(Struct, gc=False):
    node: str
    index: int
    figures: tuple[Figure, ...] = ()
    run: str = ""


class Pair(Struct, gc=False):
    nodes: tuple[str, str]
    run: str = ""


class Node(Struct, gc=False):
    name: str
    verdict: Verdict
    state: str = "tested"
    fault: str = ""
    busbw: _Speed | None = None
    faults: tuple[Raw, ...] = ()

    @property
    def failed(self) -> bool:
        return self.verdict == "fail" or bool(self.fault or self.faults)


class Saved(Struct):
    schema: int
    verdict: Verdict = "inconclusive"
    run_id: str = ""
    name: str = ""
    stack: str = ""
    finished: str = ""
    cpu_figures: bool = False
    context: dict[str, Any] = {}
    # Kept as text: most hosts are as they were the night before, and only a node that failed is read in full.
    hosts: list[Raw] = []
    nodes: list[Raw] = []
    pairs: list[Pair] = []
    gpu_tests: list[GpuTest] = []

    @property
    def runs(self) -> dict[str, dict[str, Any]]:
        """Of a merged result, the context of each run by name."""
        runs = self.context.get("runs")
        return {name: run for name, run in runs.items() if isinstance(run, dict)} if isinstance(runs, dict) else {}


class _Schema(Struct):
    schema: object = None


class _Ending(Struct):
    context: dict[str, Any]


# Only a key of the top level is indented by one space.
_CONTEXT = b'\n "context": '
_NODE = msgspec.json.Decoder(Node, strict=False)
_DAMAGE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


def context_at_the_end(data: Content) -> dict[str, Any] | None:
    """The context of a result as it was saved, where it follows megabytes that need not be parsed. Else None."""
    start = data.rfind(_CONTEXT)
    try:
        return msgspec.json.decode(b"{" + data[start:], type=_Ending).context if start >= 0 else None
    except _DAMAGE:
        return None


def decode(data: Content, name: str) -> Saved:
    try:
        try:
            result = msgspec.json.decode(data, type=Saved, strict=False)
        except msgspec.ValidationError:
            _check_schema(msgspec.json.decode(data, type=_Schema).schema, name)
            raise
    except _DAMAGE as error:
        raise _damaged(name, error) from None
    _check_schema(result.schema, name)
    return result


def _check_schema(schema: object, name: str) -> None:
    if schema is None:
        raise BadInputError(f"{name} is JSON, but no saved result.")
    if schema != SCHEMA:
        raise BadInputError(f"{name} has schema {repr(schema)[:40]}, and this release reads {SCHEMA}. Upgrade.")


def hosts_of(saved: Saved, name: str) -> list[Host]:
    try:
        return [_host(bytes(text)) for text in saved.hosts]
    except _DAMAGE as error:
        raise _damaged(name, f"a host: {error}") from None


@lru_cache(2 * MAX_NODES)
def _host(text: bytes) -> Host:
    host = msgspec.json.decode(text, type=Host, strict=False)
    return msgspec.structs.replace(host, gpus=_one_copy(host.gpus))


@lru_cache(2 * MAX_NODES)
def _one_copy(gpus: tuple[Gpu, ...]) -> tuple[Gpu, ...]:
    """A cluster that is made anew each night would fill the memory with the same GPUs."""
    return gpus


def nodes_of(saved: Saved, name: str) -> tuple[list[Node], dict[str, model.Node]]:
    """All of them, and by name those that failed, in full."""
    try:
        nodes = list(map(_NODE.decode, saved.nodes))
        failed = [
            model.Node.model_validate_json(bytes(text))
            for node, text in zip(nodes, saved.nodes, strict=True)
            if node.failed
        ]
    except ValidationError as error:
        first = error.errors()[0]
        raise _damaged(name, f"a node's {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    except _DAMAGE as error:
        raise _damaged(name, f"a node: {error}") from None
    for each in (node for node in failed if not node.faults):
        fault = fault_of(each, None)
        each.faults = [fault if each.action == "none" else fault.model_copy(update={"action": each.action})]
    return nodes, {node.name: node for node in failed}


def _damaged(name: str, what: object) -> BadInputError:
    return BadInputError(f"{name} is damaged, or no saved result ({str(what)[:200]}). Copy it again.")
