"""Finished steps that colleagues and CI share, in a folder or behind an fsspec URL.

A bundle is written once all of its files are there. Two writers of one identity each leave a whole
bundle, so they need no lock. No trouble with the cache fails a step.
"""

import os
from collections.abc import Mapping
from pathlib import Path

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.errors import describe_os_error
from voxrecipe.runner.contract.files import STATE_FOLDER, file_sha256
from voxrecipe.runner.contract.paths import without_secrets
from voxrecipe.runner.contract.step import Step
from voxrecipe.runner.recipe.plan import Plan
from voxrecipe.runner.store import bundle, listing
from voxrecipe.runner.store.backends import Backend
from voxrecipe.runner.store.bundle import Bundle, Damaged
from voxrecipe.runner.store.hashing import Hasher, Snapshot
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.outputs import all_files, tracked_snapshot
from voxrecipe.runner.store.records import StepRecord
from voxrecipe.runner.store.results import TRANSFERS, ResultStore, place_of


class SharedCache(ResultStore):
    def __init__(self, backend: Backend, plan: Plan, hasher: Hasher, console: Console) -> None:
        super().__init__(backend)
        self._plan, self._hasher, self._console = plan, hasher, console
        self._damaged: set[str] = set()
        self._can_read = self._can_write = True

    def find(self, key: str) -> Bundle | None:
        """Raises what the backend does. Pass that to `report_failed_pull`."""
        found = self.read(key) if self._can_read else None
        if found and found.key != key:
            raise Damaged("it is another step's")
        return found

    def roots(self, folder: StepFolder) -> dict[str, str]:
        """The folders that absolute paths may start with, as named and with links resolved."""
        roots = {"step": folder.path, "out": self._plan.out, "recipe": self._plan.recipe.parent}
        real = {f"real {name}": os.path.realpath(path) for name, path in roots.items()}
        return {name: str(path) for name, path in roots.items()} | real

    def report_failed_pull(self, step_id: str, error: Exception) -> None:
        where = f"the cache {self.backend.location}"
        if isinstance(error, Damaged):
            self._damaged.add(step_id)
            self._console.warn(f"{step_id}: its entry in {where} is damaged ({error}), so it runs.")
        else:
            self._can_read = self._can_write = False
            self._console.warn(
                f"{step_id}: cannot pull from {where}: {_cause(error)} Going on without it."
            )

    def push(
        self, step: Step, folder: StepFolder, record: StepRecord, outputs: Mapping[str, Snapshot]
    ) -> None:
        """A result with a lineage is not what its recipe gives anyone else, so it stays here."""
        if not (self._can_write and record.finished) or record.lineage:
            return
        overwrite = step.forced or step.id in self._damaged
        note = [ascii(self.backend.location), record.identity, *record.outputs.values()]
        try:
            # Asking a server would cost a run with nothing to do its speed.
            is_known = self.backend.is_remote and listing.load(folder.shared, 1) == [note]
            if overwrite or not (is_known or self.has(record.identity)):
                if not (result := self._bundle(folder, record, outputs)):
                    return
                self._upload(step, folder, result, outputs, overwrite)
            if self.backend.is_remote and not is_known:
                listing.save(folder.shared, note)
        except KeyboardInterrupt:
            return  # The step has succeeded, and the next run pushes what is left.
        except Exception as error:  # The backends' errors share no base class.
            self._can_write = False
            self._console.warn(
                f"{step.id}: cannot push to the cache {self.backend.location}: {_cause(error)} "
                "This run will push nothing more."
            )

    def _bundle(
        self, folder: StepFolder, record: StepRecord, outputs: Mapping[str, Snapshot]
    ) -> Bundle | None:
        """None for a result that keeps files outside its work folder."""
        work, tracked = os.path.join(folder.work, ""), tracked_snapshot(folder, self._hasher)
        paths = [os.path.join(folder.path, name) for name in tracked.names]
        if not all(path.startswith(work) for path in paths):
            return None
        needed = dict(zip((path[len(work) :] for path in paths), tracked.digest_list, strict=True))
        # An op's own records of those files lie in a state folder above them.
        parents = {Path(name) for name in set(map(os.path.dirname, needed))}
        for above in parents.union(*(each.parents for each in parents)):
            for name in all_files(state := folder.work / above / STATE_FOLDER):
                needed[str(above / STATE_FOLDER / name)] = file_sha256(state / name)
        result = bundle.bundle_of(folder, record, outputs)
        result.work = bundle.files_of(work, needed.items())
        result.is_work_absolute = any(map(os.path.isabs, tracked.names))
        result.roots = {name: os.fsencode(root) for name, root in self.roots(folder).items()}
        return result

    def _upload(
        self,
        step: Step,
        folder: StepFolder,
        result: Bundle,
        outputs: Mapping[str, Snapshot],
        overwrite: bool,
    ) -> None:
        sources = {place_of(file.digest): folder.work / file.name for file in result.work}
        for name, files in result.outputs.items():
            sources |= {
                place_of(each.digest): Path(outputs[name].root + each.name) for each in files
            }

        def send(place: str) -> None:
            if overwrite or not self.backend.exists(place):
                self.backend.put(sources[place], place)

        step.map("pushing", send, list(sources), TRANSFERS)
        self.write(result)
        step.say("pushed to the cache")


def _cause(error: Exception) -> str:
    text = describe_os_error(error) if isinstance(error, OSError) else str(error)
    return (without_secrets(text).partition("\n")[0] or type(error).__name__).rstrip(".") + "."
