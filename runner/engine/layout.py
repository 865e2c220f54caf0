"""Where things are in an output folder."""

import os
from dataclasses import dataclass
from pathlib import Path

from voxrecipe.runner.contract.files import STATE_FOLDER


@dataclass(frozen=True)
class _Folder:
    path: Path

    @property
    def state(self) -> Path:
        return self.path / STATE_FOLDER

    @property
    def is_ours(self) -> bool:
        return self.state.is_dir()

    @property
    def holds_foreign_files(self) -> bool:
        if self.is_ours or not os.path.lexists(self.path):
            return False
        return not self.path.is_dir() or any(self.path.iterdir())


class StepFolder(_Folder):
    @property
    def work(self) -> Path:
        return self.path / "work"

    @property
    def retired(self) -> Path:
        return self.work / "retired"

    @property
    def earlier_results(self) -> Path:
        return self.retired / "results"

    @property
    def work_log(self) -> Path:
        return self.state / "work.json"

    @property
    def shared(self) -> Path:
        """Under which key, and in which shared cache, the last success is known to be."""
        return self.state / "shared"

    @property
    def error_log(self) -> Path:
        return self.state / "error.log"

    @property
    def record(self) -> Path:
        return self.state / "record.json"

    @property
    def sections(self) -> Path:
        """What the last success showed."""
        return self.state / "sections.msgpack"

    @property
    def attempt_sections(self) -> Path:
        """What a running or failed attempt has shown."""
        return self.state / "attempt-sections.msgpack"

    @property
    def item_index(self) -> Path:
        return self.state / "items.sqlite"

    @property
    def pending(self) -> Path:
        """Finished items that are not published yet, by output."""
        return self.state / "pending"

    @property
    def staging(self) -> Path:
        return self.state / "staging"

    @property
    def replaced(self) -> Path:
        """Holds an old output for the instant in which the new one takes its place."""
        return self.state / "replaced"

    @property
    def written(self) -> Path:
        """For each output, the list of files in it that are ours to delete."""
        return self.state / "written"

    @property
    def inputs(self) -> Path:
        """The file lists of the last success's inputs, by digest."""
        return self.state / "inputs"

    def input_list(self, digest: str) -> Path:
        return self.inputs / digest[-32:].replace("/", "_")

    @property
    def tracked(self) -> Path:
        """The list of files that the step keeps outside its outputs."""
        return self.state / "tracked"


class OutFolder(_Folder):
    def step(self, step_id: str) -> StepFolder:
        return StepFolder(self.path / step_id)

    def existing_steps(self) -> list[StepFolder]:
        """A folder with digests of its own is the output of another recipe."""
        folders = [StepFolder(path) for path in sorted(self.path.iterdir())]
        return [
            each for each in folders if each.is_ours and not OutFolder(each.path).digests.exists()
        ]

    @property
    def run_record(self) -> Path:
        return self.path / "run.json"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def summary(self) -> Path:
        return self.path / "summary.md"

    @property
    def history(self) -> Path:
        return self.state / "history"

    @property
    def reported(self) -> Path:
        """Which run the reports describe, and their digests."""
        return self.state / "reported"

    @property
    def digests(self) -> Path:
        return self.state / "digests"

    @property
    def charts(self) -> Path:
        return self.state / "charts"

    @property
    def claim(self) -> Path:
        return self.state / "running.json"
