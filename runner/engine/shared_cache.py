"""Finished steps that colleagues and CI share, in a folder or behind an fsspec URL.

    steps/KEY           a bundle, written once all of its files are there
    files/AB/DIGEST     the content of each file

Two writers of one key each leave a whole bundle, so they need no lock. No trouble with the cache
fails a step.
"""

import os
import threading
from collections.abc import Mapping
from pathlib import Path

import msgspec

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.errors import describe_os_error, writing
from voxrecipe.runner.contract.files import STATE_FOLDER, file_sha256
from voxrecipe.runner.contract.paths import without_secrets
from voxrecipe.runner.contract.pool import map_threads
from voxrecipe.runner.engine import bundle, listing
from voxrecipe.runner.engine.bundle import Bundle, Damaged, File
from voxrecipe.runner.engine.cache_stores import Store
from voxrecipe.runner.engine.hashing import Hasher, Snapshot
from voxrecipe.runner.engine.inputs import StepInputs
from voxrecipe.runner.engine.layout import StepFolder
from voxrecipe.runner.engine.outputs import all_files
from voxrecipe.runner.engine.records import Fingerprint, StepRecord
from voxrecipe.runner.engine.relocation import Relocation, is_tied_to, roots_of
from voxrecipe.runner.engine.staleness import tracked_snapshot
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan

TRANSFERS = 16
_BLOCK_BYTES = 8 << 20
_MOST_BUNDLE_BYTES = 1 << 30


