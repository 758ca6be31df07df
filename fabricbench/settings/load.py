"""From Pulumi's configuration, or a stack file, to validated settings, with every error at once."""

import copy
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from fabricbench.errors import BadInputError, suggest
from fabricbench.kinds import KINDS
from fabricbench.masking import MASK, Mask
from fabricbench.schema.explain import errors_in, explain
from fabricbench.schema.problem import Problem
from fabricbench.settings.run_rules import run_problems
from fabricbench.settings.secrets import can_be_hidden, is_setting, key_of, spellings
from fabricbench.settings.stack import Secrets, Settings
from fabricbench.settings.stack_rules import stack_problems
from fabricbench.trees import KeyPath
from fabricbench.units import MIB, count
from fabricbench.v1.copies import running_program, too_new_for

NAMESPACE = "fabricbench:"
NOT_FROM_THE_USER = ("stack", "project", "zone", "runsHoldSecrets", "secrets")
MAX_FILE_BYTES = MIB
_MAX_VALUES = 200_000
_MAX_PROBLEMS_SHOWN = 50


def validate(
    config: Mapping[str, Any],
    stack: str,
    *,
    runs_hold_secrets: bool = False,
    secrets: Mapping[KeyPath, str] | None = None,
    program: Path | None = None,
) -> Settings:
    """`config` has Pulumi's keys, such as `gcp:zone`. Objects may come as JSON text, as Pulumi passes them.

    `secrets` are those of its values that were set with `--secret`. `program` is the copy that is to build the
    stack. Without it, the one that is running, if any.
    """
    ours = {path: value for path, value in (secrets or {}).items() if is_setting(path)}
    data = {key.removeprefix(NAMESPACE): decoded(v) for key, v in config.items() if key.startswith(NAMESPACE)}
    problems = [
        Problem(key, None, "is not a setting." + (f" Did you mean gcp:{key}?" if key in ("project", "zone") else ""))
        for key in NOT_FROM_THE_USER
        if key in data
    ]
    problems += [
        Problem(key, None, f"is in an unknown namespace. Did you mean {NAMESPACE}{key.partition(':')[2]}?")
        for key in config
        if suggest(key.partition(":")[0], ["fabricbench"]).startswith("Did") and not key.startswith(NAMESPACE)
    ]
    data |= {"stack": stack, "project": config.get("gcp:project"), "zone": config.get("gcp:zone")}
    data |= {"runsHoldSecrets": runs_hold_secrets, "secrets": None}
    try:
        settings = Settings.model_validate(data)
    except ValidationError as error:
        problems += [_problem(details, runs_hold_secrets) for details in errors_in(error)]
        problems += _problems_of_the_rest(data, error)
    else:
        problems += _rule_problems(settings, list(range(len(settings.runs))))
        problems += too_new_for(program or running_program(), settings)
        region = config.get("gcp:region")
        if region and settings.zone and region != settings.region:
            problems.append(Problem("gcp:region", region, f"does not hold {settings.zone}. Remove it."))
    if problems:
        mask = Mask(text for path, value in ours.items() for text in spellings(path, value))
        masked = (Problem(path, mask.within(value), mask.text(advice)) for path, value, advice in problems)
        lines = list(dict.fromkeys(f"  {problem}" for problem in masked))
        heading = f"{count(len(lines), 'problem')} in the settings of stack {stack}:"
        raise BadInputError("\n".join([heading, *lines[:_MAX_PROBLEMS_SHOWN]]))
    return settings.model_copy(update={"secrets": _secrets_of(settings, ours)})


def _secrets_of(settings: Settings, secrets: Mapping[KeyPath, str]) -> Secrets:
    texts = {text for path, value in secrets.items() if can_be_hidden(path) for text in spellings(path, value)}
    if settings.network.gpu_cidr in texts:
        texts |= {nic.cidr for nic in settings.nics}
    visible = [key_of(path) for path in secrets if not can_be_hidden(path)]
    return Secrets(texts=tuple(sorted(texts)), visible=tuple(visible))


