"""A recipe's values, each with the place where it was written."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

MAX_VALUES = 50_000
MAX_DEPTH = 32


@dataclass(frozen=True)
class Place:
    source: str
    line: int
    column: int
    snippet: str
    folder: Path
    """Where a relative path written here starts."""


@dataclass(frozen=True)
class Reference:
    """`${steps.<step>.<output>}`."""

    step: str
    output: str

    def __str__(self) -> str:
        return f"${{steps.{self.step}.{self.output}}}"


class Unresolved:
    """Stands for a value whose fault is already reported, so that it is not reported twice."""


@dataclass(frozen=True)
class Node:
    value: bool | int | float | str | list[Node] | dict[str, Node] | Reference | Unresolved | None
    place: Place
    key_place: Place | None = None
    text: str | None = None
    """A scalar as typed, since the folder `007` is not the number 7."""

    @property
    def entries(self) -> dict[str, Node]:
        return self.value if isinstance(self.value, dict) else {}

    @property
    def items(self) -> list[Node]:
        return self.value if isinstance(self.value, list) else []

    @property
    def children(self) -> list[Node]:
        return [*self.entries.values(), *self.items]

    @cached_property
    def size(self) -> int:
        """How many values this expands to, known without expanding its aliases."""
        return 1 + sum(child.size for child in self.children)

    @cached_property
    def characters(self) -> int:
        """How much text this expands to, its keys included."""
        own = len(self.text or "") + sum(map(len, self.entries))
        return own + sum(child.characters for child in self.children)

    @cached_property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)

    def child(self, key: str) -> Node:
        """The entry `key`, or an empty mapping where it is absent or left blank."""
        found = self.entries.get(key)
        return Node({}, self.place) if found is None or found.value is None else found

    def with_entry(self, key: str, node: Node) -> Node:
        return replace(self, value={**self.entries, key: node})

    def nearest(self, path: Iterable[str | int]) -> Node:
        """The node at `path`, or the last one on the way that exists."""
        node = self
        for part in path:
            if isinstance(part, int) or (node.items and part.isdigit()):
                node = node.items[int(part)]
            elif part in node.entries:
                node = node.entries[part]
            else:
                break
        return node

    def plain(self) -> object:
        """The value as JSON data. What is not known yet becomes a placeholder string."""
        if isinstance(self.value, dict):
            return {key: child.plain() for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain() for child in self.value]
        return "${...}" if isinstance(self.value, Reference | Unresolved) else self.value


def is_unresolved(node: Node) -> bool:
    return isinstance(node.value, Unresolved) or any(map(is_unresolved, node.children))
