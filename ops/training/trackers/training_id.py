"""The id by which a training finds its run in a tracker. Snapshots take it to other machines."""

import secrets
from contextlib import suppress

import msgspec

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.runner.api import replacing

_FILE = "tracker.json"


class _Training(msgspec.Struct):
    id: str
    identity: dict[str, object]
    version: int = 1


def choose(job: Job, is_forced: bool) -> str | None:
    """The same for a training that resumes, and a new one for a training that starts over."""
    kept, own = snapshots.find(job.run.checkpoints), _load(job.run)
    chosen = kept[0].record.training_id if kept else None
    if not chosen and own and (kept or (own.identity == job.identity and not is_forced)):
        chosen = own.id
    if not chosen and job.params.tracker:
        chosen = secrets.token_hex(8)
    if not chosen:
        (job.run.root / _FILE).unlink(missing_ok=True)
        return None
    if not kept:  # The ranks will empty it, but the tracker might read it first.
        job.run.metrics.unlink(missing_ok=True)
    with replacing(job.run.root / _FILE) as partial:
        partial.write_bytes(msgspec.json.encode(_Training(chosen, job.identity)))
    return chosen


def read(run: RunFolder) -> str | None:
    training = _load(run)
    return training.id if training else None


def _load(run: RunFolder) -> _Training | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((run.root / _FILE).read_bytes(), type=_Training)
    return None
