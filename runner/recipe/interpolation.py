"""`${vars.NAME}`, `${env.NAME}`, `${matrix.NAME}` and `${steps.ID.OUTPUT}`."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace

from voxrecipe.runner.contract.encoding import as_text
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.nodes import MAX_DEPTH, MAX_VALUES, Node, Reference, Unresolved
from voxrecipe.runner.recipe.yaml_reader import MAX_TEXT, plain_scalar

_PLACEHOLDER = re.compile(r"(\$\$\{|\$\{[^${}]*\}?)")
_SCOPES = ("env", "matrix", "steps", "vars")


class Interpolator:
    def __init__(self, variables: Mapping[str, Node], faults: Faults) -> None:
        self._variables = variables
        self._faults = faults
        self._resolved: dict[str, Node] = {}
        self._resolving: list[str] = []
        self._characters = 0

    def resolve(self, node: Node, matrix: Mapping[str, Node], depth: int = 0) -> Node:
        """Fill in every placeholder. A step's output is left as a `Reference`."""
        if depth > MAX_DEPTH:
            raise self._faults.fatal(node.place, f"vars and values may nest {MAX_DEPTH} deep.")
        value = node.value
        if isinstance(value, dict):
            entries = {key: self.resolve(child, matrix, depth + 1) for key, child in value.items()}
            node = replace(node, value=entries)
        elif isinstance(value, list):
            node = replace(node, value=[self.resolve(child, matrix, depth + 1) for child in value])
        elif isinstance(value, str) and "${" in value:
            node = replace(self._fill(node, value, matrix, depth), key_place=node.key_place)
        if node.size > MAX_VALUES or node.depth > MAX_DEPTH:
            message = f"this expands past {MAX_VALUES:,} values or {MAX_DEPTH} levels."
            raise self._faults.fatal(node.place, message)
        return node

    def _fill(self, node: Node, text: str, matrix: Mapping[str, Node], depth: int) -> Node:
        parts = [
            self._look_up(piece, node, matrix, depth)
            if piece.startswith("${")
            else replace(node, value="", text="${" if piece == "$${" else piece)
            for piece in _PLACEHOLDER.split(text)
            if piece
        ]
        if len(parts) == 1 and text.startswith("${"):
            return parts[0]
        if any(isinstance(part.value, Unresolved) for part in parts):
            return Node(Unresolved(), node.place)
        if any(part.text is None for part in parts):
            message = "a list, a mapping or a step's output must be the whole value."
            return self._fail(node, message)
        self._characters += sum(len(part.text or "") for part in parts)
        if self._characters > MAX_TEXT:
            raise self._faults.fatal(node.place, f"text may expand to {MAX_TEXT >> 20} MiB.")
        joined = "".join(part.text or "" for part in parts)
        # In "${vars.root}/wavs", a relative root starts where that var was written.
        return Node(joined, replace(node.place, folder=parts[0].place.folder), text=joined)

    def _look_up(self, placeholder: str, at: Node, matrix: Mapping[str, Node], depth: int) -> Node:
        if not placeholder.endswith("}"):
            return self._fail(at, 'this "${" is not closed. For those characters, write "$${".')
        scope, _, name = placeholder[2:-1].strip().partition(".")
        if scope == "vars":
            return self._variable(name, at, depth)
        if scope == "matrix":
            hint = did_you_mean(name, matrix)
            return matrix.get(name) or self._fail(at, f'"{name}" is not in the matrix.{hint}')
        if scope == "env":
            return self._environment(name, at)
        if scope == "steps" and name.count(".") == 1:
            return Node(Reference(*name.split(".")), at.place)
        if scope == "steps":
            return self._fail(at, "write a step's output as ${steps.ID.OUTPUT}.")
        hint = did_you_mean(scope, _SCOPES)
        if scope in self._variables:
            hint = f' Did you mean "${{vars.{scope}}}"?'
        return self._fail(at, f"unknown reference {placeholder}.{hint}")

    def _variable(self, name: str, at: Node, depth: int) -> Node:
        if name not in self._variables:
            return self._fail(at, f'no var "{name}".{did_you_mean(name, self._variables)}')
        if name in self._resolving:
            circle = " -> ".join([*self._resolving, name])
            return self._fail(at, f"vars refer to each other in a cycle: {circle}.")
        if name not in self._resolved:
            self._resolving.append(name)
            self._resolved[name] = self.resolve(self._variables[name], {}, depth + 1)
            self._resolving.pop()
        return self._resolved[name]

    def _environment(self, request: str, at: Node) -> Node:
        name, has_default, default = request.partition(":-")
        # Empty counts as unset, or "${env.DATA}/clips" would name a folder at the root.
        if value := os.environ.get(name):
            return plain_scalar(as_text(value), at.place)
        if has_default:
            return plain_scalar(default, at.place)
        message = f"the environment variable {name} is not set. Set it, or give a default"
        return self._fail(at, f"{message}: ${{env.{name}:-VALUE}}.")

    def _fail(self, at: Node, message: str) -> Node:
        self._faults.add(at.place, message)
        return Node(Unresolved(), at.place)
