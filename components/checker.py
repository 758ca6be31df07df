"""Checks a component's arguments with the models and rules that check a stack's settings."""

import re
from collections.abc import Awaitable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NotRequired, Required, TypeVar, cast, get_args, get_origin, is_typeddict

import pulumi
from pydantic import Field, ValidationError
from pydantic.alias_generators import to_snake

from fabricbench.deadlines import Deadline
from fabricbench.errors import suggest
from fabricbench.hardware import pools
from fabricbench.schema import fields
from fabricbench.schema.explain import errors_in, explain
from fabricbench.schema.problem import Problem
from fabricbench.settings import sections
from fabricbench.units import count

from .inputs import as_outputs, outputs_in, with_stand_ins

Args = TypeVar("Args", bound=Mapping[str, Any])
Model = TypeVar("Model", bound=fields.Section)


class _Shared(fields.Section):
    """Arguments that mean the same in every component that has them."""

    name: pools.PoolName | None = None
    prefix: sections.Prefix | None = None
    project: sections.Project | None = None
    host_project: sections.Project | None = None
    region: fields.Region | None = None
    zone: fields.Zone | None = None
    vpc: sections.Name | None = None
    subnet: sections.Name | None = None
    labels: sections.Labels = Field(default_factory=dict)
    kms_key: sections.KmsKey | None = None
    service_account: sections.ServiceAccount | None = None
    machine_types: tuple[pools.MachineType, ...] = ()
    other_zones: dict[fields.Zone, tuple[pools.MachineType, ...]] = Field(default_factory=dict)
    pool: pools.PoolName | None = None
    reservation: pools.Reservation | None = None
    placement_policy: sections.Name | None = None
    namespace: sections.Name | None = None
    job_name: sections.Name | None = None
    gke_version: fields.Version | None = None
    image_registry: sections.Registry | None = None
    pull_secret_names: tuple[sections.Name, ...] = ()
    results_dir: fields.Text | None = None
    bucket: sections.BucketName | None = None
    deadline: Deadline | None = None
    generation: fields.Number = Field(0, ge=0)


class Checker:
    def __init__(self, component: pulumi.Resource, name: str, *, show_values: bool = True) -> None:
        self._component, self._name, self._show_values = component, name, show_values

    def without_values(self) -> "Checker":
        """For what came as an Output, and so may be a secret."""
        return Checker(self._component, self._name, show_values=False)

    def arguments(self, args: Args, declared: type[Args]) -> Args:
        """A copy without its None values. A shared argument is checked now, or if it is an Output, once it is known."""
        args = as_outputs(args)
        if problems := list(_type_problems("", args, declared)):
            raise self._error(problems)
        given = {key: value for key, value in args.items() if value is not None}
        shared = {key: value for key, value in given.items() if key in _Shared.model_fields}
        outputs = {key: value for key, value in shared.items() if isinstance(value, pulumi.Output)}
        plain = self.section(_Shared, {key: value for key, value in shared.items() if key not in outputs})
        given |= {key: getattr(plain, key) for key in shared}
        given |= {key: value.apply(partial(self.without_values().shared, key)) for key, value in outputs.items()}
        return cast(Args, given)

    def shared(self, key: str, value: object) -> Any:
        """One shared argument, by itself."""
        return getattr(self.section(_Shared, {key: value}), key)

    def section(self, model: type[Model], values: Mapping[str, Any], under: str = "") -> Model:
        """Those of the values that the model has a field for. Outputs get stand-ins."""
        own = {key: value for key, value in values.items() if key in model.model_fields}
        try:
            return model.model_validate(with_stand_ins(own), by_alias=False, by_name=True)
        except ValidationError as error:
            problems = [_spelt_as_arguments(explain(details, model, details["loc"])) for details in errors_in(error)]
            raise self._error([problem.under(under) if under else problem for problem in problems]) from None

    def refuse(self, *problems: Iterable[Problem]) -> None:
        """Raises if there are any."""
        if found := [_spelt_as_arguments(problem) for each in problems for problem in each]:
            raise self._error(found)

    def _error(self, problems: list[Problem]) -> pulumi.RunError:
        owner = f"{type(self._component).__name__} {self._name}"
        lines = [f"{count(len(problems), 'problem')} in the arguments of {owner}:"]
        for problem in problems:
            shown = problem if self._show_values else problem._replace(value=None)
            lines.append(f"  {shown.said_of(problem.path)}")
        return pulumi.RunError("\n".join(lines))


def _spelt_as_arguments(problem: Problem) -> Problem:
    """The rules name keys as a stack file has them."""

    def respelt(text: str) -> str:
        text = re.sub(r"\b(fabricbench:|network\.)(?=\w)", "", text)
        return re.sub(r"(?<![\w/])[a-z]{2,}([A-Z][a-z]+)+\b", lambda word: to_snake(word[0]), text)

    return Problem(respelt(problem.path), problem.value, respelt(problem.advice))


def _type_problems(path: str, value: Any, declared: Any) -> Iterator[Problem]:
    """What a type checker would have said, as far as no model says it. Not every program has one."""
    origin, parameters = get_origin(declared), get_args(declared)
    takes_outputs = declared is Any or any(get_origin(each) is Awaitable for each in parameters)
    if value is None:
        return
    if origin in (Required, NotRequired):
        yield from _type_problems(path, value, parameters[0])
    elif isinstance(value, pulumi.Output):
        if origin is Sequence:
            yield Problem(path, None, "must be a list, not an Output. Put each value in a list.")
        elif not takes_outputs:
            yield Problem(path, None, "decides which resources there are, so it cannot be an Output. Pass its value.")
    elif isinstance(value, pulumi.Resource) and declared is not Any:
        yield Problem(path, None, f"cannot be a {type(value).__name__}. Pass {_output_for(path)}.")
    elif is_typeddict(declared):
        yield from _key_problems(path, value, declared)
    elif origin is Sequence and isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _type_problems(f"{path}[{index}]", item, parameters[0])
    elif origin is Mapping and isinstance(value, Mapping):
        for key, item in value.items():
            yield from _type_problems(f"{path}.{key}", item, parameters[1])
    elif origin in (Sequence, Mapping):
        yield Problem(path, None, "must be a list." if origin is Sequence else "must be a dict.")
    elif declared is bool and not isinstance(value, bool):
        yield Problem(path, value, "must be True or False.")
    elif declared is not Any and any(outputs_in(value)):
        yield Problem(path, None, "must be one value.")


def _output_for(path: str) -> str:
    wanted = {"pools": "its description", "after": "its verdict", "runs": "its outcome"}
    wanted |= dict.fromkeys(("health_checks", "earlier_checks", "retest_of"), "its job")
    return wanted.get(path.partition("[")[0], "one of its outputs")


def _key_problems(path: str, value: Any, declared: Any) -> Iterator[Problem]:
    types, within = declared.__annotations__, f"{path}." if path else ""
    if not isinstance(value, Mapping):
        yield Problem(path or "args", None, f"must be a dict of type {declared.__name__}.")
        return
    for key in sorted(declared.__required_keys__):
        if value.get(key) is None:
            yield Problem(within + key, None, "is required. Add it.")
    for key, item in value.items():
        if key in types:
            yield from _type_problems(within + key, item, types[key])
        else:
            yield Problem(f"{within}{key}", None, f"is not an argument here. {suggest(str(key), types)}")
