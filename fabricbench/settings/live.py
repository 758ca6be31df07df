"""Settings from the configuration as Pulumi holds it, with its secrets decrypted."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fabricbench.errors import BadInputError
from fabricbench.settings.load import NAMESPACE, decoded, read_stack_file, validate
from fabricbench.settings.stack import Settings
from fabricbench.trees import leaves


def live_settings(
    values: Mapping[str, str], secret_keys: Collection[str], project: str, stack: str, stack_file: Path
) -> Settings:
    """`project` is the name in Pulumi.yaml, which is the namespace of our keys."""

    def renamed(config: Mapping[str, Any]) -> dict[str, Any]:
        return {NAMESPACE + k.partition(":")[2] if k.startswith(f"{project}:") else k: v for k, v in config.items()}

    # Pulumi only says which keys hold a secret somewhere. There, all is secret that the stack file does not show.
    guarded = renamed({key: decoded(values[key]) for key in secret_keys})
    shown = {}
    if guarded:
        with contextlib.suppress(BadInputError):
            shown = dict(leaves(renamed(read_stack_file(stack_file)[0])))
    secrets = {path: str(value) for path, value in leaves(guarded) if str(shown.get(path)) != str(value)}

    config = renamed(values)
    if google_project := os.environ.get("GOOGLE_PROJECT"):
        config.setdefault("gcp:project", google_project)
    return validate(config, stack, runs_hold_secrets=f"{NAMESPACE}runs" in guarded, secrets=secrets)
