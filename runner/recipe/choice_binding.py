"""A `choose` step's written rule, judged, and tied to the instances whose metrics it reads."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from voxrecipe.runner.contract.op import Op
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.choice import (
    BOUNDS,
    CHOOSE,
    DECLARATION,
    ORDERS,
    Choice,
    Criterion,
    Rule,
    written_criteria,
)
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.expansion import Instance, references
from voxrecipe.runner.recipe.judge import judge
from voxrecipe.runner.recipe.nodes import Place, is_unresolved
from voxrecipe.runner.recipe.schema import parameter_schema
from voxrecipe.runner.recipe.settings import flatten


class ChoiceBinder:
    def __init__(self, instance: Instance, instances: Sequence[Instance], faults: Faults) -> None:
        self._instance = instance
        self._written = instance.parameters
        self._faults = faults.in_step(instance.id)
        self._families: dict[str, list[Instance]] = {}
        for each in instances:
            self._families.setdefault(each.written_id, []).append(each)

    def declaration(self, ops: Mapping[str, Op[Any] | None]) -> Op[Any] | None:
        """None if the outputs are unknown, for a reason that is reported elsewhere."""
        family = self._families.get(str(self._written.child("among").value))
        op = ops.get(family[0].id) if family else None
        return op and replace(DECLARATION, outputs=op.outputs)

    def bind(self, op: Op[Any] | None, earlier: Mapping[str, PlannedStep]) -> PlannedStep | None:
        faults_before = len(self._faults)
        if (rule := self._rule()) is None:
            return None
        candidates = self._family(rule.among, self._written.child("among").place)
        criteria = {
            name: self._criterion(name, place, candidates)
            for name, place in written_criteria(self._written)
        }
        if op is None or len(self._faults) > faults_before:
            return None
        ids = tuple(each.id for each in candidates)
        variants = {earlier[each].variant if each in earlier else None for each in ids}
        return PlannedStep(
            id=self._instance.id,
            written_id=self._instance.written_id,
            op_name=CHOOSE,
            op=op,
            params=rule,
            settings=tuple(flatten(rule)),
            wired={},
            paths={},
            variant=next(iter(variants)) if len(variants) == 1 else None,
            choice=Choice(rule, ids, criteria, tuple(sorted(filter(None, variants)))),
        )

    def _rule(self) -> Rule | None:
        written, faults = self._written, self._faults
        for key in ("op", "with", "matrix"):
            if node := self._instance.step.entries.get(key):
                faults.add(node.key_place or node.place, f'a step with "choose" takes no "{key}".')
        if not isinstance(written.value, dict):
            return None  # The outline's schema has said so.
        if not judge(written, parameter_schema(DECLARATION), "key", faults):
            return None
        if wired := [node for _, node in references(written)]:
            faults.add(wired[0].place, "write a step's id or a metric's name here, without ${...}.")
        if wired or is_unresolved(written):
            return None
        if sum(isinstance(written.child(key).value, str) for key in ORDERS) != 1:
            place = written.key_place or written.place
            faults.add(place, 'give either "lowest" or "highest": the metric that decides.')
        for bound in (each for key in BOUNDS for each in written.child(key).children):
            if isinstance(bound.value, float) and not math.isfinite(bound.value):
                faults.add(bound.place, f"a bound must be a finite number, not {bound.text}.")
        return msgspec.convert(written.plain(), Rule)

    def _family(self, name: str, place: Place) -> list[Instance]:
        repeated = [written_id for written_id, each in self._families.items() if each[0].cell]
        if name in repeated:
            return self._families[name]
        fault = f'"{name}" has no matrix' if name in self._families else f'no matrix step "{name}"'
        self._faults.add(place, f"{fault}.{did_you_mean(name, repeated)}")
        return []

    def _criterion(self, name: str, place: Place, candidates: list[Instance]) -> Criterion:
        if "." not in name:
            return Criterion(name, {each.id: each.id for each in candidates}, place)
        step, _, metric = name.partition(".")
        family = self._family(step, place)
        if not family or not candidates:
            return Criterion(metric, {}, place)
        axes, among = list(family[0].cell), candidates[0].written_id
        if extra := [axis for axis in axes if axis not in candidates[0].cell]:
            message = f'"{step}" is repeated over "{extra[0]}", and "{among}" is not.'
            self._faults.add(place, f'{message} Choose among "{step}", or drop that axis.')
            return Criterion(metric, {}, place)

        by_cell = {tuple(each.cell[axis] for axis in axes): each.id for each in family}
        sources = {}
        for candidate in candidates:
            if source := by_cell.get(tuple(candidate.cell[axis] for axis in axes)):
                sources[candidate.id] = source
            else:
                self._faults.add(place, f'"{step}" has no instance for "{candidate.id}".')
        return Criterion(metric, sources, place)
