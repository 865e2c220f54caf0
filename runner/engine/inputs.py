"""What a step's inputs hold right now."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from voxrecipe.runner.contract.console import Console, printable
from voxrecipe.runner.contract.errors import Unreachable, UsageError
from voxrecipe.runner.contract.files import list_files
from voxrecipe.runner.contract.paths import is_url, query_digest
from voxrecipe.runner.plugins import OPS, code_of
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan
from voxrecipe.runner.recipe.settings import value_of, with_value
from voxrecipe.runner.store import records
from voxrecipe.runner.store.hashing import Hasher, Snapshot
from voxrecipe.runner.store.identity import NAMED_FILES, Fingerprint, digest
from voxrecipe.runner.store.layout import OutFolder
from voxrecipe.runner.store.outputs import WHOLE
from voxrecipe.runner.store.records import StepRecord


@dataclass(frozen=True)
class StepInputs:
    snapshots: dict[str, Snapshot]
    """By parameter. One whose maker has yet to run is absent."""
    fingerprint: Fingerprint
    relative: Callable[[str], str]
    """`Step.relative`."""


class InputReader:
    """Takes one snapshot of each input in a run, however many steps use it."""

    def __init__(self, plan: Plan, hasher: Hasher, console: Console) -> None:
        self._console = console
        self._hasher, self._out, self._recipe = hasher, plan.out, plan.recipe
        self._recipe_files = [str(path) for path in (*plan.files, plan.lock_file)]
        self._given: dict[Path, Snapshot] = {}
        self._made: dict[tuple[str, str], Snapshot] = {}
        self._remote: dict[str, Mapping[str, str]] = {}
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

        inputs = {name: snapshot.label for name, snapshot in snapshots.items()}
        for each in step.given:
            if each.role.hub and each.name not in step.paths:
                inputs[each.name] = f"hub:{each.value}"
        inputs |= self._remote_versions(step)

        relative = self._relative_to(step)
        places = {
            each.name: relative(os.path.realpath(path)) if each.role.is_relative else path
            for each in step.settings
            if each.role.is_path and each.role.value_matters and (path := str(each.value or ""))
        }
        kinds = (kind for each in step.settings if each.value for kind in each.role.kinds)
        readers = {kind.name: kind.version for kind in kinds} | {**step.readers}
        fingerprint = Fingerprint(
            op=step.op_name,
            op_version=step.op.version,
            code=code_of([*OPS.modules_of(step.op_name), *step.op.plugins(step.params)]),
            params=step.deciding_params,
            inputs=dict(sorted(inputs.items())),
            names={key: name for key in sorted(snapshots) if (name := _name(snapshots[key]))},
            readers={name: version for name, version in readers.items() if version != 1},
            places=places,
        )
        return StepInputs(snapshots, fingerprint, relative)

    def _relative_to(self, step: PlannedStep) -> Callable[[str], str]:
        """A step that writes outside its folder is tied to this machine, and keeps whole paths."""
        own = os.path.realpath(self._out / step.id)
        folders = [] if step.writes_outside else [own, str(self._out), str(self._recipe.parent)]
        starts = [
            (os.path.join(real, ""), f"{os.path.relpath(real, own)}/".removeprefix("./"))
            for real in map(os.path.realpath, folders)
        ]

        def relative(path: str) -> str:
            for start, way in starts:
                if f"{path}/".startswith(start):
                    return way + path[len(start) :]
            return path

        return relative

    def _remote_versions(self, step: PlannedStep) -> Mapping[str, str]:
        """Without a network, what was downloaded before still serves."""
        if step.id in self._remote:
            return self._remote[step.id]
        urls = {each.name: each.value for each in step.given if is_url(str(each.value))}
        queries = {name: query_digest(value_of(step.params, name)) for name in urls}
        try:
            versions = dict(step.op.remote_versions(step.params))
            for name, version in versions.items():
                if queries.get(name) and not version.startswith("sha256:"):
                    versions[name] = f"{version}?{queries[name]}"
        except Unreachable as error:
            record = records.load(OutFolder(self._out).step(step.id).record, StepRecord)
            if record is None or not urls.items() <= record.fingerprint.params.items():
                raise
            versions = {name: record.fingerprint.inputs[name] for name in urls}
            if queries != {name: version.partition("?")[2] for name, version in versions.items()}:
                raise
            self._console.warn(f"{step.id}: {error} Going on with the earlier download.")
        return self._remote.setdefault(step.id, versions)

    def _named_files(self, step: PlannedStep) -> list[str]:
        """A step's output answers for all that it holds or names, so the op is not shown it."""
        params = step.params
        for name in step.wired:
            params = with_value(params, name, str(self._out / "${...}"))
        return list(step.op.reads(params))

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


def _name(snapshot: Snapshot) -> str:
    """A clip's id comes from its file's name, and subtitles and licences are found by theirs."""
    if snapshot.root:
        return printable(os.path.basename(snapshot.root))
    start = len(os.path.commonpath([os.path.dirname(pick(snapshot.names)) for pick in (min, max)]))
    return digest(ascii([name[start:] for name in snapshot.names]))[:16]
