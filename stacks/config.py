"""What Pulumi knows of this stack: its configuration, and the outputs of its last update."""

import os
from typing import Any

import pulumi
from pulumi.runtime import config
from pulumi.runtime.sync_await import _sync_await

from fabricbench.errors import BadInputError
from fabricbench.settings import Settings, validate


def read_settings() -> Settings:
    # pulumi.Config can only be asked for a key by name, which would let a misspelt one pass unseen.
    values = {**config.get_config_env(), **config.CONFIG.get()}
    own = f"{pulumi.get_project()}:"
    values = {key.replace(own, "fabricbench:", key.startswith(own)): value for key, value in values.items()}
    if project := os.environ.get("GOOGLE_PROJECT"):
        values.setdefault("gcp:project", project)
    try:
        return validate(values, pulumi.get_stack(), runs_hold_secrets=config.is_config_secret(f"{own}runs"))
    except BadInputError as error:
        raise pulumi.RunError(str(error)) from None


def last_outputs() -> dict[str, Any]:
    """Plain values, because they decide resource names. They are known even in a preview."""
    name = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    outputs: dict[str, Any] | None = _sync_await(pulumi.StackReference("last-update", name).outputs.future())
    return outputs or {}
