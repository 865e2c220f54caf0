"""Run one op, and publish and record what it made."""

import contextlib
import time
from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version

import msgspec

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.errors import UserError
from voxrecipe.runner.contract.op import Outcome
from voxrecipe.runner.engine.running_step import RunningStep
from voxrecipe.runner.engine.staleness import to_backfill
from voxrecipe.runner.store import bundle, listing, records
from voxrecipe.runner.store.earlier_results import EarlierResults
from voxrecipe.runner.store.hashing import Snapshot
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.outputs import WHOLE, OutputSlot, all_files, remove, tracked_snapshot
from voxrecipe.runner.store.records import StepRecord

EDITED = "a step's output is made again after an edit, so make yours in its input. It is kept as"

Digests = Mapping[str, str]


def clear_staging(folder: StepFolder) -> None:
    folder.state.mkdir(parents=True, exist_ok=True)
    remove(folder.staging)
    folder.staging.mkdir()


def run_op(step: RunningStep) -> Outcome:
    clear_staging(step.folder)
    if not step.planned.op.attempt:  # Such an op says when it begins, having seen the earlier ones.
        step.note_attempt(finished=False)
    for leftover in (step.folder.attempt_sections, step.folder.error_log):
        remove(leftover)
    return step.planned.op.run(step.planned.params, step)


def publish(
    step: RunningStep, outcome: Outcome, reasons: list[str], started: float
) -> tuple[StepRecord, dict[str, Snapshot]]:
    op = step.planned.op
    for name in op.outputs:
        if not step.output(name).exists():
            raise UserError(f'the op did not create its output "{name}". Tell its authors.')
    step.show()
    left_null = [each.name for each in step.planned.settings if each.value is None]
    chosen = {name: value for name in left_null if (value := outcome.chosen.get(name)) is not None}
    record = StepRecord(
        fingerprint=step.inputs.fingerprint,
        outputs={},
        tracked=None,
        finished=outcome.finished,
        metrics=dict(outcome.metrics),
        summary=printable(outcome.summary),
        warnings=step.warnings,
        reasons=reasons,
        seconds=round(time.monotonic() - started, 3),
        libraries=_installed_versions(*op.libraries, *outcome.libraries),
        revisions=dict(sorted(step.revisions.items())),
        filenames=step.filenames,
        chosen=msgspec.json.decode(msgspec.json.encode(chosen)),
        lineage=list(map(printable, outcome.lineage)),
        overrides=list(outcome.overrides),
    )
    return record, install(step, record, {name: _staged(step, name) for name in op.outputs})


def _staged(step: RunningStep, output: str) -> Digests:
    names = all_files(staged := step.slot(output).staged)
    paths = [str(staged / name) for name in names]
    return dict(zip(names, step.hasher.digests(f"{step.id}.{output}", paths), strict=True))


def install(
    step: RunningStep, record: StepRecord, staged: Mapping[str, Digests]
) -> dict[str, Snapshot]:
    """Move the staged outputs into place, and save `record` with their digests.

    The record is written last: until then, the next run finds the step out of date.
    """
    folder, op, earlier = step.folder, step.planned.op, EarlierResults(step.folder)
    old_record = records.load(folder.record, StepRecord)
    old_names = records.filenames(op, old_record)
    old_slots = {name: OutputSlot(folder, filename) for name, filename in old_names.items()}
    moved = {name for name in op.outputs if old_slots[name].path != step.slot(name).path}
    pinned = {e.identity for e in step.attempts.latest() if e.variant != step.attempts.variant}
    if old_record and _is_worth_keeping(step, old_record, record, old_record.identity in pinned):
        with contextlib.suppress(OSError):  # The new result matters more than the old.
            earlier.write(bundle.bundle_of(folder, old_record, step.old_outputs))

    published = {}
    for name in op.outputs:
        slot, store = step.slot(name), step.item_stores.get(name)
        old = slot.snapshot(step.hasher) if name in moved else step.old_outputs[name]
        items = store.files if store else None
        replaced = {*old.names, *staged[name], *(items.pending if items else ())}
        edited = slot.rescue_edits(replaced.difference(items.kept if items else ()), old)
        step.report_edits(edited, EDITED)
        published[name] = slot.publish(staged[name], items, old, earlier.keep)
    step.forget_unused_items()
    step.clear_pending()
    _keep_input_lists(step)
    listing.save(folder.tracked, sorted(step.tracked))
    folder.attempt_sections.replace(folder.sections)

    record.outputs = {name: snapshot.label for name, snapshot in published.items()}
    record.tracked = tracked_snapshot(folder, step.hasher).digest if step.tracked else None
    records.save(folder.record, record)
    for name in moved:
        if (old := step.old_outputs[name]).names:
            step.report_edits(old_slots[name].rescue_edits(old.names, old), EDITED)
            for file, digest in old.digests.items():
                earlier.keep(old_slots[name].path / file, digest, may_move=True)
            old_slots[name].delete()
    earlier.prune(record.identity, pinned)
    # Only now: dropping a file's link among the earlier results changes its stamp.
    return {name: step.slot(name).snapshot(step.hasher, each) for name, each in published.items()}


def _is_worth_keeping(step: RunningStep, old: StepRecord, new: StepRecord, is_pinned: bool) -> bool:
    was, now = old.fingerprint, new.fingerprint
    is_whole = {name: each.label for name, each in step.old_outputs.items()} == old.outputs
    is_current = (was.op, was.op_version) == (now.op, now.op_version)
    if not (is_whole and is_current and old.finished) or old.tracked:
        return False
    if step.item_stores and was.params == now.params and not is_pinned:
        # An edit of the corpus costs only its clips, and a removed clip should really go.
        is_all_new = not any(store.files.kept for store in step.item_stores.values())
        return bool(step.planned.wired) and is_all_new
    return old.identity != new.identity


def backfill(step: RunningStep, record: StepRecord, outputs: dict[str, Snapshot]) -> None:
    """Bring a cached step of an earlier release up to date: its record, and outputs it lacks."""
    if record.version < records.STEP_VERSION:
        record.version = records.STEP_VERSION
        records.save(step.folder.record, record)
    folder, op = step.folder, step.planned.op
    filenames = records.filenames(op, record)
    present = {name: folder.path / filenames[name] for name in record.outputs if name in filenames}
    for name in to_backfill(step.planned, record):
        slot, make = step.slot(name), op.outputs[name].backfill
        clear_staging(folder)
        assert make is not None
        make(
            folder.attempt(record.fingerprint.identity) if op.attempt else folder.work,
            present,
            slot.staged,
        )
        published = slot.publish(
            _staged(step, name), None, outputs[name], EarlierResults(folder).keep
        )
        outputs[name] = slot.snapshot(step.hasher, published)
        record.outputs[name] = published.label
        records.save(folder.record, record)


def _keep_input_lists(step: RunningStep) -> None:
    """So that the next run can say which files changed."""
    remove(step.folder.inputs)
    for name in step.planned.paths:
        files = step.inputs.snapshots[name]
        if WHOLE not in files.names:
            listing.save(step.folder.input_list(files.label), files.names, files.digest_list)


def _installed_versions(*libraries: str) -> dict[str, str]:
    versions = {}
    for library in sorted({"voxrecipe", *libraries}):
        with contextlib.suppress(PackageNotFoundError):
            versions[library] = version(library)
    return versions
