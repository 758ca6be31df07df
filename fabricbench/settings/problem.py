"""One thing that is wrong with the settings."""

import json
from typing import NamedTuple

_MAX_SHOWN = 80


class Problem(NamedTuple):
    path: str
    # None when the key is missing, or its value must not be shown.
    value: object
    advice: str

    def __str__(self) -> str:
        key = self.path if ":" in self.path.partition(".")[0] else f"fabricbench:{self.path}"
        if self.value is None:
            return f"{key}: {self.advice}"
        shown = json.dumps(self.value, default=str, ensure_ascii=False)
        if len(shown) > _MAX_SHOWN:
            shown = shown[:_MAX_SHOWN] + "..."
        return f"{key} = {shown}: {self.advice}"
