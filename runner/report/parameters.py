"""An op's schema as a flat list, in which a parameter of several ops or variants is the same."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from voxrecipe.runner.contract.op import Op
from voxrecipe.runner.contract.parameters import BORROWED
from voxrecipe.runner.recipe.judge import describe_type
from voxrecipe.runner.recipe.schema import Schema, parameter_schema


@dataclass(frozen=True)
class Parameter:
    name: str
    takes: str
    description: str
    conditions: tuple[str, ...]
    """Of the nested settings that it is part of, such as "optimizer.name: muon"."""


@dataclass(frozen=True)
class Tag:
    """The parameter that selects a variant of a whole op."""

    name: str
    variants: int


@dataclass(frozen=True)
class Use:
    parameter: Parameter
    default: str | None
    """Empty for null. None if it is that of another use."""
    op: str
    place: str
    """The variant, or else the op."""
    tag: Tag | None = None


def uses_of(name: str, op: Op[Any]) -> list[Use]:
    schema = parameter_schema(op)
    variants = list(_variants(schema.pop("allOf", ())))
    uses = [Use(*found, name, name) for found in _walk(schema)]
    for tag, value, variant in variants:
        uses += [Use(*found, name, value, Tag(tag, len(variants))) for found in _walk(variant)]
    return uses


def _walk(
    schema: Schema, prefix: str = "", conditions: tuple[str, ...] = ()
) -> Iterator[tuple[Parameter, str | None]]:
    for key, value in schema.get("properties", {}).items():
        description = " ".join(value.get("description", "").split())
        is_required = key in schema.get("required", ()) and not prefix
        default = "required" if is_required else _default(value)
        yield Parameter(prefix + key, _takes(value), description, conditions), default
        yield from _walk(value, f"{prefix}{key}.", conditions)
    for branch in schema.get("anyOf", ()):
        yield from _walk(branch, prefix, conditions)
    for tag, value, variant in _variants(schema.get("allOf", ())):
        yield from _walk(variant, prefix, (*conditions, f"{prefix}{tag}: {value}"))


def _variants(cases: list[Schema]) -> Iterator[tuple[str, str, Schema]]:
    for case in cases:
        ((tag, wanted),) = case["if"]["properties"].items()
        others = {key: value for key, value in case["then"]["properties"].items() if key != tag}
        yield tag, str(wanted["const"]), case["then"] | {"properties": others}


def _takes(schema: Schema) -> str:
    *others, last = describe_type(schema).removesuffix(" or null").split(" or ")
    return f"{', '.join(others)} or {last}" if others else last


def _default(schema: Schema) -> str | None:
    value = schema.get("default")
    if value is None or (isinstance(value, dict) and "properties" in schema):
        return None if schema.get(BORROWED) else ""
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
