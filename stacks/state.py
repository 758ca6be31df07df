"""What the stack's last update left: its outputs, and its resources."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pulumi

_TRIES = 5


def last_outputs() -> dict[str, Any]:
    """Plain values, because they decide resource names. They are known even in a preview."""
    # Version 1.0 could save an unknown.
    return {name: value for name, value in _last_update()["outputs"].items() if isinstance(value, str | dict)}


def last_resources() -> dict[str, dict[str, Any]]:
    """Each resource's outputs, by URN. Unlike the stack's own, these stay true through a failed update."""
    # The engine crashes on this question if the stack has never been updated.
    return _resources_under(pulumi.runtime.get_root_resource()) if last_outputs() else {}


@contextmanager
def verdict_withdrawn() -> Iterator[None]:
    """Makes the last verdict `inconclusive`, unless this update gets as far as a new one.

    An update that fails or is cancelled ends with the last outputs that reached the engine. Ours wait for the runs,
    so the old ones are sent ahead.
    """
    withdrawn = _withdrawn()
    _send(withdrawn)
    try:
        yield
    except Exception:
        # A program that raises still sends its exports, and those would take the place of the above.
        for name, value in withdrawn.items():
            pulumi.export(name, value)
        raise


def send_ahead(name: str, value: str) -> None:
    """Adds to those outputs one that is true however the update ends."""
    _send(_withdrawn() | {name: value})


def _withdrawn() -> dict[str, Any]:
    # Even a first update that fails must leave an output, for `last_resources`.
    withdrawn = last_outputs() or {"settings": {}}
    for name in withdrawn.keys() & set(_last_update()["secretOutputNames"]):
        withdrawn[name] = pulumi.Output.secret(withdrawn[name])
    if "verdict" in withdrawn:
        withdrawn["verdict"] = "inconclusive"
    return withdrawn


def _send(outputs: dict[str, Any]) -> None:
    stack = pulumi.runtime.get_root_resource()
    assert isinstance(stack, pulumi.ComponentResource)
    stack.register_outputs(outputs)


def _last_update() -> dict[str, Any]:
    return _read_under(pulumi.runtime.get_root_resource())


@cache
def _read_under(_stack: pulumi.Resource) -> dict[str, Any]:
    """Once for each run of the program. A StackReference gives the same, but only as Outputs."""
    # Stacks have had this resource since version 1.0. Its outputs are secret only to keep them out of previews.
    pulumi.StackReference("last-update", _full_name(), pulumi.ResourceOptions(additional_secret_outputs=["outputs"]))
    answer = _ask_the_engine("readStackOutputs", {"name": _full_name()})
    return {"outputs": {}, "secretOutputNames": [], **(answer or {})}


@cache
def _resources_under(_stack: pulumi.Resource) -> dict[str, dict[str, Any]]:
    """Once too: a later answer would hold this update's own steps."""
    answer = _ask_the_engine("readStackResourceOutputs", {"stackName": _full_name()})
    return {urn: resource["outputs"] for urn, resource in answer["outputs"].items()}


def _ask_the_engine(function: str, arguments: dict[str, str], tries: int = _TRIES) -> Any:
    try:
        return pulumi.runtime.invoke(f"pulumi:pulumi:{function}", arguments).value
    except Exception as error:
        # With a local backend it reads the very files that it is rewriting, and may find one empty.
        if tries == 1 or "failed to load checkpoint" not in str(error):
            raise
    time.sleep(0.2)
    return _ask_the_engine(function, arguments, tries - 1)


def _full_name() -> str:
    return f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
