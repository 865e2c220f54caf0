"""One step's written parameters, judged, wired to their inputs and turned into the op's type."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from voxrecipe.runner.contract.encoding import locale_fault, spelling_fault
from voxrecipe.runner.contract.errors import UserError, WiringError
from voxrecipe.runner.contract.op import Metric, Op
from voxrecipe.runner.contract.parameters import Kind, Pending, Role
from voxrecipe.runner.contract.paths import absolute, is_hub_id, is_url, needs_fetching, not_found
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.recipe.choice import Choice
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.expansion import Instance, references
from voxrecipe.runner.recipe.judge import judge
from voxrecipe.runner.recipe.nodes import Node, Reference, Unresolved, is_unresolved
from voxrecipe.runner.recipe.schema import parameter_schema
from voxrecipe.runner.recipe.settings import Setting, declaration, flatten, path_roles, with_value


@dataclass(frozen=True)
class PlannedStep:
    id: str
    written_id: str
    op_name: str
    op: Op[Any]
    params: Any
    settings: tuple[Setting, ...]
    wired: Mapping[str, Reference]
    """The inputs that other steps make, by parameter."""
    paths: Mapping[str, tuple[Path, Kind | None]]
    """The inputs that the user provides, by parameter."""
    variant: str | None
    matrix: Mapping[str, Metric] = field(default_factory=dict)
    choice: Choice | None = None
    readers: Mapping[str, int] = field(default_factory=dict)

    @property
    def given(self) -> list[Setting]:
        """The inputs that no step makes: paths, hub ids and URLs."""
        inputs = (each for each in self.settings if each.role.is_input and each.value)
        return [each for each in inputs if each.name not in self.wired]

    @property
    def deciding_params(self) -> dict[str, object]:
        """Those of its identity. A URL is one of them, and a path is not."""
        return {
            each.name: each.value
            for each in self.settings
            if (each.role.url and is_url(str(each.value)))
            or (each.role.value_matters and not each.role.is_path)
            if not (each.role.is_added and each.value == each.default)
        }

    @property
    def writes_outside(self) -> bool:
        places = (each for each in self.settings if each.role.is_path and not each.role.is_input)
        return any(each.value and each.role.value_matters for each in places)

    @property
    def needs(self) -> list[str]:
        if self.choice:
            return self.choice.needs
        return list(dict.fromkeys(reference.step for reference in self.wired.values()))


class Binder:
    def __init__(
        self,
        instance: Instance,
        ops: Mapping[str, Op[Any] | None],
        earlier: Mapping[str, PlannedStep],
        out: Path,
        faults: Faults,
    ) -> None:
        """`ops` has every step's op by id, or None where that is unknown."""
        self._earlier = earlier
        self._instance = instance
        self._ops = ops
        self._out = out
        self._faults = faults.in_step(instance.id)
        self._written = instance.parameters
        self._wired: dict[str, Reference] = {}
        self._pending: dict[str, Pending] = {}
        self._possible: list[tuple[str, Pending]] = []
        self._paths: dict[str, tuple[Path, Kind | None]] = {}

    def bind(self, op: Op[Any], *, look_around: bool) -> PlannedStep | None:
        """With `look_around`, also check what depends on this machine: inputs and extras."""
        if not isinstance(self._written.value, dict):
            return None  # The outline's schema has said so.
        faults_before = len(self._faults)
        params_type: Any = op.params
        roles = path_roles(declaration(params_type), self._written)
        self._written = _paths_as_text(self._written, roles)
        is_valid = judge(self._written, parameter_schema(op), "parameter", self._faults)

        resolved = self._written
        for name, role in roles.items():
            node = self._written.nearest(name.split("."))
            if isinstance(node.value, Reference) and role.is_input:
                located = self._wire(name, role, node.value, node)
            elif isinstance(node.value, str):
                located = self._locate(name, role, node.value, node)
            else:
                continue
            resolved = _put(resolved, name, Node(located or Unresolved(), node.place))
        if is_valid:
            for _, node in references(resolved):
                self._faults.add(node.place, "this parameter does not take a step's output.")
        if look_around:
            self._check_paths()
        if not is_valid or len(self._faults) > faults_before or is_unresolved(resolved):
            return None

        try:
            params = self._converted(resolved.plain(), op)
            settings = tuple(flatten(params))
        except (msgspec.ValidationError, UnicodeError) as error:
            message = locale_fault(error) or f"{error}."
            self._faults.add(resolved.key_place or resolved.place, message)
            return None
        variant, readers = self._ask_op(op, params, look_around)
        instance = self._instance
        return PlannedStep(
            id=instance.id,
            written_id=instance.written_id,
            op_name=str(instance.step.child("op").value),
            op=op,
            params=params,
            settings=settings,
            wired=self._wired,
            paths=self._paths,
            variant=variant,
            matrix=instance.values,
            readers=readers,
        )

    def _locate(self, name: str, role: Role, text: str, node: Node) -> str | None:
        if not text or "\0" in text:
            self._faults.add(node.place, f'"{name}" takes a path, not {text!r}.')
            return None
        if role.hub and is_hub_id(text, node.place.folder):
            return text
        if role.is_input and is_url(text):
            if not role.url:
                self._faults.add(node.place, needs_fetching(text))
            return text if role.url else None
        path = absolute(text, node.place.folder)
        if role.is_input:
            self._paths[name] = path, next(iter(role.kinds), None)
        return str(path)

    def _wire(self, name: str, role: Role, written: Reference, node: Node) -> str | None:
        step_id = self._instance.follows.get(written.step, written.step)
        if step_id not in self._ops:
            self._faults.add(node.place, f'no step "{step_id}".{did_you_mean(step_id, self._ops)}')
            return None
        if (maker := self._ops[step_id]) is None:
            return str(self._out / step_id)
        if (output := maker.outputs.get(written.output)) is None:
            hint = did_you_mean(written.output, maker.outputs)
            self._faults.add(node.place, f'"{step_id}" has no output "{written.output}".{hint}')
            return None
        if output.kind.name not in (accepted := [kind.name for kind in role.kinds]):
            wanted = f"type {' or '.join(accepted)}" if accepted else "a path"
            given = f"{step_id}.{written.output} has type {output.kind.name}"
            self._faults.add(node.place, f'"{name}" takes {wanted}, but {given}.')
            return None
        self._wired[name] = Reference(step_id, written.output)
        made = self._earlier.get(step_id)
        self._pending[name] = Pending(output.kind, made.variant if made else None)
        if made and made.choice and made.variant is None:
            self._possible += [(name, Pending(output.kind, each)) for each in made.choice.variants]
        return str(self._out / step_id / output.filename)

    def _check_paths(self) -> None:
        for name, (path, _) in self._paths.items():
            if fault := _path_fault(path, self._out / self._instance.id):
                self._faults.add(self._written.nearest(name.split(".")).place, fault)

    def _converted(self, written: Any, op: Op[Any]) -> Any:
        params_type: Any = op.params
        # Not strict: the schema has judged, and to it `max_steps: 1e4` is a whole number.
        params = msgspec.convert(written, params_type, strict=False)
        if defaults := op.defaults(self._with_pending(params), written.keys()):
            return msgspec.convert({**defaults, **written}, params_type, strict=False)
        return params

    def _with_pending(self, params: Any) -> Any:
        """Another step's output holds an earlier run's result, so the op must not judge by it."""
        for name, pending in self._pending.items():
            params = with_value(params, name, pending)
        return params

    def _ask_op(
        self, op: Op[Any], params: Any, look_around: bool
    ) -> tuple[str | None, Mapping[str, int]]:
        """Report what the op finds wrong. Return the variant of its outputs, and its readers."""
        readers: Mapping[str, int] = {}
        params, variant = self._with_pending(params), None
        try:
            variant, readers = op.variant(params), op.readers(params)
            for name, possible in self._possible:  # Any candidate of a choice may win.
                op.variant(with_value(params, name, possible))
            for problem in op.check(params) if look_around else ():
                self._blame(problem.parameter, problem.message)
        except WiringError as error:
            self._blame(error.parameter, str(error))
        except (UserError, OSError) as error:
            self._faults.add(self._instance.step.place, str(error))
        return variant, readers

    def _blame(self, parameter: str | None, message: str) -> None:
        node = self._written.nearest((parameter or "").split("."))
        is_written = node is not self._written
        self._faults.add((node if is_written else self._instance.step.child("op")).place, message)


def _path_fault(path: Path, step_folder: Path) -> str | None:
    if fault := spelling_fault(path) or spelling_fault(step_folder):
        return fault
    real, real_step = Path(os.path.realpath(path)), step_folder.resolve()
    if not os.path.exists(path):
        return not_found(path)
    if real == real_step.parent or real.is_relative_to(real_step):
        return f"{path} is an input, and also where this step writes. Choose another --out."
    if not os.access(path, os.R_OK):
        return f"{path} cannot be read. Check its permissions."
    if path.is_dir() and all(name.startswith(".") for name in os.listdir(path)):
        return f"{path} is empty. Is its drive mounted?"
    return None


def _put(root: Node, name: str, node: Node) -> Node:
    key, _, rest = name.partition(".")
    if root.items:
        items = [node if at == int(key) else each for at, each in enumerate(root.items)]
        return replace(root, value=items)
    return root.with_entry(key, _put(root.child(key), rest, node) if rest else node)


def _paths_as_text(root: Node, roles: Mapping[str, Role]) -> Node:
    """A folder may be called 2024."""
    for name in roles:
        node = root.nearest(name.split("."))
        if type(node.value) in (int, float):
            root = _put(root, name, replace(node, value=node.text))
    return root
