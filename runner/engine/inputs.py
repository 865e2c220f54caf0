"""What a step's inputs hold right now."""

import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.errors import Unreachable, UsageError
from voxrecipe.runner.contract.files import list_files
from voxrecipe.runner.engine import records
from voxrecipe.runner.engine.hashing import Hasher, Snapshot
from voxrecipe.runner.engine.layout import OutFolder
from voxrecipe.runner.engine.outputs import WHOLE
from voxrecipe.runner.engine.records import Fingerprint, StepRecord
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan

NAMED_FILES = "named files"
"""Stands among a step's inputs for the files that `Op.reads` lists."""


def digest_of(snapshot: Snapshot) -> str:
    is_folder = snapshot.root.endswith(os.sep)
    return f"sha256:{snapshot.digest if is_folder else snapshot.content_digest}"


@dataclass(frozen=True)
class StepInputs:
    snapshots: dict[str, Snapshot]
    """By parameter. One whose maker has yet to run is absent."""
    fingerprint: Fingerprint


class InputReader:
    """Takes one snapshot of each input in a run, however many steps use it."""

    def __init__(self, plan: Plan, hasher: Hasher, console: Console) -> None:
        self._console = console
        self._hasher, self._out = hasher, plan.out
        self._recipe_files = [str(path) for path in (*plan.files, plan.lock_file)]
        self._given: dict[Path, Snapshot] = {}
        self._made: dict[tuple[str, str], Snapshot] = {}
        self._remote: dict[str, Mapping[str, str]] = {}
        self._candidates = {step.id: step.choice.candidates for step in plan.steps if step.choice}
        self._lock = threading.Lock()

    def offer(self, step_id: str, outputs: dict[str, Snapshot]) -> None:
        self._made |= {(step_id, name): snapshot for name, snapshot in outputs.items()}

    def pass_on(self, choice_id: str, winner: str, outputs: Iterable[str]) -> None:
        self.offer(choice_id, {name: self._made[winner, name] for name in outputs})

    def take_given(self, step: PlannedStep) -> dict[str, Snapshot]:
        """The inputs that the user provides."""
        return {name: self._path(path) for name, (path, _) in step.paths.items()}

    def read(self, step: PlannedStep) -> StepInputs:
        snapshots = self.take_given(step)
        made = {name: self._made.get((ref.step, ref.output)) for name, ref in step.wired.items()}
        snapshots |= {name: snapshot for name, snapshot in made.items() if snapshot is not None}
        if step.paths and (named := self._named_files(step)):
            snapshots[NAMED_FILES] = self._hasher.snapshot(f"files named by {step.id}", "", named)

        inputs = {name: digest_of(snapshot) for name, snapshot in snapshots.items()}
        remote = self._remote_versions(step)
        inputs |= remote
        params: dict[str, object] = {}
        places: dict[str, object] = {}
        for setting in step.settings:
            name, role = setting.name, setting.role
            if role.hub and setting.value and name not in step.paths and name not in step.wired:
                inputs[name] = f"hub:{setting.value}"
            if name in remote:
                params[name] = setting.value
            elif role.value_matters:
                (places if role.is_path else params)[name] = setting.value
        fingerprint = Fingerprint(
            op=step.op_name,
            op_version=step.op.version,
            params=params,
            inputs=dict(sorted(inputs.items())),
            places={name: place for name, place in places.items() if place is not None},
        )
        return StepInputs(snapshots, fingerprint)

    def _remote_versions(self, step: PlannedStep) -> Mapping[str, str]:
        """Without a network, what was downloaded before still serves."""
        if step.id not in self._remote:
            try:
                self._remote[step.id] = step.op.remote_versions(step.params)
            except Unreachable as error:
                record = records.load(OutFolder(self._out).step(step.id).record, StepRecord)
                urls = {each.name: each.value for each in step.settings if each.role.url}
                if record is None or not urls.items() <= record.fingerprint.params.items():
                    raise
                self._console.warn(f"{step.id}: {error} Going on with the earlier download.")
                self._remote[step.id] = {name: record.fingerprint.inputs[name] for name in urls}
        return self._remote[step.id]

    def _named_files(self, step: PlannedStep) -> list[str]:
        """What a step's output holds is all in its own digest, whether or not it exists yet."""
        makers = [each for need in step.needs for each in (need, *self._candidates.get(need, ()))]
        made = tuple(os.path.join(self._out, step_id, "") for step_id in makers)
        return [path for path in step.op.reads(step.params) if not path.startswith(made)]

    def _path(self, path: Path) -> Snapshot:
        with self._lock:
            if path not in self._given:
                self._given[path] = self._take(path)
            return self._given[path]

    def _take(self, path: Path) -> Snapshot:
        if path.is_dir():
            root = os.path.join(path, "")
            # A recipe kept beside its data is not data, nor is the lock file that it gets.
            own = {file.removeprefix(root) for file in self._recipe_files}
            names = [name for name in list_files(path) if name not in own]
        else:
            root, names = str(path), [WHOLE]
        snapshot = self._hasher.snapshot(str(path), root, names)
        if not any(snapshot.digest_list):
            raise UsageError(f"{path} holds no readable file. Is its drive mounted?")
        return snapshot
