"""Run one op, and publish and record what it made."""

import time
import traceback
from importlib.metadata import PackageNotFoundError, version

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.errors import UserError, describe_os_error
from voxrecipe.runner.contract.op import Outcome
from voxrecipe.runner.engine import listing, records
from voxrecipe.runner.engine.hashing import Hasher, Snapshot
from voxrecipe.runner.engine.inputs import StepInputs, digest_of
from voxrecipe.runner.engine.layout import StepFolder
from voxrecipe.runner.engine.outputs import WHOLE, OutputSlot, remove
from voxrecipe.runner.engine.records import StepRecord
from voxrecipe.runner.engine.running_step import RunningStep
from voxrecipe.runner.engine.staleness import to_backfill, tracked_snapshot
from voxrecipe.runner.recipe.binding import PlannedStep


def run_op(step: RunningStep) -> Outcome:
    folder = step.folder
    folder.state.mkdir(parents=True, exist_ok=True)
    for leftover in (folder.staging, folder.attempt_sections, folder.error_log):
        remove(leftover)
    folder.staging.mkdir()
    return step.planned.op.run(step.planned.params, step)


def publish(
    step: RunningStep, inputs: StepInputs, outcome: Outcome, reasons: list[str], started: float
) -> tuple[StepRecord, dict[str, Snapshot]]:
    """The record is written last: until then, the next run finds the step out of date."""
    folder, op = step.folder, step.planned.op
    for name in op.outputs:
        if not step.output(name).exists():
            raise UserError(f'the op did not create its output "{name}". Tell its authors.')

    outputs = {}
    earlier = records.filenames(op, records.load(folder.record, StepRecord))
    old_slots = {name: OutputSlot(folder, filename) for name, filename in earlier.items()}
    moved = {name for name in op.outputs if old_slots[name].path != step.slot(name).path}
    for name in op.outputs:
        items = step.item_stores[name].files if name in step.item_stores else None
        slot = step.slot(name)
        old = slot.snapshot(step.hasher) if name in moved else step.old_outputs[name]
        outputs[name] = slot.publish(items, old, step.hasher)
    step.forget_unused_items()
    step.clear_pending()
    _keep_input_lists(step, inputs)
    listing.save(folder.tracked, sorted(step.tracked))
    step.show()
    folder.attempt_sections.replace(folder.sections)

    record = StepRecord(
        fingerprint=inputs.fingerprint,
        outputs={name: digest_of(snapshot) for name, snapshot in outputs.items()},
        tracked=tracked_snapshot(folder, step.hasher).digest if step.tracked else None,
        finished=outcome.finished,
        metrics=dict(outcome.metrics),
        summary=printable(outcome.summary),
        warnings=step.warnings,
        reasons=reasons,
        seconds=round(time.monotonic() - started, 3),
        libraries=installed_versions(*op.libraries),
        revisions=dict(sorted(step.revisions.items())),
        filenames=step.filenames,
        chosen=dict(outcome.chosen),
    )
    records.save(folder.record, record)
    for name in moved:
        if old_slots[name].written():
            old_slots[name].delete()
    return record, outputs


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
        remove(folder.staging)
        folder.staging.mkdir()
        assert make is not None
        make(folder.work, made, slot.staged)
        outputs[name] = slot.publish(None, outputs[name], hasher)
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


def describe_failure(error: BaseException, folder: StepFolder) -> str:
    """Only a fault in the code leaves a traceback, and it goes to a file."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted. Run the same command again to go on."
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError):
        return describe_os_error(error)
    summary = f"unexpected {type(error).__name__}: {error}"
    try:
        folder.error_log.write_text(printable("".join(traceback.format_exception(error))), "utf-8")
    except OSError:
        return summary
    return f"{summary}\nThe details are in {folder.error_log}"
