"""Whether the reports in an output folder are whole, and describe its latest run."""

from voxrecipe.runner.engine import history
from voxrecipe.runner.store import listing
from voxrecipe.runner.store.file_reading import file_digest
from voxrecipe.runner.store.layout import OutFolder


def mark_fresh(out: OutFolder) -> None:
    listing.save(out.reported, _state(out))


def is_fresh(out: OutFolder) -> bool:
    return listing.load(out.reported, 1) == [_state(out)]


def _state(out: OutFolder) -> list[str]:
    latest = [path.name for path in history.past_runs(out)[-1:]]
    return [*latest, file_digest(out.report), file_digest(out.summary)]
