"""A recipe file and the chain of recipes that it extends, as one set of vars and steps."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from voxrecipe.runner.contract.encoding import as_file_name
from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.paths import absolute, not_found
from voxrecipe.runner.recipe.choice import CHOOSE
from voxrecipe.runner.recipe.diagnostics import Faults
from voxrecipe.runner.recipe.judge import judge
from voxrecipe.runner.recipe.nodes import MAX_DEPTH, Node
from voxrecipe.runner.recipe.schema import OUTLINE, RECIPE_VERSION
from voxrecipe.runner.recipe.yaml_reader import read_file


@dataclass
class Document:
    name: str
    vars: dict[str, Node]
    steps: dict[str, Node]
    files: list[Path]


def read_document(path: Path, faults: Faults) -> Document:
    try:
        return _read(path, (), faults)
    except FileNotFoundError:
        raise UsageError(not_found(path)) from None
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}. Give a recipe file.") from None


def _read(path: Path, extended_by: tuple[Path, ...], faults: Faults) -> Document:
    root = read_file(path, faults)
    version = root.child("version")
    if isinstance(version.value, int) and version.value > RECIPE_VERSION:
        message = f"this voxrecipe reads recipes of version {RECIPE_VERSION}. Upgrade voxrecipe."
        raise faults.fatal(version.place, message)
    judge(root, OUTLINE, "key", faults)

    document = _base(root.child("extends"), (*extended_by, path.resolve()), faults)
    name = root.child("name").value
    # The name is not inherited, or a variant would overwrite the outputs of its base.
    document.name = name if isinstance(name, str) else path.stem.lstrip(".") or "recipe"
    document.files.append(absolute(str(path), Path.cwd()))
    document.vars |= root.child("vars").entries

    seen: dict[str, Node] = {}
    for step in root.child("steps").items:
        label = step.child("id")
        if not isinstance(label.value, str):
            continue
        if (first := seen.setdefault(label.value.casefold(), step)) is not step:
            faults.add(label.place, f'the id "{label.value}" is taken on line {first.place.line}.')
            continue
        document.steps[label.value] = _overlay_step(document.steps.get(label.value), step)
    return document


def _base(extends: Node, chain: tuple[Path, ...], faults: Faults) -> Document:
    if not isinstance(extends.value, str):
        return Document("", {}, {}, [])
    path = absolute(as_file_name(extends.value), extends.place.folder)
    if not os.path.isfile(path):
        raise faults.fatal(extends.place, not_found(path))
    if path.resolve() in chain:
        circle = " -> ".join(each.name for each in (*chain, path))
        raise faults.fatal(extends.place, f"recipes extend each other in a cycle: {circle}.")
    if len(chain) >= MAX_DEPTH:
        raise faults.fatal(extends.place, f"a chain of recipes may be {MAX_DEPTH} long.")
    return _read(Path(os.path.relpath(path)), chain, faults)


def _overlay_step(base: Node | None, step: Node) -> Node:
    """Parameters of another op mean nothing, so a step that changes its op starts afresh."""
    if base is None or step.entries.get("op", base.child("op")).value != base.child("op").value:
        return step
    if CHOOSE in step.entries and CHOOSE not in base.entries:
        return step
    return _overlay(base, step)


def _overlay(base: Node, top: Node) -> Node:
    if not (isinstance(base.value, dict) and isinstance(top.value, dict)):
        return top
    changed = {
        key: _overlay(base.value[key], node) if key in base.value else node
        for key, node in top.value.items()
    }
    return replace(top, value=base.value | changed)
