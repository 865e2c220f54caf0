"""Why a step must run, in words. No reason means that it is cached."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from voxrecipe.runner.contract.parameters import Kind
from voxrecipe.runner.contract.wording import count
from voxrecipe.runner.engine.inputs import StepInputs
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.store import listing, migration, records
from voxrecipe.runner.store.file_reading import UNREADABLE
from voxrecipe.runner.store.hashing import Hasher, Snapshot
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.outputs import OutputSlot, tracked_snapshot
from voxrecipe.runner.store.records import StepRecord

FIRST_RUN = "no earlier result"

_MOST_FILES_NAMED = 2
_ANY_FILE = Kind("file")


@dataclass(frozen=True)
class Verdict:
    reasons: list[str]
    record: StepRecord | None
    outputs: dict[str, Snapshot]


def examine(
    step: PlannedStep,
    inputs: StepInputs,
    folder: StepFolder,
    hasher: Hasher,
    overrides: Collection[str],
) -> Verdict:
    record = records.load(folder.record, StepRecord)
    outputs = {
        name: OutputSlot(folder, filename).snapshot(hasher)
        for name, filename in records.filenames(step.op, record).items()
    }
    if record is None:
        return Verdict([FIRST_RUN], None, outputs)
    if record.version < records.STEP_VERSION:
        sections = folder.sections.read_bytes() if folder.sections.exists() else b""
        record = migration.upgraded(record, sections, step, inputs.fingerprint)

    reasons = []
    if not record.serves(inputs.fingerprint, overrides):
        fallback = "its result continued an experiment" if record.lineage else "a setting changed"
        reasons = _changes(step, inputs, record, folder) or [fallback]
    if record.fingerprint.op == step.op_name:
        reasons += _output_damage(outputs, record, to_backfill(step, record))
    if record.tracked and tracked_snapshot(folder, hasher).digest != record.tracked:
        reasons.append("files that it keeps outside its folder are missing or altered")
    if not record.finished:
        reasons.append("it stopped before the end")
    return Verdict(reasons, record, outputs)


def _changes(
    step: PlannedStep, inputs: StepInputs, record: StepRecord, folder: StepFolder
) -> list[str]:
    old, new = record.fingerprint, inputs.fingerprint
    if old.op != new.op:
        return [next(old.differences(new))]
    # Where a choice's output lies is not known until the choice is made.
    unknown = (step.wired.keys() - new.inputs.keys()) & old.places.keys()
    new = replace(new, places=new.places | {name: old.places[name] for name in unknown})
    return [*old.differences(new), *_input_changes(step, inputs, old.inputs, folder)]


def to_backfill(step: PlannedStep, record: StepRecord) -> list[str]:
    declared = step.op.outputs
    return [name for name in declared if declared[name].backfill and name not in record.outputs]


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
        if name in added or snapshot.label == record.outputs.get(name):
            continue
        missing = snapshot.digest_list.count(UNREADABLE)
        if missing == len(snapshot.names):
            yield f"output {name} is missing"
        elif missing:
            yield f"output {name} has lost {missing:,} of its files"
        else:
            yield f"output {name} was altered"