def read_stack_file(path: Path) -> tuple[dict[str, Any], bool]:
    """A stack file's configuration, and whether its runs hold secrets. Secrets become a placeholder."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise BadInputError(f"{path} is over the limit of 1 MiB for a stack file.")
        document = _yaml(raw, path)
        if not isinstance(document, dict) or not isinstance(document.get("config"), dict):
            raise BadInputError(f"{path} has no `config:` mapping at its top. Indent the settings under one.")
        values = _without_secrets(document["config"], budget=iter(range(_MAX_VALUES)))
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise BadInputError(f"{path} has a huge number, or a \\u escape of half a character. Remove it.") from None
    except (RecursionError, StopIteration):
        raise BadInputError(f"{path} nests too deeply or has over {_MAX_VALUES:,} values. Simplify it.") from None
    if values == MASK:
        raise BadInputError(f"{path} has `secure:` directly under `config:`. Put it under the key whose secret it is.")
    config = {key if ":" in key else NAMESPACE + key: value for key, value in values.items()}
    return config, MASK in json.dumps(config.get(f"{NAMESPACE}runs"))


def _yaml(raw: bytes, path: Path) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.reader import ReaderError

    try:
        return YAML(typ="safe", pure=True).load(raw)
    except ReaderError as error:
        raise BadInputError(f"{path} is not UTF-8 text (position {error.position}). Save it as UTF-8.") from None
    except YAMLError as error:
        cause = str(error).replace("<byte string>", path.name).partition("To suppress")[0].strip()
        raise BadInputError(f"{path} is not valid YAML. Indent with spaces, and name each key once.\n{cause}") from None
    except RecursionError:
        raise
    except Exception as error:  # ruamel.yaml lets errors of many classes through.
        advice = "Remove any %YAML line and !!tag, and put dates and very long numbers in quotes."
        raise BadInputError(f"{path} is not valid YAML ({str(error)[:100]}). {advice}") from None


def _without_secrets(value: Any, budget: Iterator[int]) -> Any:
    # YAML aliases can make a small file unfold without end, hence the budget.
    next(budget)
    if isinstance(value, dict):
        if set(value) == {"secure"}:
            return MASK
        return {str(key).encode().decode(): _without_secrets(item, budget) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_secrets(item, budget) for item in value]
    # This raises on an escape that is half a character, and on a number of thousands of digits.
    text = str(value).encode().decode()
    return value if value is None or isinstance(value, int | float) else text


def decoded(value: Any) -> Any:
    if isinstance(value, str) and value[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def _rule_problems(settings: Settings, positions: list[int]) -> Iterator[Problem]:
    yield from stack_problems(settings)
    for position, run in zip(positions, settings.runs, strict=True):
        yield from (problem.under(f"runs[{position}]") for problem in run_problems(settings, run))


def _problems_of_the_rest(data: dict[str, Any], error: ValidationError) -> list[Problem]:
    """Checks the rules on whatever did validate, so that one typo does not hide the other problems."""
    rest, broken = copy.copy(data), {details["loc"][:2] for details in error.errors()}
    dropped = {loc[0] for loc in broken if loc[0] not in ("pools", "runs") or len(loc) == 1}
    if dropped & {"pools", "slurm", "existingCluster"}:
        return []
    for key in dropped:
        rest.pop(str(key), None)
    bad_pools = [str(loc[1]) for loc in broken if loc[0] == "pools"]
    if bad_pools:
        rest["pools"] = {name: pool for name, pool in rest["pools"].items() if name not in bad_pools}
    runs = {index: run for index, run in enumerate(rest.get("runs") or ()) if ("runs", index) not in broken}
    try:
        settings = Settings.model_validate({**rest, "runs": list(runs.values())})
    except ValidationError:
        return []
    return [
        problem
        for problem in _rule_problems(settings, list(runs))
        if not (problem.path.endswith(".pool") and problem.value in bad_pools)
        and problem.path.removeprefix("gcp:") not in dropped
    ]


def _problem(details: ErrorDetails, runs_hold_secrets: bool) -> Problem:
    location = details["loc"]
    if details["type"] == "union_tag_invalid":
        kind = details["input"]["kind"]
        return Problem(f"runs[{location[1]}].kind", kind, f"not known. {suggest(kind, KINDS)}")
    if location[0] == "runs" and len(location) > 3:
        # pydantic puts the kind in the path.
        problem = explain(details, KINDS[str(location[2])].settings(), location[3:]).under(f"runs[{location[1]}]")
    else:
        problem = explain(details, Settings, location, NOT_FROM_THE_USER)
    if location[0] == "imagePullSecrets" or (runs_hold_secrets and location[0] == "runs"):
        return problem._replace(value=None)
    return problem._replace(path=f"gcp:{problem.path}") if problem.path in ("project", "zone") else problem
