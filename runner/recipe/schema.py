"""JSON Schemas for the outline of a recipe and for each op's parameters."""

from collections.abc import Mapping
from typing import Any

import msgspec

from voxrecipe.runner.contract.op import Op
from voxrecipe.runner.recipe.choice import CHOOSE, DECLARATION

RECIPE_VERSION = 1

Schema = dict[str, Any]

# A name or an id becomes a folder, so neither may be able to leave its parent.
ID_PATTERN = r"^\w[\w-]{0,99}(?!\n)$"
NAME_PATTERN = r"^\w[\w.-]{0,99}(?!\n)$"

_TAG_DESCRIPTION = "Decides which other settings apply."

_REFERENCE: Schema = {"type": "string", "pattern": r"\$\{.+\}"}

_STEP: Schema = {
    "type": "object",
    "required": ["id"],
    "additionalProperties": False,
    "properties": {
        "id": {
            "description": "Names the step in references, and its folder.",
            "type": "string",
            "pattern": ID_PATTERN,
        },
        "op": {"description": "What the step does. See `voxrecipe ops`.", "type": "string"},
        "with": {"description": "The op's parameters.", "type": ["object", "null"]},
        CHOOSE: {"description": f'In place of "op". {DECLARATION.summary}', "type": "object"},
        "matrix": {
            "description": "Repeats the step for each combination of these ${matrix.NAME} values.",
            "type": "object",
            "additionalProperties": {
                "anyOf": [{"type": "array", "minItems": 1}, _REFERENCE],
            },
        },
    },
}

OUTLINE: Schema = {
    "type": "object",
    "required": ["version"],
    "additionalProperties": False,
    "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
    "properties": {
        "version": {"description": "The recipe format.", "const": RECIPE_VERSION},
        "name": {
            "description": "Outputs go to runs/<name>. The default is the file's name.",
            "type": "string",
            "pattern": NAME_PATTERN,
        },
        "extends": {"description": "A recipe whose vars and steps this changes.", "type": "string"},
        "vars": {"description": "Values for ${vars.NAME} and --set.", "type": ["object", "null"]},
        "steps": {"type": "array", "minItems": 1, "items": _STEP},
    },
    "if": {"required": ["extends"]},
    "else": {"required": ["steps"]},
}


def parameter_schema(op: Op[Any]) -> Schema:
    """Self-contained, and with tagged unions as if/then, which gives one error and not many."""
    (root,), definitions = msgspec.json.schema_components([op.params], ref_template="{name}")

    def inline(schema: Any) -> Any:
        if isinstance(schema, list):
            return [inline(item) for item in schema]
        if not isinstance(schema, dict):
            return schema
        own = {key: inline(value) for key, value in schema.items() if key != "$ref"}
        if "$ref" in schema:
            return inline(definitions[schema["$ref"]]) | own
        return _select_by_tag(own) if "discriminator" in own and "anyOf" in own else own

    result: Schema = inline(root)
    return result


def _select_by_tag(union: Schema) -> Schema:
    tag = union.pop("discriminator")["propertyName"]
    variants = {variant["properties"][tag]["enum"][0]: variant for variant in union.pop("anyOf")}
    return union | {
        "type": "object",
        "required": [tag],
        "properties": {tag: {"description": _TAG_DESCRIPTION, "enum": list(variants)}},
        "allOf": [_when(tag, value, variant) for value, variant in variants.items()],
    }


def _when(key: str, value: str, then: Schema) -> Schema:
    condition = {"type": "object", "required": [key], "properties": {key: {"const": value}}}
    return {"if": condition, "then": then}


def editor_schema(ops: Mapping[str, Op[Any]]) -> Schema:
    """The schemas that `validate` applies, joined, with `${...}` allowed for any value."""

    def recipe(*, complete: bool) -> Schema:
        by_op = []
        for name, op in ops.items():
            parameters = _as_written(parameter_schema(op), complete)
            then: Schema = {"properties": {"with": parameters}}
            if "required" in parameters:
                then["required"] = ["with"]
            by_op.append(_when("op", name, then))
        rule = _as_written(parameter_schema(DECLARATION), complete)
        step = {
            "properties": {"op": {"enum": list(ops)}, CHOOSE: rule},
            "allOf": by_op,
            "if": {"required": [CHOOSE]},
            "then": {"propertyNames": {"enum": ["id", CHOOSE]}},
            "else": {"required": ["op"] if complete else []},
        }
        steps = {"items": step}
        return {"required": ["steps"] if complete else [], "properties": {"steps": steps}}

    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "voxrecipe recipe",
        **OUTLINE,
        "then": recipe(complete=False),
        "else": recipe(complete=True),
    }


def _as_written(schema: Schema, complete: bool) -> Schema:
    """Allow references and, where the base recipe may supply them, absent parameters."""
    written = {key: value for key, value in schema.items() if complete or key != "required"}
    if "properties" in schema:
        written["properties"] = {
            name: _or_reference(value, complete) for name, value in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            written[key] = _or_reference(schema[key], complete)
    if "prefixItems" in schema:  # Editors read draft 7, where a tuple is a list of `items`.
        written["items"] = [_or_reference(each, complete) for each in written.pop("prefixItems")]
    if "anyOf" in schema:
        written["anyOf"] = [_as_written(branch, complete) for branch in schema["anyOf"]]
    if "allOf" in schema:
        written["allOf"] = [
            case | {"then": _as_written(case["then"], complete)} for case in schema["allOf"]
        ]
    return written


def _or_reference(schema: Schema, complete: bool) -> Schema:
    notes = {key: schema[key] for key in ("description", "default") if key in schema}
    return notes | {"anyOf": [_as_written(schema, complete), _REFERENCE]}
