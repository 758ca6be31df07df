"""Tolerations, and the taints that they leave in a pod's way. A pod's spec and its collector both go by these."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Self

from pydantic import model_validator

from fabricbench.schema.fields import LabelKey, LabelValue, Section, one_of


class Toleration(Section):
    """As in a pod's spec."""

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

    def tolerates(self, taint: Mapping[str, str]) -> bool:
        has_value = self.operator == "Exists" or self.value == taint.get("value", "")
        return self.key == taint["key"] and has_value and self.effect in (None, taint["effect"])


def in_the_way(taints: Iterable[Mapping[str, str]], tolerations: Sequence[Toleration]) -> list[str]:
    """Those that keep a pod off their node, as `kubectl taint` spells them."""
    return [
        "=".join(filter(None, (taint["key"], taint.get("value")))) + f":{taint['effect']}"
        for taint in taints
        if taint["effect"] != "PreferNoSchedule" and not any(each.tolerates(taint) for each in tolerations)
    ]
