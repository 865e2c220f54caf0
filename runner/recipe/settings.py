"""An op's parameters as a flat list, each with its declared role."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import msgspec

from voxrecipe.runner.contract.parameters import Role


@dataclass(frozen=True)
class Setting:
    name: str
    """With dots for nested settings: `model.channels`."""
    value: object
    role: Role
    is_default: bool


def flatten(params: msgspec.Struct, prefix: str = "") -> Iterator[Setting]:
    declared = _declaration(type(params))
    if declared.tag_field is not None:
        yield Setting(prefix + declared.tag_field, declared.tag, Role(), is_default=False)
    for field in declared.fields:
        name, value = prefix + field.encode_name, getattr(params, field.name)
        role = role_of(field)
        if isinstance(value, msgspec.Struct) and role.value_matters:
            yield from flatten(value, f"{name}.")
        else:
            factory = field.default_factory
            default = factory() if callable(factory) else field.default
            stored = msgspec.json.decode(msgspec.json.encode(value, order="deterministic"))
            yield Setting(name, stored, role, is_default=value == default)


def role_of(field: msgspec.inspect.Field) -> Role:
    extra = field.type.extra if isinstance(field.type, msgspec.inspect.Metadata) else None
    role: Role = (extra or {}).get("role", Role())
    return role


@cache
def _declaration(struct: type) -> msgspec.inspect.StructType:
    declared = msgspec.inspect.type_info(struct)
    assert isinstance(declared, msgspec.inspect.StructType)
    return declared


def declared_roles(params_type: object) -> dict[str, Role]:
    """Roles by dotted name, over every variant, for checks that cannot wait for valid values."""
    roles: dict[str, Role] = {}

    def visit(kind: msgspec.inspect.Type, prefix: str) -> None:
        if isinstance(kind, msgspec.inspect.Metadata):
            visit(kind.type, prefix)
        elif isinstance(kind, msgspec.inspect.UnionType):
            for variant in kind.types:
                visit(variant, prefix)
        elif isinstance(kind, msgspec.inspect.StructType):
            for field in kind.fields:
                name, role = prefix + field.encode_name, role_of(field)
                if role.is_path:
                    roles[name] = _either(role, roles.get(name, role))
                visit(field.type, f"{name}.")

    visit(msgspec.inspect.type_info(params_type), "")
    return roles


def _either(one: Role, other: Role) -> Role:
    kinds = tuple(dict.fromkeys([*other.kinds, *one.kinds]))
    return Role(one.is_input and other.is_input, True, kinds, one.hub or other.hub)
