"""A `choose` step: which instance of a matrix step later steps take."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

from msgspec import field

from voxrecipe.runner.contract.op import Op, Outcome
from voxrecipe.runner.contract.parameters import Params, param
from voxrecipe.runner.recipe.nodes import Node, Place

CHOOSE = "choose"
"""The step's key in a recipe, and what stands for its op in records."""

ORDERS = ("lowest", "highest")
BOUNDS = ("at_most", "at_least")

Bounds = dict[str, float]


class Rule(Params, kw_only=True, frozen=True):
    among: Annotated[str, param("A step that has a matrix, or follows one that has.")]
    lowest: Annotated[str | None, param("The lowest METRIC, or STEP.METRIC, wins.")] = None
    highest: Annotated[str | None, param("The highest METRIC, or STEP.METRIC, wins.")] = None
    at_most: Annotated[Bounds, param("Upper bounds, by metric.")] = field(default_factory=dict)
    at_least: Annotated[Bounds, param("Lower bounds, by metric.")] = field(default_factory=dict)


def _not_run(rule: Rule, step: object) -> Outcome:
    raise AssertionError("the engine makes a choice itself, from the other steps' results")


DECLARATION: Op[Rule] = Op("Takes the best instance of a matrix step.", Rule, {}, _not_run)
"""Gives a choice its schema and cache key. Its outputs are those of the step it chooses among."""


@dataclass(frozen=True)
class Criterion:
    metric: str
    sources: Mapping[str, str]
    """For each candidate, the step that reports the metric: itself, or one paired with it."""
    place: Place


@dataclass(frozen=True)
class Choice:
    rule: Rule
    candidates: tuple[str, ...]
    """In the order of the matrix, which breaks ties."""
    criteria: Mapping[str, Criterion]
    """By their names as written, starting with the one that ranks."""
    variants: tuple[str, ...]
    """Those that the winner's outputs may turn out to have."""

    @property
    def needs(self) -> list[str]:
        sources = (step for each in self.criteria.values() for step in each.sources.values())
        return list(dict.fromkeys([*self.candidates, *sources]))


def written_criteria(rule: Node) -> Iterator[tuple[str, Place]]:
    """The metrics that a rule names. It may not have been judged yet."""
    for key in ORDERS:
        if isinstance(name := rule.child(key).value, str):
            yield name, rule.child(key).place
    for key in BOUNDS:
        for name, bound in rule.child(key).entries.items():
            yield name, bound.key_place or bound.place


def named_steps(rule: Node) -> Iterator[tuple[str, Place]]:
    if isinstance(among := rule.child("among").value, str):
        yield among, rule.child("among").place
    for name, place in written_criteria(rule):
        if "." in name:
            yield name.partition(".")[0], place
