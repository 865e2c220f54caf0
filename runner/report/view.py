"""A run's records and sections, gathered and cut to a size that a page can hold."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from voxrecipe.runner.contract.sections import Audio, Bars, Histogram, Image, Section, Series, Table
from voxrecipe.runner.engine.staleness import FIRST_RUN
from voxrecipe.runner.report import figures
from voxrecipe.runner.store import records
from voxrecipe.runner.store.layout import StepFolder
from voxrecipe.runner.store.records import StepRecord, StepResult

MAX_ROWS = 200
MAX_MEDIA_BYTES = 4_000_000
"""Of images and audio, for each step."""


@dataclass(frozen=True)
class StepView:
    result: StepResult
    record: StepRecord | None
    """Of the success that the step's outputs come from."""
    sections: list[Section]
    left_out: int

    @property
    def leading(self) -> list[figures.Figure]:
        return figures.leading(self.result)

    @property
    def metrics(self) -> list[tuple[str, str]]:
        return figures.listed(self.result)

    @property
    def seconds(self) -> float:
        return self.record.seconds if self.record else self.result.seconds

    @property
    def why(self) -> str:
        if self.result.restored_from == "cache":
            return "the shared cache had this result"
        if self.result.restored_from == "retired":
            return "an earlier run had made this result"
        if self.result.status == "cached" and self.record:
            if reasons := [each for each in self.record.reasons if each != FIRST_RUN]:
                return f"up to date (its last change: {'; '.join(reasons)})"
            return "up to date"
        return "; ".join(self.result.reasons)


def view_of(result: StepResult, folder: StepFolder) -> StepView:
    if result.status in ("ran", "cached"):
        record, found = records.load(folder.record, StepRecord), _load_sections(folder.sections)
    elif result.status in ("running", "failed"):
        record, found = None, _load_sections(folder.attempt_sections)
    else:
        record, found = None, []

    found = [section for section in found if _has_content(section)]
    kept: list[Section] = []
    room = MAX_MEDIA_BYTES
    for section in found:
        if _media_bytes(section) <= room:
            room -= _media_bytes(section)
            kept.append(
                _without_blank_columns(_cut(section)) if isinstance(section, Table) else section
            )
    return StepView(result, record, kept, left_out=len(found) - len(kept))


def _load_sections(path: Path) -> list[Section]:
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=list[Section])
    except (FileNotFoundError, UnicodeError, msgspec.DecodeError):
        return []


def _has_content(section: Section) -> bool:
    match section:
        case Table(rows=rows):
            return bool(rows)
        case Series(lines=groups) | Bars(groups=groups):
            return any(groups.values())
        case Histogram(counts=counts):
            return any(map(any, counts.values()))
    return True


def _without_blank_columns(table: Table) -> Table:
    filled = {at for row in table.rows for at, value in enumerate(row) if value not in (None, "")}
    columns = [name for at, name in enumerate(table.columns) if at in filled]
    rows = [[value for at, value in enumerate(row) if at in filled] for row in table.rows]
    return msgspec.structs.replace(table, columns=columns, rows=rows)


def _media_bytes(section: Section) -> int:
    if isinstance(section, Image):
        return len(section.png)
    return len(section.data) if isinstance(section, Audio) else 0


def _cut(table: Table) -> Table:
    if len(table.rows) <= MAX_ROWS:
        return table
    caption = f"{table.caption} The first {MAX_ROWS} of {len(table.rows):,} rows."
    return msgspec.structs.replace(table, rows=table.rows[:MAX_ROWS], caption=caption.strip())
