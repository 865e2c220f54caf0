"""`--set NAME=VALUE`, and `variables` from Python."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.recipe.choice import CHOOSE
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.extending import Document
from voxrecipe.runner.recipe.nodes import MAX_DEPTH, Node, Place
from voxrecipe.runner.recipe.yaml_reader import parse, plain_scalar


@dataclass(frozen=True)
class Override:
    name: str
    node: Node
    place: Place


def from_command_line(assignments: list[str]) -> list[Override]:
    """Errors count each `--set` as a line."""
    return [_assignment(text, line) for line, text in enumerate(assignments, 1)]


def _assignment(text: str, line: int) -> Override:
    name, equals, value = text.partition("=")
    place = Place("--set", line, 1, text, Path.cwd())
    faults = Faults()
    if not equals:
        raise faults.fatal(place, "write NAME=VALUE, or STEP.PARAMETER=VALUE.")
    value_place = replace(place, column=len(name) + 2)
    # Only what asks to be YAML is parsed, so that a path may hold ": " or " #".
    is_yaml = value.startswith(("[", "{", '"', "'")) and value.isprintable()
    parsed = parse(value, lambda _: value_place, faults) if is_yaml else None
    faults.raise_any()
    return Override(name, parsed or plain_scalar(value, value_place), place)


def from_python(variables: Mapping[str, object]) -> list[Override]:
    overrides = []
    for line, (name, value) in enumerate(variables.items(), 1):
        place = Place("variables", line, 1, f"{name}={value!r}", Path.cwd())
        overrides.append(Override(name, _as_node(value, place), place))
    return overrides


def _as_node(value: object, place: Place) -> Node:
    if isinstance(value, Mapping):
        return Node({str(key): _as_node(item, place) for key, item in value.items()}, place)
    if isinstance(value, list | tuple):
        return Node([_as_node(item, place) for item in value], place)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if value is None or isinstance(value, bool | int | float | str):
        return Node(value, place, text=str(value))
    raise UsageError(f"{place.snippet}: give a number, text, a path, a list or a dict.")


def apply(override: Override, document: Document, faults: Faults) -> None:
    target, *keys = override.name.split(".", MAX_DEPTH)
    if override.name in document.vars:
        document.vars[override.name] = override.node
    elif keys and target in document.steps:
        step, path = document.steps[target], ["with", *keys]
        if CHOOSE in step.entries:  # A bound's name may hold a dot: at_most.score.eer.
            path = [CHOOSE, *".".join(keys).split(".", 1)]
        document.steps[target] = _assign(step, path, override, faults)
    elif keys:
        faults.add(override.place, f'no step "{target}".{did_you_mean(target, document.steps)}')
    else:
        hint = did_you_mean(target, document.vars)
        faults.add(
            override.place, f'no var "{target}".{hint} For a parameter, write STEP.{target}.'
        )


def _assign(parent: Node, keys: list[str], override: Override, faults: Faults) -> Node:
    key, *rest = keys
    if not rest:
        return parent.with_entry(key, replace(override.node, key_place=override.place))
    child = parent.child(key) if key in parent.entries else Node({}, override.place)
    if not isinstance(child.value, dict):
        faults.add(override.place, f'"{key}" is not written as a mapping. Set it whole: {{...}}.')
        return parent
    return parent.with_entry(key, _assign(child, rest, override, faults))
