"""YAML to nodes. PyYAML parses; scalars are typed as in YAML 1.2, and sizes are bounded."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.nodes import MAX_DEPTH, MAX_VALUES, Node, Place

MAX_BYTES = 512 * 1024
MAX_TEXT = 8 * MAX_BYTES

_NULL = re.compile(r"|~|null|Null|NULL")
_BOOLEAN = re.compile(r"true|True|TRUE|false|False|FALSE")
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRING_TAG = "tag:yaml.org,2002:str"

Locate = Callable[[Any], Place]


def plain_scalar(text: str, place: Place) -> Node:
    """An unquoted scalar. PyYAML's own rules would make `1e-5` a string and `no` a boolean."""
    value: bool | int | float | str | None = text
    if _NULL.fullmatch(text):
        value = None
    elif _BOOLEAN.fullmatch(text):
        value = text.lower() == "true"
    elif _INTEGER.fullmatch(text):
        value = int(text)
    elif _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        value = float(text)
    return Node(value, place, text=text)


def read_file(path: Path, faults: Faults) -> Node:
    """Raises OSError if `path` cannot be read."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    top = Place(str(path), 1, 1, "", path.absolute().parent)
    if len(data) > MAX_BYTES:
        raise faults.fatal(top, f"a recipe may hold {MAX_BYTES // 1024} KiB. Is this one?")
    lines: list[str] = []

    def locate(mark: Any) -> Place:
        if not lines:
            lines.extend(mark.buffer.strip("\ufeff\0").splitlines())
        snippet = lines[mark.line] if mark.line < len(lines) else ""
        return replace(top, line=mark.line + 1, column=mark.column + 1, snippet=snippet)

    try:
        return parse(data, locate, faults) or Node(None, top)
    except yaml.reader.ReaderError as error:
        place = replace(top, line=data.count(b"\n", 0, error.position) + 1)
        raise faults.fatal(place, f"not text ({error.reason}). Save it as UTF-8.") from None


def parse(source: bytes | str, locate: Locate, faults: Faults) -> Node | None:
    try:
        return _Builder(yaml.parse(source, yaml.SafeLoader), locate, faults).document()
    except yaml.MarkedYAMLError as error:
        place = locate(error.problem_mark)
        raise faults.fatal(place, f"not YAML: {error.problem}.{_syntax_hint(place)}") from None


def _syntax_hint(place: Place) -> str:
    if "\t" in place.snippet:
        return " Indent with spaces, not tabs."
    if "${" in place.snippet:
        return ' Inside {...} or [...], put quotes around a reference: "${...}".'
    if "\\" in place.snippet:
        return " Put a path with backslashes in single quotes."
    return ""


class _Builder:
    def __init__(self, events: Iterator[Any], locate: Locate, faults: Faults) -> None:
        self._events = events
        self._locate = locate
        self._faults = faults
        self._anchors: dict[str, Node] = {}
        self._values = self._repeated = 0

    def document(self) -> Node | None:
        root = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                node = self._node(event, depth=1)
                if root is not None and node.value is not None:
                    raise self._faults.fatal(node.place, "a recipe is one document. Remove ---.")
                root = root or node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        place = self._locate(event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._faults.fatal(place, f"no complete &{event.anchor} comes before this.")
            node = self._anchors[event.anchor]
            self._spend(node.size, depth + node.depth - 1, place)
            self._repeated += node.characters
            if self._repeated > MAX_TEXT:
                raise self._faults.fatal(place, f"aliases may expand to {MAX_TEXT >> 20} MiB.")
            return node

        self._spend(1, depth, place)
        if event.tag not in (None, _STRING_TAG):
            raise self._faults.fatal(place, f"a recipe is plain data. Remove the tag {event.tag}.")
        if isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._children(depth)), place)
        elif isinstance(event, yaml.MappingStartEvent):
            node = Node(self._entries(depth), place)
        elif event.style is None and event.tag is None:
            node = plain_scalar(event.value, place)
        else:
            node = Node(event.value, place, text=event.value)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _spend(self, values: int, depth: int, place: Place) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            message = f"a recipe may hold {MAX_VALUES:,} values, with its aliases expanded."
            raise self._faults.fatal(place, message)
        if depth > MAX_DEPTH:
            raise self._faults.fatal(place, f"a recipe may nest {MAX_DEPTH} levels deep.")

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _entries(self, depth: int) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        children = self._children(depth)
        for key in children:
            value = next(children)
            if key.text is None:
                self._faults.add(key.place, "a key must be a name, not a list or a mapping.")
            elif key.text == "<<":
                for other in value.items or [value]:
                    if not isinstance(other.value, dict):
                        self._faults.add(key.place, "<< takes a mapping, or a list of them.")
                    merged = other.entries | merged
            elif key.text in own:
                first = own[key.text].key_place or key.place
                self._faults.add(key.place, f'"{key.text}" is already set on line {first.line}.')
            else:
                own[key.text] = replace(value, key_place=key.place)
        return merged | own
