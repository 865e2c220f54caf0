"""Reference docs, read off the same schema that judges a recipe."""

import re
import textwrap
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, get_args

from voxrecipe.runner.contract.op import Op
from voxrecipe.runner.report.parameters import Use, uses_of
from voxrecipe.runner.report.templating import render

T = TypeVar("T")

_FEWEST_SHARED = 3
"""Fewer are quicker to read in place than behind a link."""


@dataclass(frozen=True)
class Entry:
    names: list[str]
    takes: str
    default: str
    description: str


@dataclass(frozen=True)
class Shared:
    """The parameters that the same ops have in common."""

    title: str
    ops: tuple[str, ...]
    groups: dict[str, list[Entry]]

    @property
    def anchor(self) -> str:
        return re.sub(r"[^\w -]", "", self.title.lower()).replace(" ", "-")


def as_text(name: str, op: Op[Any]) -> str:
    def entry(heading: str, description: str) -> str:
        body = textwrap.wrap(description, 96, initial_indent=" " * 6, subsequent_indent=" " * 6)
        return "\n".join([f"  {heading}", *body])

    lines = [f"{name}: {op.summary}"]
    for heading, entries in _groups(uses_of(name, op), {name: op}).items():
        lines += ["", f"{heading.replace('`', '') or 'Parameters'}:"]
        for each in entries:
            default = f" ({each.default.removeprefix('default ')})" if each.default else ""
            lines.append(entry(f"{', '.join(each.names)}: {each.takes}{default}", each.description))
    lines += ["", "Outputs:"]
    lines += [entry(f"{key}: {out.kind.name}", out.description) for key, out in op.outputs.items()]
    return "\n".join(lines)


def as_markdown(ops: Mapping[str, Op[Any]]) -> str:
    """What several ops declare alike is printed once, after the ops."""
    uses = [use for name, op in ops.items() for use in uses_of(name, op)]
    parameters = _by(lambda use: use.parameter, uses)
    shared, moved = [], set()
    for common in _by(_ops_of, parameters):
        if len(names := _ops_of(common[0])) > 1 and len(common) >= _FEWEST_SHARED:
            found = [use for each in common for use in each]
            sharing = {name: ops[name] for name in names}
            shared.append(Shared(_title(found, sharing), names, _groups(found, sharing)))
            moved.update(found)
    own = {
        name: _groups([use for use in uses if use.op == name and use not in moved], {name: op})
        for name, op in ops.items()
    }
    return render("ops.md", ops=ops, own=own, shared=shared)


def _groups(uses: list[Use], ops: Mapping[str, Op[Any]]) -> dict[str, list[Entry]]:
    """By the condition under which they apply, such as "With `task: vits`". Empty means always."""
    names = {name: {use.parameter.name for use in uses_of(name, op)} for name, op in ops.items()}
    groups: dict[str, list[Entry]] = {"": []}
    for same in _by(lambda use: use.parameter, uses):
        parameter, default = same[0].parameter, _default(same)
        entries = groups.setdefault(_heading(same, names), [])
        entries.append(Entry([parameter.name], parameter.takes, default, parameter.description))
    return {heading: _joined(entries) for heading, entries in groups.items() if entries}


def _heading(same: list[Use], names: Mapping[str, set[str]]) -> str:
    conditions, exceptions = [], []
    for uses in _by(lambda use: use.op, same):
        if (tag := uses[0].tag) and len(uses) < tag.variants:
            condition = f"{tag.name}: " + "` or `".join(use.place for use in uses)
            if all(tag.name in each for each in names.values()):
                conditions.append(f"`{condition}`")
            else:
                exceptions.append(f"`{uses[0].op}` takes these only with `{condition}`")
    conditions += [f"`{each}`" for each in same[0].parameter.conditions]
    heading = f"With {' and '.join(dict.fromkeys(conditions))}" if conditions else ""
    return "; ".join(filter(None, [heading, *exceptions]))


def _default(same: list[Use]) -> str:
    """Such as "default 4", or "default 4 for token-lm; 16 for vits"."""
    alike = _by(lambda use: use.default, (use for use in same if use.default is not None))
    text = "; ".join(
        f"{uses[0].default} for {', '.join(use.place for use in uses)}"
        if len(alike) > 1
        else f"{uses[0].default}"
        for uses in alike
        if uses[0].default
    )
    return f"default {text}" if text and not text.startswith("required") else text


def _joined(entries: list[Entry]) -> list[Entry]:
    """Those that differ only in name are one entry."""
    return [
        Entry([each.names[0] for each in same], same[0].takes, same[0].default, same[0].description)
        for same in _by(lambda each: (each.takes, each.default, each.description), entries)
    ]


def _title(uses: list[Use], ops: Mapping[str, Op[Any]]) -> str:
    """The `reference_title` of a base class whose fields are all among these."""
    names = {use.parameter.name for use in uses}
    for op in ops.values():
        bases: Any = (get_args(op.params) or [op.params])[0].__mro__
        for base in bases:
            if "reference_title" in vars(base) and names.issuperset(base.__struct_fields__):
                return str(base.reference_title)
    return f"Shared by {', '.join(ops)}"


def _ops_of(uses: list[Use]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(use.op for use in uses))


def _by(key: Callable[[T], Hashable], items: Iterable[T]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
