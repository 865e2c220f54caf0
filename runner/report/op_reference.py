"""Reference docs, read off the same schema that judges a recipe."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from voxrecipe.runner.contract.op import Op
from voxrecipe.runner.recipe.judge import describe_type
from voxrecipe.runner.recipe.schema import Schema, parameter_schema
from voxrecipe.runner.report.templating import render


@dataclass(frozen=True)
class Parameter:
    name: str
    takes: str
    default: str
    description: str


def parameter_groups(op: Op[Any]) -> dict[str, list[Parameter]]:
    """By the condition under which they apply, such as "task: vits". Empty means always."""

    def describe(name: str, schema: Schema, is_required: bool) -> Parameter:
        takes = describe_type(schema).removesuffix(" or null")
        default = "required" if is_required else _default(schema)
        return Parameter(name, takes, default, " ".join(schema.get("description", "").split()))

    def walk(schema: Schema, prefix: str) -> Iterator[tuple[str, Parameter]]:
        for key, value in schema.get("properties", {}).items():
            is_required = key in schema.get("required", ()) and not prefix
            yield "", describe(prefix + key, value, is_required)
            yield from walk(value, f"{prefix}{key}.")
        for branch in schema.get("anyOf", ()):
            yield from walk(branch, prefix)

        variants = {}
        for case in schema.get("allOf", ()):
            ((tag, wanted),) = case["if"]["properties"].items()
            found = walk(case["then"], prefix)
            variants[f"{prefix}{tag}: {wanted['const']}"] = [
                pair for pair in found if pair[1].name != prefix + tag
            ]
        first = next(iter(variants.values()), [])
        shared = [pair for pair in first if all(pair in each for each in variants.values())]
        yield from shared
        for condition, pairs in variants.items():
            for inner, parameter in (pair for pair in pairs if pair not in shared):
                yield ", ".join(filter(None, [condition, inner])), parameter

    groups: dict[str, list[Parameter]] = {"": []}
    for condition, parameter in walk(parameter_schema(op), ""):
        groups.setdefault(condition, []).append(parameter)
    return groups


def _default(schema: Schema) -> str:
    value = schema.get("default")
    if value is None or (isinstance(value, dict) and "properties" in schema):
        return ""
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def as_text(name: str, op: Op[Any]) -> str:
    def entry(heading: str, description: str) -> str:
        body = textwrap.wrap(description, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
        return "\n".join([f"  {heading}", *body])

    lines = [f"{name}: {op.summary}"]
    for condition, parameters in parameter_groups(op).items():
        lines += ["", f"With {condition}:" if condition else "Parameters:"]
        for each in parameters:
            default = f" ({each.default})" if each.default else ""
            lines.append(entry(f"{each.name}: {each.takes}{default}", each.description))
    lines += ["", "Outputs:"]
    lines += [entry(f"{key}: {out.kind.name}", out.description) for key, out in op.outputs.items()]
    return "\n".join(lines)


def as_markdown(ops: Mapping[str, Op[Any]]) -> str:
    return render("ops.md", ops=ops, parameter_groups=parameter_groups)
