"""Which result the contents of a step's `work` belong to, so that the two move together."""

import os
from pathlib import Path

import msgspec

from voxrecipe.runner.contract.step import retired_order
from voxrecipe.runner.engine import records
from voxrecipe.runner.engine.layout import StepFolder
from voxrecipe.runner.engine.records import Fingerprint, StepRecord


class _Log(msgspec.Struct):
    version: int = records.RECORD_VERSION
    owner: str = ""
    """The key of the last attempt, or of the result that was taken back."""
    finished: bool = True
    retired: dict[str, str] = {}
    """The owner of each entry of `retired` that lay directly in `work`."""


class WorkFolder:
    def __init__(self, folder: StepFolder) -> None:
        self._folder = folder
        self._log = records.load(folder.work_log, _Log) or _Log()
        if not self._log.owner and (record := records.load(folder.record, StepRecord)):
            self._log.owner, self._log.finished = record.fingerprint.key, record.finished
        self._former_owner = self._log.owner

    @property
    def is_finished(self) -> bool:
        """False while a rerun would resume from it."""
        has_result = bool(self._log.owner) and self._log.finished
        return has_result and not self._folder.attempt_sections.exists()

    def assign(self, owner: Fingerprint, *, finished: bool) -> None:
        self._log.owner, self._log.finished = owner.key, finished
        self._save()

    def retire(self, path: Path) -> Path:
        retired = self._folder.retired
        retired.mkdir(parents=True, exist_ok=True)
        number = 1 + max(map(retired_order, os.listdir(retired)), default=0)
        place = path.rename(retired / f"{path.name}-{number}")
        self._log.retired.pop(place.name, None)
        if path.parent == self._folder.work:
            self._log.retired[place.name] = self._former_owner
        self._save()
        return place

    def take_back(self, owner: Fingerprint, now: Fingerprint) -> None:
        """Put back what was retired from `owner`'s work, and retire what is in its place."""
        owned = sorted(
            (name for name, key in self._log.retired.items() if key == owner.key), key=retired_order
        )
        latest = {name.rpartition("-")[0]: self._folder.retired / name for name in owned}
        found = {name: place for name, place in latest.items() if place.exists()}
        for name, place in found.items():
            if (self._folder.work / name).exists():
                self.retire(self._folder.work / name)
            place.rename(self._folder.work / name)
        if found:
            self.assign(now, finished=True)

    def _save(self) -> None:
        log, retired = self._log, self._folder.retired
        log.retired = {name: key for name, key in log.retired.items() if (retired / name).exists()}
        records.save(self._folder.work_log, log)
