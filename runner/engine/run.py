"""One run of a plan."""

import contextlib
import threading
import time
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

from voxrecipe.runner.contract.console import Console, printable
from voxrecipe.runner.contract.errors import UserError
from voxrecipe.runner.contract.wording import changes
from voxrecipe.runner.engine import choosing, execution
from voxrecipe.runner.engine.failures import describe_failure
from voxrecipe.runner.engine.git_state import git_state
from voxrecipe.runner.engine.inputs import InputReader, StepInputs
from voxrecipe.runner.engine.lock_file import Entries, LockedStep, LockFile
from voxrecipe.runner.engine.preflight import check_against_lock
from voxrecipe.runner.engine.restoring import Restorer
from voxrecipe.runner.engine.running_step import RunningStep
from voxrecipe.runner.engine.scheduler import schedule, stop_on_signals
from voxrecipe.runner.engine.staleness import FIRST_RUN, Verdict, examine
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.choice import Choice
from voxrecipe.runner.recipe.plan import Plan
from voxrecipe.runner.recipe.settings import with_value
from voxrecipe.runner.store import migration, records
from voxrecipe.runner.store.attempts import AttemptLog, Variant
from voxrecipe.runner.store.backends import Backend
from voxrecipe.runner.store.hashing import Hasher, Snapshot
from voxrecipe.runner.store.layout import OutFolder, StepFolder
from voxrecipe.runner.store.outputs import OutputSlot
from voxrecipe.runner.store.records import RunResult, StepRecord, StepResult
from voxrecipe.runner.store.shared_cache import SharedCache

_EVICTED = "a step's output cannot take files of yours, so put them in its input. They are now"


