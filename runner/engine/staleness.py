"""Why a step must run, in words. No reason means that it is cached."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from voxrecipe.runner.contract.parameters import Kind
from voxrecipe.runner.contract.wording import count
from voxrecipe.runner.engine import listing, records
from voxrecipe.runner.engine.file_reading import UNREADABLE
from voxrecipe.runner.engine.hashing import Hasher, Snapshot
from voxrecipe.runner.engine.inputs import StepInputs, digest_of
from voxrecipe.runner.engine.layout import StepFolder
from voxrecipe.runner.engine.outputs import OutputSlot
from voxrecipe.runner.engine.records import Fingerprint, StepRecord
from voxrecipe.runner.recipe.binding import PlannedStep

FIRST_RUN = "no earlier result"

_MOST_FILES_NAMED = 2
_ANY_FILE = Kind("file")


@dataclass(frozen=True)
class Verdict:
    reasons: list[str]
    record: StepRecord | None
    outputs: dict[str, Snapshot]


def examine(step: PlannedStep, inputs: StepInputs, folder: StepFolder, hasher: Hasher) -> Verdict:
    record = records.load(folder.record, StepRecord)
    outputs = {
        name: OutputSlot(folder, filename).snapshot(hasher)
        for name, filename in records.filenames(step.op, record).items()
    }
    if record is None:
        return Verdict([FIRST_RUN], None, outputs)

    old, new = record.fingerprint, inputs.fingerprint
    if old.op != new.op:
        return Verdict([change("op", old.op, new.op)], record, outputs)
    # Where a choice's output lies is not known until the choice is made.
    unknown = (step.wired.keys() - new.inputs.keys()) & old.places.keys()
    reasons = [
        *changes({"op version": old.op_version}, {"op version": new.op_version}),
        *parameter_changes(step, old.params, new.params),
        *changes(old.places, new.places | {name: old.places[name] for name in unknown}),
        *_input_changes(step, inputs, old.inputs, folder),
        *_output_damage(outputs, record, to_backfill(step, record)),
    ]
    if record.tracked and tracked_snapshot(folder, hasher).digest != record.tracked:
        reasons.append("files that it keeps outside its folder are missing or altered")
    if not record.finished:
        reasons.append("it stopped before the end")
    return Verdict(reasons, record, outputs)


def is_same(step: PlannedStep, old: Fingerprint, new: Fingerprint) -> bool:
    """Whether a result made from `old` would be cached."""
    rest = [(each.op, each.op_version, each.inputs, each.places) for each in (old, new)]
    return rest[0] == rest[1] and not any(parameter_changes(step, old.params, new.params))


def to_backfill(step: PlannedStep, record: StepRecord) -> list[str]:
    declared = step.op.outputs
    return [name for name in declared if declared[name].backfill and name not in record.outputs]


def tracked_snapshot(folder: StepFolder, hasher: Hasher) -> Snapshot:
    (paths,) = listing.load(folder.tracked, 1)
    return hasher.snapshot(f"files kept by {folder.path.name}", "", paths)


def change(name: str, old: object, new: object) -> str:
    return f"{name} {show_value(old)} -> {show_value(new)}"


def show_value(value: object) -> str:
    if value is None:
        return "unset"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[str]:
    for name in dict.fromkeys([*new, *old]):
        if old.get(name) != new.get(name):
            yield change(name, old.get(name), new.get(name))


def parameter_changes(
    step: PlannedStep, old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[str]:
    """A parameter that a later release added, left at its default, is no change."""
    old = step.op.upgrade(old, new)
    added = {each.name for each in step.settings if each.is_default and each.name not in old}
    was_unset = tuple(f"{name}." for name, value in old.items() if value is None)
    ignored = {name for name in added if not name.startswith(was_unset)}
    return changes(old, {name: value for name, value in new.items() if name not in ignored})


def _input_changes(
    step: PlannedStep, inputs: StepInputs, old: Mapping[str, str], folder: StepFolder
) -> Iterator[str]:
    new = inputs.fingerprint.inputs
    for name in dict.fromkeys([*step.wired, *new, *old]):
        if name in step.wired and name not in new:
            yield f'{name} may change when "{step.wired[name].step}" runs'
        elif old.get(name) == new.get(name):
            continue
        elif name in step.wired:
            yield f'{name} from "{step.wired[name].step}" changed'
        elif name not in old or name not in new:
            yield f"{name} is {'now' if name in new else 'no longer'} given"
        elif name in step.paths and (before := listing.load_mapping(folder.input_list(old[name]))):
            kind = step.paths[name][1] or _ANY_FILE
            described = _file_changes(before, inputs.snapshots[name].digests, kind)
            yield f"{name}: {described}" if len(step.paths) > 1 else described
        elif new[name].startswith("hub:"):
            yield f"{name} is now {new[name].removeprefix('hub:')}"
        else:
            yield f"{name} changed"


def _file_changes(old: Mapping[str, str], new: Mapping[str, str], kind: Kind) -> str:
    """Such as "3 clips new, 1 changed, metadata.csv changed"."""
    groups = {
        "new": sorted(new.keys() - old.keys()),
        "changed": [name for name, digest in new.items() if old.get(name, digest) != digest],
        "removed": sorted(old.keys() - new.keys()),
    }
    counted: list[str] = []
    named: list[str] = []
    for verb, names in groups.items():
        others = [name for name in names if not _is_unit(name, kind)]
        if units := len(names) - len(others):
            counted.append(f"{units:,} {verb}" if counted else f"{count(units, kind.unit)} {verb}")
        if len(others) > _MOST_FILES_NAMED:
            named.append(f"{len(others):,} other files {verb}")
        else:
            named += [f"{name} {verb}" for name in others]
    return ", ".join(counted + named)


def _is_unit(name: str, kind: Kind) -> bool:
    return not kind.unit_suffixes or os.path.splitext(name)[1].lower() in kind.unit_suffixes


def _output_damage(
    outputs: Mapping[str, Snapshot], record: StepRecord, added: list[str]
) -> Iterator[str]:
    for name, snapshot in outputs.items():
        if name in added or digest_of(snapshot) == record.outputs.get(name):
            continue
        missing = snapshot.digest_list.count(UNREADABLE)
        if missing == len(snapshot.names):
            yield f"output {name} is missing"
        elif missing:
            yield f"output {name} has lost {missing:,} of its files"
        else:
            yield f"output {name} was altered"
