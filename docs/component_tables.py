"""The reference of the components, from their types as Pulumi's analyzer reads them."""

import inspect
from collections.abc import Iterator
from typing import Any

import pulumi
from pulumi.provider.experimental.analyzer import Analyzer, PropertyDefinition

import components
from components.gcp.node_config import NodeOptions
from components.gcp.pool_args import PoolOptions
from components.kubernetes.helm import OperatorOptions
from components.kubernetes.objects import NamespaceOptions
from components.runs.args import CheckOptions, CommonSettings, LaunchOptions, PluginOptions, RunOptions
from docs.tables import table

# Arguments that several components have are listed once. Each group comes after those that it includes.
_GROUPS = (
    *(NodeOptions, PoolOptions, NamespaceOptions, OperatorOptions),
    *(RunOptions, CommonSettings, CheckOptions, LaunchOptions, PluginOptions),
)
_ORDER = ("gcp", "kubernetes", "runs")
_SIMPLE = {"string": "str", "integer": "int", "number": "float", "boolean": "bool"}


def components_page() -> str:
    exported = (getattr(components, name) for name in components.__all__)
    listed = [each for each in exported if inspect.isclass(each) and issubclass(each, pulumi.ComponentResource)]
    listed.sort(key=lambda each: _ORDER.index(each.__module__.split(".")[1]))
    analyzer = Analyzer("fabricbench")
    nested = [each.python_type for each in analyzer.analyze(listed)["type_definitions"].values()]
    parts = [part for each in listed for part in _component(analyzer, each)]
    for shared in (*_GROUPS, *nested):
        parts += [f"## {shared.__name__}", *_arguments(analyzer, shared)]
    return "\n\n".join(parts)


def _component(analyzer: Analyzer, component: type[pulumi.ComponentResource]) -> Iterator[str]:
    yield from (f"## {component.__name__}", inspect.getdoc(component) or "")
    yield from _arguments(analyzer, inspect.get_annotations(component.__init__)["args"])
    if outputs := list(inspect.get_annotations(component)):
        yield table(["Output", "Meaning"], ([f"`{name}`", _meaning(analyzer, component, name)] for name in outputs))
    else:
        yield "Its outputs are those of [Run](#run)."


def _arguments(analyzer: Analyzer, declared: Any) -> Iterator[str]:
    properties, names = analyzer.analyze_type(declared, is_component_output=False)
    own = {names[key]: each for key, each in properties.items() if analyzer.get_docstring(declared, names[key])}
    rows = (
        [f"`{name}`" if each.optional else f"**`{name}`**", f"`{_spelt(each)}`", _meaning(analyzer, declared, name)]
        for name, each in own.items()
    )
    yield table(["Argument", "Type", "Meaning"], rows)
    inherited, groups = set(names.values()) - set(own), []
    for group in reversed(_GROUPS):
        if group.__annotations__.keys() <= inherited:
            inherited -= group.__annotations__.keys()
            groups.append(f"[{group.__name__}](#{group.__name__.lower()})")
    if inherited:
        raise ValueError(f"{declared.__name__} does not document {', '.join(inherited)}.")
    if groups:
        yield f"It also takes {' and '.join(groups)}."


def _meaning(analyzer: Analyzer, owner: type, name: str) -> str:
    if meaning := analyzer.get_docstring(owner, name):
        return meaning
    raise ValueError(f"{owner.__name__} does not document {name}.")


def _spelt(type_: PropertyDefinition) -> str:
    if type_.ref:
        return type_.ref.replace("/", ":").rpartition(":")[2]
    if type_.items:
        return f"list[{_spelt(type_.items)}]"
    if type_.additional_properties:
        return f"dict[str, {_spelt(type_.additional_properties)}]"
    simple = _SIMPLE[type_.type.value if type_.type else ""]
    return simple if type_.plain else f"Input[{simple}]"
