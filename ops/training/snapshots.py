"""Periodic checkpoints: a task's checkpoint, the training's state, and a record of both."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from voxrecipe.ops.optim.settings import settings_of
from voxrecipe.ops.training.params import LoopParams
from voxrecipe.runner.api import (
    RELEASED_PARAMS,
    decode_versioned,
    file_sha256,
    list_files,
    replacing,
    writing,
)

FORMAT_VERSION = 1
RECORD_FILE = "snapshot.json"
STATE_FILE = "training.pt"
OP_VERSION = "op version"
_PARTIAL = ".partial"
_PATTERN = "step-" + "[0-9]" * 8 + "*"


class Position(msgspec.Struct, frozen=True):
    step: int = 0
    epoch: int = 0
    offset: int = 0
    """How many examples of this epoch's order have been consumed."""
    bucket: int = 0
    """The step size that this epoch was shuffled for. It holds until the epoch ends."""

    def completes(self, params: LoopParams) -> bool:
        return self.step == params.max_steps or self.epoch == params.epochs

    def overshoots(self, params: LoopParams) -> bool:
        if params.max_steps is not None and self.step > params.max_steps:
            return True
        return params.epochs is not None and (self.epoch, self.offset) > (params.epochs, 0)


class SnapshotRecord(msgspec.Struct, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    position: Position
    identity: dict[str, object]
    """The settings that must stay the same for the training to resume."""
    conditions: dict[str, object]
    """The settings that affect the result, but may change in an unfinished training."""
    hardware: dict[str, object] = {}
    """What `auto` and null came to: the ranks, their device and the precision."""
    lineage: list[str] = []
    """How the steps so far differ from an unbroken run's."""
    overrides: list[str] = []
    """The `--set` names of the experiments in that lineage."""
    best_step: int | None = None
    """The snapshot with the best of the regular evaluations so far."""
    score: float | None = None
    """The metric `best_by`, if this step was evaluated. It is negated where higher is better."""
    training_id: str | None = None
    """Names the training's run in a tracker, if it has had one."""
    files: dict[str, str] = {}
    """Each file's SHA-256."""


@dataclass(frozen=True)
class TrainingSnapshot:
    folder: Path
    record: SnapshotRecord

    @property
    def step(self) -> int:
        return self.record.position.step

    @property
    def identity(self) -> dict[str, object]:
        # The first release did not record the version.
        identity: dict[str, Any] = {OP_VERSION: 1} | self.record.identity
        if identity.get("lr", 0) is None:  # In earlier releases, always the optimizer's own.
            identity["lr"] = settings_of(identity["optimizer"]["name"]).default_lr
        return identity

    @property
    def has_all_conditions(self) -> bool:
        return "precision" in self.record.conditions  # c42c3ad recorded only the batch and data.

    @property
    def has_its_best(self) -> bool:
        """A later and better one may have taken the place of that."""
        return self.record.best_step is None or self.best() is not None

    def best(self) -> "TrainingSnapshot | None":
        earlier = [each for each in find(self.folder.parent) if each.step <= self.step]
        if self.record.best_step is None:
            return best_of(earlier)
        return next((each for each in earlier if each.step == self.record.best_step), None)

    def damage(self) -> str | None:
        for name, expected in self.record.files.items():
            try:
                if file_sha256(self.folder / name) != expected:
                    return f"{name} is not as it was written"
            except OSError as error:
                return f"{name}: {error.strerror}"
        return None


def find(
    root: Path, on_unreadable: Callable[[Path, str], None] | None = None
) -> list[TrainingSnapshot]:
    """The snapshots at or below `root`, newest first."""
    found = []
    for folder in [root] if (root / RECORD_FILE).exists() else root.rglob(_PATTERN):
        file = folder / RECORD_FILE
        try:
            record = decode_versioned(file, file.read_bytes(), SnapshotRecord, FORMAT_VERSION)
            found.append(TrainingSnapshot(folder, record))
        except (OSError, UnicodeError, msgspec.DecodeError):
            if on_unreadable:
                on_unreadable(folder, f"{RECORD_FILE} cannot be read")
    return sorted(found, key=lambda snapshot: snapshot.step, reverse=True)


def best_of(snapshots: Iterable[TrainingSnapshot]) -> TrainingSnapshot | None:
    scored = [snapshot for snapshot in snapshots if snapshot.record.score is not None]
    return min(scored, key=lambda snapshot: snapshot.record.score or 0.0, default=None)


def upgrade(run: Path, conditions: Iterable[str]) -> None:
    """Give the snapshots of an earlier release the conditions that their step had finished in."""
    if not (file := run / RELEASED_PARAMS).exists():
        return
    params, kept = msgspec.json.decode(file.read_bytes()), find(run)
    end = LoopParams(max_steps=params["max_steps"], epochs=params["epochs"])
    for each in kept if kept and kept[0].record.position.completes(end) else ():
        known = {name: params[name] for name in conditions if name in params}
        record = msgspec.structs.replace(
            each.record, conditions=known | each.record.conditions, lineage=params["lineage"]
        )
        with replacing(each.folder / RECORD_FILE) as partial:
            partial.write_bytes(msgspec.json.format(msgspec.json.encode(record)))
    file.unlink()


def write(root: Path, record: SnapshotRecord, fill: Callable[[Path], object]) -> TrainingSnapshot:
    """The folder gets its name only once `fill` has finished and all of it is on the disk."""
    partial = root / _PARTIAL
    discard_partial(root)
    partial.mkdir(parents=True)
    with writing(partial):
        fill(partial)
        obey_umask(partial)
        files = {
            name: file_sha256(partial / name) for name in list_files(partial) if name != RECORD_FILE
        }
        record = msgspec.structs.replace(record, files=files)
        (partial / RECORD_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(record)))
        for name in [*files, RECORD_FILE]:
            with (partial / name).open("r+b") as file:
                os.fsync(file.fileno())
    folder = root / f"step-{record.position.step:08d}"
    if folder.exists():
        _delete(folder)
    return TrainingSnapshot(partial.rename(folder), record)


def discard_partial(root: Path) -> None:
    shutil.rmtree(root / _PARTIAL, ignore_errors=True)


def copy_model(source: Path, target: Path) -> None:
    """Copy a snapshot as a plain checkpoint, without what only a resume needs."""
    state = shutil.ignore_patterns(STATE_FILE, RECORD_FILE)
    shutil.copytree(source, target, ignore=state, dirs_exist_ok=True)


def obey_umask(folder: Path) -> None:
    """safetensors makes its files private, so that a colleague could not read the checkpoint."""
    for name in list_files(folder):
        with suppress(OSError):  # A cloud drive may know no permissions.
            (folder / name).chmod(folder.stat().st_mode & 0o666)


def prune(root: Path, keep: int, best_step: int | None) -> None:
    for snapshot in find(root)[keep:]:
        if snapshot.step != best_step:
            _delete(snapshot.folder)


def set_aside(folder: Path, damage: str) -> str:
    """Keep a damaged snapshot from being tried again, and return what to tell the user."""
    aside = folder.with_name(f"damaged-{folder.name}")
    shutil.rmtree(aside, ignore_errors=True)
    folder.rename(aside)
    return (
        f"the checkpoint {folder.name} is damaged ({damage}), so training goes back to what came "
        f"before it. It is now {aside}."
    )


def _delete(folder: Path) -> None:
    """Rename first, or a kill would leave what looks like a damaged snapshot."""
    doomed = folder.with_name(".deleted")
    shutil.rmtree(doomed, ignore_errors=True)
    shutil.rmtree(folder.rename(doomed))