class SharedCache:
    def __init__(
        self, store: Store, plan: Plan, hasher: Hasher, console: Console, stop: threading.Event
    ) -> None:
        self._store, self._hasher, self._console, self._stop = store, hasher, console, stop
        self._folders = {"out": plan.out, "recipe": plan.recipe.parent}
        roots = roots_of(**self._folders)
        self._portable = Relocation(roots, {name: f"<{name.split()[-1]}>" for name in roots})
        self._digests: dict[tuple[str, str], str] = {}
        self._damaged: set[str] = set()
        self._can_read = self._can_write = True

    def find(self, step: PlannedStep, inputs: StepInputs) -> Bundle | None:
        """Raises what the store does. Pass that to `excuse`."""
        if not self._can_read or not (key := self._key(step, inputs)):
            return None
        try:
            with self._store.open(f"steps/{key}") as file:
                blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
                most = range(_MOST_BUNDLE_BYTES // _BLOCK_BYTES)
                found = bundle.decode(
                    b"".join(block for _, block in zip(most, blocks, strict=False))
                )
        except FileNotFoundError:
            return None
        if found.key != key:
            raise Damaged("it is another step's")
        return found

    def download(self, file: File, target: Path) -> None:
        try:
            source = self._store.open(_place(file))
        except FileNotFoundError:
            raise Damaged(f"{_place(file)} is missing") from None
        with source, writing(target), target.open("xb") as copy:
            while block := source.read(min(_BLOCK_BYTES, max(0, file.size - copy.tell()))):
                copy.write(block)

    def relocation(self, found: Bundle, folder: StepFolder) -> Relocation:
        old = {name: os.fsdecode(root) for name, root in found.roots.items()}
        return Relocation(old, self._roots(folder))

    def excuse(self, step: PlannedStep, error: Exception) -> None:
        """Say why a pull failed."""
        where = f"the cache {self._store.location}"
        if isinstance(error, Damaged):
            self._damaged.add(step.id)
            self._console.warn(f"{step.id}: its entry in {where} is damaged ({error}), so it runs.")
        else:
            self._can_read = self._can_write = False
            self._console.warn(
                f"{step.id}: cannot pull from {where}: {_cause(error)} Going on without it."
            )

    def push(
        self,
        step: PlannedStep,
        inputs: StepInputs,
        folder: StepFolder,
        record: StepRecord,
        outputs: Mapping[str, Snapshot],
        *,
        forced: bool,
    ) -> None:
        if not (self._can_write and record.finished):
            return
        overwrite = forced or step.id in self._damaged
        note = [ascii(self._store.location), record.fingerprint.key, *record.outputs.values()]
        try:
            *noted, key = listing.load(folder.shared, 1)[0] or [""]
            # Asking a server would cost a run with nothing to do its speed.
            is_known = noted == note and (self._store.is_remote or self._has(key))
            if (is_known and not overwrite) or not (key := self._key(step, inputs) or ""):
                return
            if overwrite or not self._has(key):
                if not (made := self._bundle(folder, record, outputs, key)):
                    return
                self._upload(step, folder, made, outputs, overwrite)
            listing.save(folder.shared, [*note, key])
        except KeyboardInterrupt:
            return  # The step has succeeded, and the next run pushes what is left.
        except Exception as error:  # The backends' errors share no base class.
            self._can_write = False
            self._console.warn(
                f"{step.id}: cannot push to the cache {self._store.location}: {_cause(error)} "
                "This run will push nothing more."
            )

    def _has(self, key: str) -> bool:
        return self._store.exists(f"steps/{key}")

    def _roots(self, folder: StepFolder) -> dict[str, str]:
        return roots_of(step=folder.path, **self._folders)

    def _key(self, step: PlannedStep, inputs: StepInputs) -> str | None:
        """The step's fingerprint, without what depends on where this clone is."""
        own = inputs.fingerprint
        writes_outside = any(
            each.name in own.places and not each.role.is_input for each in step.settings
        )
        if writes_outside or not step.wired.keys() <= inputs.snapshots.keys():
            return None
        made = {name: self._digest(inputs.snapshots[name]) for name in step.wired}
        places = msgspec.json.decode(self._portable.of_json(msgspec.json.encode(own.places)))
        portable: Fingerprint = msgspec.structs.replace(
            own, inputs=own.inputs | made, places=places
        )
        return portable.key

    def _digest(self, snapshot: Snapshot) -> str:
        if (known := (snapshot.root, snapshot.digest)) not in self._digests:
            self._digests[known] = self._portable.digest(snapshot)
        return self._digests[known]

    def _bundle(
        self, folder: StepFolder, record: StepRecord, outputs: Mapping[str, Snapshot], key: str
    ) -> Bundle | None:
        """None for a result that would not work in another folder."""
        work, roots = os.path.join(folder.work, ""), self._roots(folder)
        tracked = tracked_snapshot(folder, self._hasher).digests if record.tracked else {}
        if not all(path.startswith(work) for path in tracked):
            return None
        paths = (each.root + name for each in outputs.values() for name in each.names)
        if record.fingerprint.places and is_tied_to(roots.values(), paths):
            return None
        needed = {path.removeprefix(work): digest for path, digest in tracked.items()}
        # An op's own records of those files lie in a state folder above them.
        for above in {
            each
            for name in set(map(os.path.dirname, needed))
            for each in (Path(name), *Path(name).parents)
        }:
            for name in all_files(state := folder.work / above / STATE_FOLDER):
                needed[str(above / STATE_FOLDER / name)] = file_sha256(state / name)
        made = bundle.bundle_of(folder, record, outputs)
        made.key, made.work = key, bundle.files_of(work, needed.items())
        made.roots = {name: os.fsencode(root) for name, root in roots.items()}
        return made

    def _upload(
        self,
        step: PlannedStep,
        folder: StepFolder,
        made: Bundle,
        outputs: Mapping[str, Snapshot],
        overwrite: bool,
    ) -> None:
        sources = {_place(file): folder.work / file.name for file in made.work}
        for name, files in made.outputs.items():
            sources |= {_place(file): Path(outputs[name].root + file.name) for file in files}

        def send(place: str) -> None:
            if overwrite or not self._store.exists(place):
                self._store.put(sources[place], place)

        with self._console.progress(f"{step.id}: pushing", len(sources)) as progress:
            map_threads(
                send,
                list(sources),
                TRANSFERS,
                report=lambda done: progress.advance(len(done)),
                stop=self._stop,
            )
        staged = folder.staging / ".bundle"
        staged.parent.mkdir(exist_ok=True)
        try:
            with writing(staged):
                staged.write_bytes(made.encode())
            self._store.put(staged, f"steps/{made.key}")
        finally:
            staged.unlink(missing_ok=True)
        self._console.say(f"{step.id}: pushed to the cache")


def _place(file: File) -> str:
    return f"files/{file.digest[:2]}/{file.digest}"


def _cause(error: Exception) -> str:
    text = describe_os_error(error) if isinstance(error, OSError) else str(error)
    return (without_secrets(text).partition("\n")[0] or type(error).__name__).rstrip(".") + "."
