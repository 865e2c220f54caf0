"""`--set NAME=VALUE`, and `variables` from Python."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from voxrecipe.runner.contract.encoding import as_text
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.recipe.choice import CHOOSE
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.expansion import Instance, expand, references
from voxrecipe.runner.recipe.extending import Document
from voxrecipe.runner.recipe.interpolation import Interpolator
from voxrecipe.runner.recipe.nodes import MAX_DEPTH, Node, Place
from voxrecipe.runner.recipe.yaml_reader import parse, plain_scalar

_AXIS = re.compile(r"(?<!\$)\$\{\s*matrix\.([^${}]*?)\s*\}")


@dataclass(frozen=True)
class Override:
    name: str
    node: Node
    place: Place


def from_command_line(assignments: list[str]) -> list[Override]:
    """Errors count each `--set` as a line."""
    return [_assignment(text, line) for line, text in enumerate(assignments, 1)]


def _assignment(text: str, line: int) -> Override:
    text = as_text(text)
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


def expand_with(changes: Iterable[Override], document: Document, faults: Faults) -> list[Instance]:
    """The recipe's steps, changed. The id of an instance is known only after the expansion."""
    of_instances = [change for change in changes if not _apply(change, document, faults)]
    instances = {instance.id: instance for instance in expand(document, faults)}
    for change in of_instances:
        target = change.name.partition(".")[0]
        if target in instances:
            instances[target] = _changed_instance(instances[target], change, document, faults)
        else:
            hint = did_you_mean(target, {*document.steps, *instances})
            faults.add(change.place, f'no step "{target}".{hint}')
    return list(instances.values())


def _apply(override: Override, document: Document, faults: Faults) -> bool:
    """False if it names a step that is not written in the recipe."""
    target, *keys = override.name.split(".", MAX_DEPTH)
    if override.name in document.vars:
        document.vars[override.name] = override.node
    elif not keys:
        hint = did_you_mean(target, document.vars)
        faults.add(
            override.place, f'no var "{target}".{hint} For a parameter, write STEP.{target}.'
        )
    elif target not in document.steps:
        return False
    elif CHOOSE in (step := document.steps[target]).entries:
        path = [CHOOSE, *".".join(keys).split(".", 1)]  # A bound may be at_most.score.eer.
        document.steps[target] = _assign(step, path, override, faults)
    else:
        document.steps[target] = _changed_step(step, keys, override, faults)
    return True


def _changed_step(step: Node, keys: list[str], override: Override, faults: Faults) -> Node:
    """Setting the parameter that an axis varies sets the axis, so that each id stays true."""
    changed = _assign(step, ["with", *keys], override, faults)
    matrix = step.child("matrix")
    unused = _axes(step.child("with")) - _axes(changed.child("with"))
    if not (lost := sorted(unused & matrix.entries.keys())):
        return changed
    axis, written = lost[0], step.child("with").nearest(keys)
    if not _AXIS.fullmatch(written.text or ""):
        faults.add(
            override.place,
            f'this would make the instances the same for every "{axis}" of the matrix. '
            f"Use ${{matrix.{axis}}} in the value, or change one instance by its id.",
        )
        return step
    takes_lists = any(isinstance(each.value, list) for each in matrix.child(axis).items)
    is_axis = override.node.items and not takes_lists
    values = override.node if is_axis else Node([override.node], override.node.place)
    return step.with_entry("matrix", matrix.with_entry(axis, values))


def _axes(node: Node) -> set[str]:
    own = _AXIS.findall(node.value) if isinstance(node.value, str) else []
    return set(own).union(*map(_axes, node.children))


def _changed_instance(
    instance: Instance, override: Override, document: Document, faults: Faults
) -> Instance:
    keys = override.name.split(".", MAX_DEPTH)[1:]
    written, whole = instance.step.child("with"), ".".join([instance.written_id, *keys])
    value = Interpolator(document.vars, faults).resolve(override.node, {})
    if _axes(written) - _axes(_assign(written, keys, override, Faults())):
        message = f'"{instance.id}" is named after this value. Set {whole} to change the matrix.'
        faults.add(override.place, message)
    elif any(references(value)):  # The order of the steps is settled by now.
        faults.add(override.place, f"one instance cannot take another step's output. Set {whole}.")
    else:
        parameters = _assign(instance.parameters, keys, replace(override, node=value), faults)
        return replace(instance, parameters=parameters)
    return instance


def _assign(parent: Node, keys: list[str], override: Override, faults: Faults) -> Node:
    key, *rest = keys
    if not rest:
        return parent.with_entry(key, replace(override.node, key_place=override.place))
    child = parent.child(key) if key in parent.entries else Node({}, override.place)
    if not isinstance(child.value, dict):
        faults.add(override.place, f'"{key}" is not written as a mapping. Set it whole: {{...}}.')
        return parent
    return parent.with_entry(key, _assign(child, rest, override, faults))
