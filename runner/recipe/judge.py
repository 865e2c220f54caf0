"""jsonschema judges. This says its verdicts in a recipe's terms, at the right place."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from voxrecipe.runner.contract.parameters import TAKES
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.nodes import Node, Place, Reference, Unresolved
from voxrecipe.runner.recipe.schema import ID_PATTERN, NAME_PATTERN, Schema

_TYPE_NAMES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "a mapping",
    "string": "text",
}
_RULES = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be above {}",
    "exclusiveMaximum": "must be below {}",
    "multipleOf": "must be a multiple of {}",
    "minItems": "needs {} or more entries",
    "maxItems": "takes {} entries at most",
    "minLength": "needs {} or more characters",
    "const": "must be {}",
    "pattern": "must match {}",
}
_PATTERN_RULES = {
    ID_PATTERN: 'names a folder, so it takes up to 100 letters, digits, "_" and "-"',
    NAME_PATTERN: 'names a folder, so it takes up to 100 letters, digits, "_", "-" and "."',
}


def judge(root: Node, schema: Schema, noun: str, faults: Faults) -> bool:
    """Report where `root` breaks `schema`, calling its keys `noun`s. True if it does not."""
    data: Any = root.plain()
    errors = list(Draft202012Validator(schema).iter_errors(data))
    for error in errors:
        for cause in _causes(error):
            for place, message in _explain(cause, root, noun):
                faults.add(place, message)
    return not errors


def _causes(error: ValidationError) -> Iterator[ValidationError]:
    """For a value that fits no branch of a union, the errors of the branch that it aimed at."""
    branches = [list(group) for _, group in groupby(error.context, lambda e: e.schema_path[0])]
    aimed_at = [branch for branch in branches if not any(map(_is_other_type, branch))]
    if len(aimed_at) != 1:
        yield error
        return
    for inner in aimed_at[0]:
        yield from _causes(inner)


def _is_other_type(error: ValidationError) -> bool:
    if error.path:
        return False
    if error.validator == "enum":
        choices: Any = error.validator_value
        return type(error.instance) not in map(type, choices)
    return error.validator == "type"


def _explain(error: ValidationError, root: Node, noun: str) -> Iterator[tuple[Place, str]]:
    node = root.nearest(error.absolute_path)
    if isinstance(node.value, Unresolved):
        return
    schema: Any = error.schema
    rule: Any = error.validator_value
    keys = [part for part in error.absolute_path if isinstance(part, str)]
    subject = f'"{".".join(keys)}"' if keys else "the recipe"

    if error.validator == "additionalProperties":
        for key, child in node.entries.items():
            if not _is_known(key, schema):
                hint = did_you_mean(key, schema.get("properties", ()))
                inside = f" in {subject}" if keys else ""
                yield child.key_place or child.place, f'unknown {noun} "{key}"{inside}.{hint}'
    elif error.validator == "required":
        for key in rule:
            if key not in node.entries:
                wanted = schema.get("properties", {}).get(key, {})
                hint = f" Give {describe_type(wanted)}." if wanted else ""
                yield node.key_place or node.place, f'missing {noun} "{key}".{hint}'
    elif error.validator == "enum" and isinstance(node.value, str):
        hint = did_you_mean(node.value, map(str, rule))
        yield node.place, f"{subject} cannot be {_shown(node)}.{hint}"
    elif error.validator in ("type", "enum", "anyOf"):
        yield node.place, f"{subject} takes {describe_type(schema)}, not {_shown(node)}."
    elif error.validator in _RULES:
        broken = _PATTERN_RULES.get(str(rule)) or _RULES[str(error.validator)].format(rule)
        given = f", not {_shown(node)}" if node.text is not None else ""
        yield node.place, f"{subject} {broken}{given}."
    else:
        yield node.place, f"{subject}: {error.message}."


def _is_known(key: str, schema: Schema) -> bool:
    patterns = schema.get("patternProperties", ())
    return key in schema.get("properties", ()) or any(re.search(each, key) for each in patterns)


def describe_type(schema: Schema) -> str:
    if TAKES in schema:
        return str(schema[TAKES])
    if "const" in schema:
        return json.dumps(schema["const"])
    if "enum" in schema:
        return " or ".join(map(str, schema["enum"]))
    if "anyOf" in schema:
        return " or ".join(map(describe_type, schema["anyOf"]))
    types = schema.get("type", [])
    names = [_TYPE_NAMES[name] for name in ([types] if isinstance(types, str) else types)]
    return " or ".join(names) or "any value"


def _shown(node: Node) -> str:
    if isinstance(node.value, Reference):
        return "a step's output"
    if isinstance(node.value, list | dict):
        return "a list" if isinstance(node.value, list) else "a mapping"
    return "nothing" if node.value is None else json.dumps(node.value, ensure_ascii=False)[:80]
