"""The written steps, in an order that can run, with each matrix spelled out."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from itertools import product

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.op import Metric
from voxrecipe.runner.contract.paths import without_secrets
from voxrecipe.runner.recipe.choice import CHOOSE, named_steps
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.extending import Document
from voxrecipe.runner.recipe.interpolation import Interpolator
from voxrecipe.runner.recipe.nodes import MAX_VALUES, Node, Place, Reference, Unresolved

MAX_STEPS = 1000


@dataclass(frozen=True)
class Instance:
    """One step to run. A written step has several if it has a matrix, or follows one that has."""

    written_id: str
    step: Node
    parameters: Node
    """What is written under `with`, or under `choose`."""
    cell: Mapping[str, str] = field(default_factory=dict)
    """For each axis of the matrix, the label of this instance's value."""
    values: Mapping[str, Metric] = field(default_factory=dict)
    """For each axis, the value as a report shows it."""
    follows: Mapping[str, str] = field(default_factory=dict)
    """For each matrix step that is referred to by its written id, the instance that is meant."""

    @property
    def id(self) -> str:
        return "-".join([self.written_id, *self.cell.values()])

    @property
    def is_choice(self) -> bool:
        return CHOOSE in self.step.entries

    def named_steps(self) -> Iterator[tuple[str, Place]]:
        if self.is_choice:
            return named_steps(self.parameters)
        return ((reference.step, node.place) for reference, node in references(self.parameters))


def references(node: Node) -> Iterator[tuple[Reference, Node]]:
    if isinstance(node.value, Reference):
        yield node.value, node
    for child in node.children:
        yield from references(child)


def expand(document: Document, faults: Faults) -> list[Instance]:
    interpolator = Interpolator(document.vars, faults)
    families: dict[str, list[Instance]] = {}
    steps = values = 0
    for written_id, step in document.steps.items():
        families[written_id] = []
        for instance in _cells(written_id, step, interpolator, faults):
            families[written_id].append(instance)
            steps, values = steps + 1, values + instance.parameters.size
            _check_size(steps, step, faults)
            if values > MAX_VALUES:
                raise faults.fatal(step.place, f"the steps expand past {MAX_VALUES:,} values.")

    expanded: dict[str, list[Instance]] = {}
    for written_id in _in_order(families, faults):
        expanded[written_id] = []
        for instance in families[written_id]:
            followers = [instance] if instance.is_choice else _follow(instance, expanded, faults)
            steps += len(followers) - 1
            _check_size(steps, instance.step, faults)
            expanded[written_id] += followers

    unique: dict[str, Instance] = {}
    for instance in (each for family in expanded.values() for each in family):
        if unique.setdefault(instance.id.casefold(), instance) is not instance:
            faults.add(instance.step.place, f'two steps get the id "{instance.id}". Rename one.')
    return list(unique.values())


def _check_size(steps: int, at: Node, faults: Faults) -> None:
    if steps > MAX_STEPS:
        raise faults.fatal(at.place, f"a recipe may expand to {MAX_STEPS:,} steps.")


def _cells(
    written_id: str, step: Node, interpolator: Interpolator, faults: Faults
) -> Iterator[Instance]:
    if CHOOSE in step.entries:
        yield Instance(written_id, step, interpolator.resolve(step.entries[CHOOSE], {}))
        return
    axes = {}
    for name, values in interpolator.resolve(step.child("matrix"), {}).entries.items():
        was_reference = "${" in str(step.child("matrix").child(name).text)
        if was_reference and not values.items and not isinstance(values.value, Unresolved):
            faults.in_step(written_id).add(values.place, f'the axis "{name}" takes a list.')
        axes[name] = list(enumerate(values.items or [Node(Unresolved(), values.place)], 1))
    _check_size(math.prod(map(len, axes.values())), step, faults)

    for combination in product(*axes.values()):
        chosen = dict(zip(axes, combination, strict=True))
        matrix = {name: value for name, (_, value) in chosen.items()}
        cell = {name: _label(value, position) for name, (position, value) in chosen.items()}
        parameters = interpolator.resolve(step.child("with"), matrix)
        shown = {printable(name): _as_metric(value) for name, value in matrix.items()}
        yield Instance(written_id, step, parameters, cell, shown)


def _as_metric(node: Node) -> Metric:
    if node.value is None or isinstance(node.value, bool | int | float):
        return node.value
    if isinstance(node.value, str | Reference):
        return printable(without_secrets(str(node.value)))
    return printable(without_secrets(json.dumps(node.plain(), ensure_ascii=False)))


def _label(value: Node, position: int) -> str:
    if (text := without_secrets(value.text or "")).endswith("..."):
        text += str(position)  # Two URLs may differ only in what was taken out.
    return re.sub(r"[^\w-]+", "_", text).strip("_")[-40:] or str(position)


def _in_order(families: Mapping[str, list[Instance]], faults: Faults) -> list[str]:
    """The written order, except that a step comes after those that it refers to."""
    needs: dict[str, dict[str, Place]] = {written_id: {} for written_id in families}
    for written_id, family in families.items():
        for name, place in (each for one in family for each in one.named_steps()):
            owner = name
            while owner and owner not in families:  # "gguf-f16" belongs to "gguf".
                owner = owner.rpartition("-")[0]
            if owner:
                needs[written_id][owner] = place

    while True:
        sorter = TopologicalSorter(needs)
        try:
            sorter.prepare()
            break
        except CycleError as error:
            circle = error.args[1]
            closing = needs[circle[-1]].pop(circle[-2])
            faults.add(closing, f"steps need each other in a cycle: {' -> '.join(circle)}.")

    position = {written_id: index for index, written_id in enumerate(families)}
    order: list[str] = []
    ready: list[str] = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], key=position.__getitem__)
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return order


def _follow(
    instance: Instance, expanded: Mapping[str, list[Instance]], faults: Faults
) -> list[Instance]:
    """Repeat `instance` for each instance of the matrix steps it names, pairing on shared axes."""
    followers = [instance]
    for reference, node in references(instance.parameters):
        family = expanded.get(reference.step)
        if not family or not family[0].cell or reference.step in followers[0].follows:
            continue
        paired = [
            replace(
                follower,
                cell={**follower.cell, **leader.cell},
                values={**follower.values, **leader.values},
                follows={**follower.follows, reference.step: leader.id},
            )
            for follower in followers
            for leader in family
            if all(follower.cell.get(axis, label) == label for axis, label in leader.cell.items())
        ]
        _check_size(len(paired), node, faults)
        if not paired:
            message = f'the matrix of "{reference.step}" has no entry with these values.'
            faults.in_step(instance.id).add(node.place, message)
        followers = paired or followers
    return followers
