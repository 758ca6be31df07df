"""Tolerations, and the taints that they leave in a pod's way."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Self

from pydantic import model_validator

from fabricbench.schema.fields import LabelKey, LabelValue, Section, one_of


class Toleration(Section):
    key: LabelKey
    """The taint's key."""
    operator: Annotated[str, one_of(("Equal", "Exists"))] = "Equal"
    """`Equal`, or `Exists` for any value."""
    value: LabelValue = ""
    """The taint's value."""
    effect: Annotated[str, one_of(("NoSchedule", "PreferNoSchedule", "NoExecute"))] | None = None
    """`NoSchedule`, `PreferNoSchedule` or `NoExecute`. Without it, any."""

    @model_validator(mode="after")
    def _exists_takes_no_value(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("the operator Exists takes no value. Remove one of the two.")
        return self


def in_the_way(taints: Iterable[Mapping[str, str]], tolerations: Sequence[Mapping[str, str]]) -> list[str]:
    """Those that keep a pod with these tolerations off their node, as `kubectl taint` spells them."""
    return [
        "=".join(filter(None, (taint["key"], taint.get("value")))) + f":{taint['effect']}"
        for taint in taints
        if taint["effect"] != "PreferNoSchedule" and not any(_tolerates(each, taint) for each in tolerations)
    ]


def _tolerates(toleration: Mapping[str, str], taint: Mapping[str, str]) -> bool:
    if any(toleration.get(field) and toleration[field] != taint[field] for field in ("key", "effect")):
        return False
    return toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
