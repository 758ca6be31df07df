"""What the program leaves for its ticks."""

from typing import Any

from pydantic import BaseModel

from fabricbench.notify.receivers import Notify


class Orders(BaseModel):
    cron_job: str
    namespace: str
    stack: str
    run: str
    # As a dynamic provider passes them.
    collector: dict[str, str]
    # Without its pod, which is in the PodTemplate of the same name.
    job: dict[str, Any]
    notify: Notify
    # What pip is given, besides the requirements.
    pip_options: list[str]
