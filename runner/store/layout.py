"""Where things are in an output folder."""

import os
from pathlib import Path

from voxrecipe.runner.contract.files import RUN_RECORD, STATE_FOLDER


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / STATE_FOLDER

    @property
    def is_ours(self) -> bool:
        return self.state.is_dir()

    @property
    def holds_foreign_files(self) -> bool:
        if self.is_ours or not os.path.lexists(self.path):
            return False
        return not self.path.is_dir() or any(self.path.iterdir())


class StepFolder(_Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.edits = path / "your-edits"
        """What the user changed in an output, or added to it. Nothing here is ever deleted."""
        self.work = path / "work"
        self.attempts = self.work / "attempts"
        self.retired = self.work / "retired"
        self.earlier_results = self.retired / "results"

        self.record = self.state / "record.json"
        self.attempt_log = self.state / "attempts.json"
        self.error_log = self.state / "error.log"
        self.item_index = self.state / "items.sqlite"
        self.sections = self.state / "sections.msgpack"
        """What the last success showed."""
        self.attempt_sections = self.state / "attempt-sections.msgpack"
        """What a running or failed attempt has shown."""
        self.staging = self.state / "staging"
        self.pending = self.state / "pending"
        """Finished items that are not published yet, by output."""
        self.replaced = self.state / "replaced"
        """Holds an old output for the instant in which the new one takes its place."""
        self.written = self.state / "written"
        """For each output, the list of files in it that are ours to delete."""
        self.inputs = self.state / "inputs"
        """The file lists of the last success's inputs, by digest."""
        self.tracked = self.state / "tracked"
        """The list of files that the step keeps outside its outputs."""
        self.shared = self.state / "shared"
        """In which remote cache the last success is known to be."""

    def attempt(self, identity: str) -> Path:
        return self.attempts / identity[:16]

    def input_list(self, digest: str) -> Path:
        return self.inputs / digest[-32:].replace("/", "_")


class OutFolder(_Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.run_record = path / RUN_RECORD
        self.report = path / "report.html"
        self.summary = path / "summary.md"

        self.claim = self.state / "running.json"
        self.progress = self.state / "progress.txt"
        self.history = self.state / "history"
        self.digests = self.state / "digests"
        self.charts = self.state / "charts"
        self.reported = self.state / "reported"
        """Which run the reports describe, and their digests."""

    def step(self, step_id: str) -> StepFolder:
        return StepFolder(self.path / step_id)

    def existing_steps(self) -> list[StepFolder]:
        """A folder with digests of its own is the output of another recipe."""
        paths = (
            path for path in sorted(self.path.iterdir()) if not OutFolder(path).digests.exists()
        )
        return [folder for folder in map(StepFolder, paths) if folder.is_ours]