class Run:
    def __init__(
        self, plan: Plan, console: Console, *, dry: bool, locked: bool, cache: Backend | None
    ) -> None:
        self._plan = plan
        self._console = console
        self._dry = dry
        self._locked = locked
        self._out = OutFolder(plan.out)
        self._stop = threading.Event()
        self._hasher = Hasher(self._out.digests, console, self._stop, remember=not dry)
        self._inputs = InputReader(plan, self._hasher, console)
        self._cache = SharedCache(cache, plan, self._hasher, console) if cache else None
        self._lock_file = LockFile(plan)
        self._variant = Variant.of(plan)
        self._lock_entries: Entries = {}
        self._records: dict[str, StepRecord] = {}
        self._started: set[str] = set()
        self._saving = threading.Lock()
        self._results = {step.id: _untouched(step, plan) for step in plan.steps}
        self._result = RunResult(
            ok=False,
            steps=list(self._results.values()),
            name=printable(plan.name),
            recipe=printable(str(plan.recipe)),
            out=str(plan.out),
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            git=git_state(plan.recipe),
        )

    def execute(self, jobs: int) -> RunResult:
        steps = [step for step in self._plan.steps if step.id in self._plan.selected]
        with stop_on_signals(self._stop, self._console):
            for step in steps:
                self._inputs.take_given(step)
            if self._locked:
                self._lock_entries = check_against_lock(self._plan, self._lock_file, self._inputs)
            schedule(steps, self._results, self._take, jobs, self._stop)
        for step in steps:
            if not (self._dry or step.id in self._records or step.id in self._started):
                step.op.on_skip(step.params)
        result = self._result
        result.interrupted = self._stop.is_set()
        result.ok = not result.interrupted and all(step.status != "failed" for step in result.steps)
        if not self._dry:
            self._save_progress()
            self._update_lock_file()
        return result

    def _take(self, step: PlannedStep) -> None:
        result, folder = self._results[step.id], self._out.step(step.id)
        try:
            if step.choice:
                self._choose(step, step.choice)
            else:
                self._bring_up_to_date(self._with_real_inputs(step))
        except BaseException as error:  # This is the top of the step's thread.
            result.status = "failed"
            result.error = printable(describe_failure(error, folder))
            result.interrupted = isinstance(error, KeyboardInterrupt)
            self._console.say(
                f"{step.id}: {'' if result.interrupted else 'failed: '}{result.error}"
            )

    def _bring_up_to_date(self, step: PlannedStep) -> None:
        result, folder = self._results[step.id], self._out.step(step.id)
        if not self._dry:
            for replaced in folder.replaced.glob("*"):
                OutputSlot(folder, replaced.name).recover()
        inputs = self._inputs.read(step)
        result.inputs = dict(inputs.fingerprint.inputs)
        evicted = [] if self._dry else self._evict_foreign_files(step, inputs)
        verdict = examine(step, inputs, folder, self._hasher, self._plan.overridden)
        result.reasons = [printable(reason) for reason in self._reasons(step, verdict)]
        running = RunningStep(
            planned=step,
            folder=folder,
            inputs=inputs,
            attempts=AttemptLog(folder, self._variant),
            old_outputs=verdict.outputs,
            locked_revisions=entry.revisions if (entry := self._lock_entries.get(step.id)) else {},
            forced=step.id in self._plan.forced,
            console=self._console,
            hasher=self._hasher,
            stop=self._stop,
        )
        running.report_edits(evicted, _EVICTED)
        if not self._dry and folder.is_ours and not running.attempts.entries:
            now = inputs.fingerprint
            migration.upgrade_folder(folder, step, running.attempts, verdict.record, now)
        if verdict.record is not None and not result.reasons:
            result.status = "cached"
            if not self._dry:
                execution.backfill(running, verdict.record, verdict.outputs)
            self._accept(running, verdict.record, verdict.outputs)
        elif not self._restore(running) and not self._dry:
            self._redo(running)

    def _evict_foreign_files(self, step: PlannedStep, inputs: StepInputs) -> list[Path]:
        """A file that was put into an output is in no identity, so no step may read it."""
        evicted = []
        for files in map(inputs.snapshots.__getitem__, step.wired):
            root = Path(files.root)
            with self._saving:
                evicted += OutputSlot(StepFolder(root.parent), root.name).evict_foreign(
                    files.digests
                )
        return evicted

    def _choose(self, step: PlannedStep, choice: Choice) -> None:
        """Nothing is copied: later steps read the winner's outputs where they are."""
        result, folder = self._results[step.id], self._out.step(step.id)
        if waiting := [need for need in step.needs if self._results[need].status == "pending"]:
            result.reasons = [f'the winner is known once "{waiting[0]}" has run']
            return
        result.ranking = choosing.rank(choice, self._results)
        fingerprint = self._inputs.read(step).fingerprint
        record = choosing.record_of(result.ranking, fingerprint, self._results, self._records)
        reasons = choosing.reasons_to_choose(records.load(folder.record, StepRecord), record)
        reasons = ["forced", *reasons] if step.id in self._plan.forced else reasons
        result.reasons = record.reasons = [printable(reason) for reason in reasons]
        winner = str(result.ranking.winner)
        if not reasons:
            result.status = "cached"
        elif not self._dry:
            self._save_progress()
            folder.state.mkdir(parents=True, exist_ok=True)
            folder.sections.unlink(missing_ok=True)  # An op may have had this id.
            records.save(folder.record, record)
            result.status = "ran"
            self._console.say(f"{step.id}: chose {winner} ({'; '.join(result.reasons)})")

        self._records[step.id] = record
        self._inputs.pass_on(step.id, winner, record.outputs)
        result.outputs = dict(self._results[winner].outputs)
        result.metrics, result.summary = record.metrics, record.summary
        result.warnings = list(record.warnings)
        if (entry := self._lock_entries.get(step.id)) and entry.winner != winner:
            result.warnings.append(f"{winner} won, but the lock file has {entry.winner}")
        for warning in result.warnings:
            self._console.warn(f"{step.id}: {warning}")

    def _with_real_inputs(self, step: PlannedStep) -> PlannedStep:
        """An op may name its output only as it runs, and a choice's outputs are its winner's."""
        params, chosen = step.params, {}
        for name, reference in step.wired.items():
            if path := self._results[reference.step].outputs.get(reference.output):
                params = with_value(params, name, path)
                if self._results[reference.step].ranking:
                    chosen[name] = path
        settings = (
            replace(each, value=chosen.get(each.name, each.value)) for each in step.settings
        )
        return replace(step, params=params, settings=tuple(settings))

    def _reasons(self, step: PlannedStep, verdict: Verdict) -> list[str]:
        reasons = ["forced", *verdict.reasons] if step.id in self._plan.forced else verdict.reasons
        if (entry := self._lock_entries.get(step.id)) and verdict.record is not None:
            return [*reasons, *changes(verdict.record.revisions, entry.revisions)]
        return reasons

    def _restore(self, step: RunningStep) -> bool:
        """Whether a stored result stands in for running the step."""
        result, entry = self._results[step.id], self._lock_entries.get(step.id)
        restorer = Restorer(step, self._cache, entry.revisions if entry else None)
        if step.forced or not (located := restorer.locate(dry=self._dry)):
            step.filenames = {}  # A damaged result may have named its outputs.
            return False
        origin, found = located
        source = "the cache" if origin == "cache" else "an earlier run"
        if self._dry:
            result.reasons.append(f"{source} has this result")
            return True
        self._save_progress()
        record, outputs = restorer.publish(found)
        why = "" if result.reasons == [FIRST_RUN] else f" ({'; '.join(result.reasons)})"
        step.say(f"took the result from {source}{why}")
        result.status, result.restored_from = "cached", origin
        self._accept(step, record, outputs)
        return True

    def _redo(self, step: RunningStep) -> None:
        result, started = self._results[step.id], time.monotonic()
        result.status, result.warnings = "running", step.warnings
        self._started.add(step.id)
        step.say(f"running {step.planned.op_name} ({'; '.join(result.reasons)})")
        self._save_progress()
        try:
            with contextlib.closing(step):
                outcome = execution.run_op(step)
                result.metrics, result.summary = dict(outcome.metrics), printable(outcome.summary)
                if outcome.error is not None:
                    raise UserError(outcome.error)
                record, outputs = execution.publish(step, outcome, result.reasons, started)
        finally:
            result.seconds = round(time.monotonic() - started, 3)
        result.status = "ran"
        self._accept(step, record, outputs)

    def _accept(self, step: RunningStep, record: StepRecord, outputs: dict[str, Snapshot]) -> None:
        self._records[step.id] = record
        self._inputs.offer(step.id, {name: outputs[name] for name in record.outputs})
        result, filenames = self._results[step.id], records.filenames(step.planned.op, record)
        result.outputs = {name: str(step.folder.path / each) for name, each in filenames.items()}
        left_null = [name for name, value in result.params.items() if value is None]
        used = record.fingerprint.params | record.chosen
        result.params |= {name: used.get(name) for name in left_null}
        result.defaults = [name for name in left_null if name in record.chosen]
        for name, value in result.inputs.items():
            if commit := record.revisions.get(value.removeprefix("hub:")):
                result.inputs[name] = f"{value}@{commit}"
        result.metrics, result.summary = record.metrics, record.summary
        result.warnings, result.lineage = [*record.warnings, *step.edits], record.lineage
        entry = self._lock_entries.get(step.id)
        if entry and not record.outputs.items() >= entry.outputs.items():
            why = f" That one is no unbroken run's: {'; '.join(entry.lineage)}." * bool(
                entry.lineage
            )
            self._console.warn(f"{step.id}: its output differs from the one in the lock file.{why}")
        for warning in record.warnings if result.status == "cached" else ():
            self._console.warn(f"{step.id}: {warning}")
        if not self._dry:
            step.note_attempt(finished=record.finished)
            if self._cache and not step.planned.writes_outside:
                self._cache.push(step, step.folder, record, outputs)

    def _save_progress(self) -> None:
        with self._saving:
            records.save(self._out.run_record, self._result)

    def _update_lock_file(self) -> None:
        if self._locked:
            return
        steps = (step for step in self._plan.steps if step.id in self._records)
        try:
            self._lock_file.update({s.id: LockedStep.of(s, self._records[s.id]) for s in steps})
        except OSError as error:
            self._console.warn(f"{self._lock_file.path} was not written: {error.strerror}")


def _untouched(step: PlannedStep, plan: Plan) -> StepResult:
    params = {each.name: each.value for each in step.settings}
    params |= {name: str(reference) for name, reference in step.wired.items()}
    result = StepResult(id=step.id, op=step.op_name, needs=step.needs, params=params)
    if step.matrix:
        result.instance_of, result.matrix = step.written_id, dict(step.matrix)
    if step.id not in plan.selected:
        result.status, result.reasons = "skipped", ["it lies beyond --until"]
    return result
