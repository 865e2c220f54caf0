"""An op's parameters as a flat list, each with its declared role."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from voxrecipe.runner.contract.parameters import Role
from voxrecipe.runner.contract.paths import without_secrets
from voxrecipe.runner.recipe.nodes import Node


@dataclass(frozen=True)
class Setting:
    name: str
    """With dots for nested settings: `model.channels`, or in a list of paths, `input.0`."""
    value: object
    role: Role
    default: object = None


def flatten(params: msgspec.Struct, prefix: str = "") -> Iterator[Setting]:
    declared = declaration(type(params))
    assert isinstance(declared, msgspec.inspect.StructType)
    if declared.tag_field is not None:
        yield Setting(prefix + declared.tag_field, declared.tag, Role())
    for field in declared.fields:
        name, value = prefix + field.encode_name, getattr(params, field.name)
        role = _role_of(field)
        if isinstance(value, msgspec.Struct) and role.value_matters:
            yield from flatten(value, f"{name}.")
        elif role.is_path and isinstance(value, list):
            yield from (Setting(f"{name}.{at}", each, role) for at, each in enumerate(value))
        else:
            factory = field.default_factory
            default = factory() if callable(factory) else field.default
            stored = _as_json(value)
            if role.url and stored:  # Settings go into records and reports.
                stored = without_secrets(stored)
            yield Setting(name, stored, role, None if field.required else _as_json(default))


def _as_json(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value, order="deterministic"))


def value_of(params: Any, name: str) -> Any:
    """As the op gets it, secrets and all."""
    value = msgspec.to_builtins(params)
    for key in name.split("."):
        value = value[int(key) if isinstance(value, list) else key]
    return value


def with_value(params: Any, name: str, value: object) -> Any:
    """A copy of `params` in which the setting `name` has another value."""
    key, _, rest = name.partition(".")
    if isinstance(params, list):
        return [value if at == int(key) else each for at, each in enumerate(params)]
    (field,) = (each.name for each in msgspec.structs.fields(params) if each.encode_name == key)
    inner = with_value(getattr(params, field), rest, value) if rest else value
    return msgspec.structs.replace(params, **{field: inner})


def _role_of(field: msgspec.inspect.Field) -> Role:
    extra = field.type.extra if isinstance(field.type, msgspec.inspect.Metadata) else None
    role: Role = (extra or {}).get("role", Role())
    return role


@cache
def declaration(params_type: object) -> msgspec.inspect.Type:
    return msgspec.inspect.type_info(params_type)


def path_roles(kind: msgspec.inspect.Type, written: Node, prefix: str = "") -> dict[str, Role]:
    """The written parameters that are paths. It needs no valid values, so all errors can show."""
    roles: dict[str, Role] = {}
    if isinstance(kind, msgspec.inspect.Metadata):
        roles |= path_roles(kind.type, written, prefix)
    elif isinstance(kind, msgspec.inspect.UnionType):
        for variant in kind.types:
            roles |= path_roles(variant, written, prefix)
    elif isinstance(kind, msgspec.inspect.StructType):
        if kind.tag_field is not None and written.child(kind.tag_field).value != kind.tag:
            return roles
        for field in kind.fields:
            if (node := written.entries.get(field.encode_name)) is None:
                continue
            name, role = prefix + field.encode_name, _role_of(field)
            if role.is_path:
                listed = [f"{name}.{at}" for at in range(len(node.items))]
                roles |= dict.fromkeys(listed or [name], role)
            else:
                roles |= path_roles(field.type, node, f"{name}.")
    return roles
