"""Run one op, and publish and record what it made."""

import time
from importlib.metadata import PackageNotFoundError, version

import msgspec

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.errors import UserError
from voxrecipe.runner.contract.op import Outcome
from voxrecipe.runner.engine import listing, records
from voxrecipe.runner.engine.earlier_results import EarlierResults
from voxrecipe.runner.engine.hashing import Hasher, Snapshot
from voxrecipe.runner.engine.inputs import StepInputs, digest_of
from voxrecipe.runner.engine.layout import StepFolder
from voxrecipe.runner.engine.outputs import WHOLE, Keeper, OutputSlot, remove
from voxrecipe.runner.engine.records import StepRecord
from voxrecipe.runner.engine.running_step import RunningStep
from voxrecipe.runner.engine.staleness import to_backfill, tracked_snapshot
from voxrecipe.runner.recipe.binding import PlannedStep


def clear_staging(folder: StepFolder) -> None:
    folder.state.mkdir(parents=True, exist_ok=True)
    remove(folder.staging)
    folder.staging.mkdir()


def run_op(step: RunningStep, inputs: StepInputs) -> Outcome:
    clear_staging(step.folder)
    step.work_folder.assign(inputs.fingerprint, finished=False)
    for leftover in (step.folder.attempt_sections, step.folder.error_log):
        remove(leftover)
    return step.planned.op.run(step.planned.params, step)


def publish(
    step: RunningStep, inputs: StepInputs, outcome: Outcome, reasons: list[str], started: float
) -> tuple[StepRecord, dict[str, Snapshot]]:
    op = step.planned.op
    for name in op.outputs:
        if not step.output(name).exists():
            raise UserError(f'the op did not create its output "{name}". Tell its authors.')
    step.show()
    left_null = [each.name for each in step.planned.settings if each.value is None]
    chosen = {name: value for name in left_null if (value := outcome.chosen.get(name)) is not None}
    record = StepRecord(
        fingerprint=inputs.fingerprint,
        outputs={},
        tracked=None,
        finished=outcome.finished,
        metrics=dict(outcome.metrics),
        summary=printable(outcome.summary),
        warnings=step.warnings,
        reasons=reasons,
        seconds=round(time.monotonic() - started, 3),
        libraries=installed_versions(*op.libraries),
        revisions=dict(sorted(step.revisions.items())),
        filenames=step.filenames,
        chosen=msgspec.json.decode(msgspec.json.encode(chosen)),
    )
    outputs = install(step, inputs, record)
    step.work_folder.assign(inputs.fingerprint, finished=outcome.finished)
    return record, outputs


def install(step: RunningStep, inputs: StepInputs, record: StepRecord) -> dict[str, Snapshot]:
    """Move the staged outputs into place, and save `record` with their digests.

    The record is written last: until then, the next run finds the step out of date.
    """
    folder, op = step.folder, step.planned.op
    old_record = records.load(folder.record, StepRecord)
    old_names = records.filenames(op, old_record)
    old_slots = {name: OutputSlot(folder, filename) for name, filename in old_names.items()}
    moved = {name for name in op.outputs if old_slots[name].path != step.slot(name).path}
    items = {name: store.files for name, store in step.item_stores.items()}
    earlier = EarlierResults(step.planned, folder)
    keeper = earlier.retire(old_record, step.old_outputs, record.fingerprint, [*items.values()])

    outputs = {}
    for name in op.outputs:
        slot = step.slot(name)
        old = slot.snapshot(step.hasher) if name in moved else step.old_outputs[name]
        outputs[name] = slot.publish(items.get(name), old, step.hasher, keeper)
    step.forget_unused_items()
    step.clear_pending()
    _keep_input_lists(step, inputs)
    listing.save(folder.tracked, sorted(step.tracked))
    folder.attempt_sections.replace(folder.sections)

    record.outputs = {name: digest_of(snapshot) for name, snapshot in outputs.items()}
    record.tracked = tracked_snapshot(folder, step.hasher).digest if step.tracked else None
    records.save(folder.record, record)
    for name in moved:
        if written := old_slots[name].written():
            keeper.move(old_slots[name].path, written, step.old_outputs[name])
            old_slots[name].delete()
    earlier.prune(record.fingerprint, outputs)
    return outputs


def backfill(
    step: PlannedStep,
    folder: StepFolder,
    record: StepRecord,
    outputs: dict[str, Snapshot],
    hasher: Hasher,
) -> None:
    """Make the outputs that a cached step lacks, and add them to `record` and `outputs`."""
    filenames = records.filenames(step.op, record)
    made = {name: folder.path / filenames[name] for name in record.outputs if name in filenames}
    for name in to_backfill(step, record):
        slot, make = OutputSlot(folder, filenames[name]), step.op.outputs[name].backfill
        clear_staging(folder)
        assert make is not None
        make(folder.work, made, slot.staged)
        outputs[name] = slot.publish(None, outputs[name], hasher, Keeper())
        record.outputs[name] = digest_of(outputs[name])
        records.save(folder.record, record)


def _keep_input_lists(step: RunningStep, inputs: StepInputs) -> None:
    """So that the next run can say which files changed."""
    remove(step.folder.inputs)
    for name in step.planned.paths:
        files = inputs.snapshots[name]
        if WHOLE not in files.names:
            path = step.folder.input_list(inputs.fingerprint.inputs[name])
            listing.save(path, files.names, files.digest_list)


def installed_versions(*libraries: str) -> dict[str, str]:
    versions = {}
    for library in sorted({"voxrecipe", *libraries}):
        try:
            versions[library] = version(library)
        except PackageNotFoundError:
            continue
    return versions
