"""A recipe, checked as far as it can be before any step runs."""

import glob
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.files import RUN_RECORD
from voxrecipe.runner.contract.op import Op
from voxrecipe.runner.contract.paths import absolute, without_secrets
from voxrecipe.runner.contract.wording import did_you_mean
from voxrecipe.runner.plugins import OPS, refresh_plugins
from voxrecipe.runner.recipe import overrides
from voxrecipe.runner.recipe.binding import Binder, PlannedStep
from voxrecipe.runner.recipe.choice_binding import ChoiceBinder
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.expansion import Instance
from voxrecipe.runner.recipe.extending import read_document


@dataclass(frozen=True)
class Plan:
    name: str
    files: tuple[Path, ...]
    """The recipes that were read, ending with the one that was named."""
    out: Path
    steps: tuple[PlannedStep, ...]
    """Each comes after those that it needs."""
    selected: frozenset[str]
    forced: frozenset[str]
    overridden: tuple[str, ...]
    """The names that `--set` changed."""
    experiment: str
    """A digest of those names and their values."""

    @property
    def recipe(self) -> Path:
        return self.files[-1]

    @property
    def lock_file(self) -> Path:
        return self.recipe.with_suffix(".lock")


def load_plan(
    recipe: Path,
    changes: Iterable[overrides.Override] = (),
    out: str | Path | None = None,
    *,
    until: Sequence[str] = (),
    force: Sequence[str] = (),
    look_around: bool = True,
) -> Plan:
    """Raises RecipeError with every fault. `look_around` also checks inputs and extras."""
    faults = Faults()
    document = read_document(recipe.expanduser(), faults)
    changes = list(changes)
    folder = (
        absolute(str(out), Path.cwd()) if out else _own_folder(document.name, document.files[-1])
    )
    written = sorted(without_secrets(ascii((each.name, each.node.plain()))) for each in changes)
    refresh_plugins()

    instances = overrides.expand_with(changes, document, faults)
    ops = {each.id: None if each.is_choice else _find_op(each, faults) for each in instances}
    selected = _with_needs(_named(until, instances), instances) if until else frozenset(ops)
    steps: dict[str, PlannedStep] = {}
    for instance in instances:
        step = None
        if instance.is_choice:
            chooser = ChoiceBinder(instance, instances, faults)
            ops[instance.id] = chooser.declaration(ops)
            step = chooser.bind(ops[instance.id], steps)
        elif op := ops[instance.id]:
            binder = Binder(instance, ops, steps, folder, faults)
            step = binder.bind(op, look_around=look_around and instance.id in selected)
        if step:
            steps[step.id] = step
    faults.raise_any()
    return Plan(
        name=document.name,
        files=tuple(document.files),
        out=folder,
        steps=tuple(steps.values()),
        selected=selected,
        forced=_named(force, instances),
        overridden=tuple(sorted({change.name for change in changes})),
        experiment=hashlib.sha256(ascii(written).encode()).hexdigest()[:12],
    )


class _LastRun(msgspec.Struct):
    name: str
    recipe: str
    out: str


def _own_folder(name: str, recipe: Path) -> Path:
    """`runs/NAME`, unless another recipe of that name ran there: then `runs/NAME-uz`."""
    plain, real = absolute(f"runs/{name}", Path.cwd()), recipe.resolve()
    place = recipe.parent if recipe.stem == name else recipe.with_suffix("")
    suffix = re.sub(r"\W+", "-", os.path.relpath(place)).strip("-")[-100:] or "2"
    own = Path(f"{plain}-{suffix}")
    if _last_recipe(own, name) == real:
        return own
    # A folder whose recipe is gone is this one's, from before it was renamed.
    for folder in (plain, *sorted(plain.parent.glob(f"{glob.escape(plain.name)}-*"))):
        last = _last_recipe(folder, name)
        if folder == plain if last is None else last == real or not last.exists():
            return folder
    return own


def _last_recipe(folder: Path, name: str) -> Path | None:
    """By its way from the folder, since the whole project may have been copied."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        last = msgspec.json.decode((folder / RUN_RECORD).read_bytes(), type=_LastRun)
        if last.name == name:
            return absolute(os.path.relpath(last.recipe, last.out), folder).resolve()
    return None


def _find_op(instance: Instance, all_faults: Faults) -> Op[Any] | None:
    faults = all_faults.in_step(instance.written_id)
    name = instance.step.entries.get("op")
    if name is None:
        faults.add(instance.step.place, f'missing key "op".{did_you_mean("", OPS)}')
    elif isinstance(name.value, str):
        try:
            return OPS[name.value]
        except KeyError:
            faults.add(name.place, f'unknown op "{name.value}".{did_you_mean(name.value, OPS)}')
        except UsageError as error:
            faults.add(name.place, str(error))
    return None


def _named(names: Sequence[str], instances: list[Instance]) -> frozenset[str]:
    """The written id of a matrix step names all of its instances."""
    known = {name for instance in instances for name in (instance.id, instance.written_id)}
    for name in names:
        if name not in known:
            raise UsageError(f'the recipe has no step "{name}".{did_you_mean(name, known)}')
    return frozenset(each.id for each in instances if each.id in names or each.written_id in names)


def _with_needs(targets: frozenset[str], instances: list[Instance]) -> frozenset[str]:
    needed = set(targets)
    for instance in reversed(instances):
        if instance.id in needed:
            names = {instance.follows.get(name, name) for name, _ in instance.named_steps()}
            if instance.is_choice:
                names = {each.id for each in instances if each.written_id in names}
            needed |= names
    return frozenset(needed)
