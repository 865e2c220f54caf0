"""The `fetch` step: list the source, get what is not stored yet, and lay it out."""

import hashlib
import os
import threading

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.fetch.params import FetchParams
from voxrecipe.ops.fetch.placing import place
from voxrecipe.ops.fetch.remote import Object, open_remote
from voxrecipe.ops.fetch.store import Store, Stored, wrong_digest
from voxrecipe.runner.api import (
    Cell,
    Outcome,
    Progress,
    Step,
    Table,
    UserError,
    count,
    file_size,
    first_few,
    is_url,
    list_files,
    map_threads,
    printable,
    without_secrets,
)

_WHOLE = "sha256"
"""The lock file's name for the digest of all that was fetched."""
_MOST_RECORDED = 100
_MEGABYTE = 1_000_000


class _Megabytes:
    """Counts bytes from many threads on a bar of megabytes."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._bytes, self._shown = progress, 0, 0
        self._lock = threading.Lock()

    def advance(self, size: int) -> None:
        with self._lock:
            self._bytes += size
            if (more := self._bytes // _MEGABYTE - self._shown) > 0:
                self._shown += more
                self._progress.advance(more)


def fetch(params: FetchParams, step: Step) -> Outcome:
    remote = open_remote(params.source, params.anonymous) if is_url(params.source) else None
    objects = remote.objects() if remote else _local_objects(params.source, step)
    source = without_secrets(params.source)
    expected = params.sha256.lower() if params.sha256 else step.locked_revision(_WHOLE)

    store = Store(params, remote, step)
    stored = _get_all(objects, expected if len(objects) == 1 else None, store, params.workers, step)
    digest = _digest_of(stored)
    if expected not in (None, digest):
        raise wrong_digest(source, digest, str(expected))
    if not expected and any(each.version is None for each in objects):
        raise UserError(
            f"{source} gives no ETag or date, so a change could go unnoticed. To pin what was "
            f"downloaded, set sha256: {digest}"
        )
    names = place(stored, step.output("files"))
    if not names:
        raise UserError(f"{source}: holds no files.")
    store.keep_only(objects)

    _record(stored, digest, step)
    reused = sum(each.reused for each in stored)
    size, clips = sum(each.record.size for each in stored), sum(map(paths.is_audio, names))
    metrics = {
        "processed": len(stored) - reused,
        "reused": reused,
        "bytes": size,
        "files": len(names),
        "clips": clips,
    }
    summary = (
        f"{count(len(names), 'file')}, {f'{clips:,}' if clips else 'none'} of them audio, from "
        f"{count(len(stored), 'object')} of {file_size(size)}"
    )
    libraries = ["fsspec"] * bool(remote)
    libraries += ["pyarrow"] * any(each.record.kind == "parquet" for each in stored)
    return Outcome(metrics, summary + f", {reused:,} unchanged" * bool(reused), libraries=libraries)


def _local_objects(source: str, step: Step) -> list[Object]:
    folder, name = os.path.split(source)
    folder, names = (source, list_files(source)) if os.path.isdir(source) else (folder, [name])
    files = [os.path.join(folder, name) for name in names]
    objects = []
    for name, file, digest in zip(names, files, step.digests(files), strict=True):
        if digest is None:
            raise UserError(
                f"{file}: cannot be read. Check that it is a file, and its permissions."
            )
        objects.append(Object(name, file, os.path.getsize(file), digest))
    return objects


def _get_all(
    objects: list[Object], sha256: str | None, store: Store, workers: int, step: Step
) -> list[Stored]:
    total = sum(each.size or 0 for each in objects) // _MEGABYTE
    with step.progress("fetching MB", max(total, 1)) as progress:
        advance = _Megabytes(progress).advance
        return map_threads(lambda each: store.get(each, sha256, advance), objects, workers)


def _digest_of(stored: list[Stored]) -> str:
    """One object's own, or else that of the lines that `sha256sum` prints for them all."""
    if len(stored) == 1:
        return stored[0].record.sha256
    lines = "".join(f"{each.record.sha256}  {each.name}\n" for each in stored)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()


def _record(stored: list[Stored], digest: str, step: Step) -> None:
    step.record_revision(_WHOLE, digest)
    if 1 < len(stored) <= _MOST_RECORDED:
        for each in stored:
            step.record_revision(f"{_WHOLE} of {printable(each.name)}", each.record.sha256)
    for warning in first_few([line for each in stored for line in each.record.warnings]):
        step.warn(warning)
    rows: list[list[Cell]] = [
        [
            printable(each.name),
            file_size(each.record.size),
            len(each.record.files),
            each.record.sha256,
        ]
        for each in stored[:_MOST_RECORDED]
    ]
    caption = f"{count(len(stored), 'object')} in all."
    columns = ["object", "size", "files", "sha256"]
    step.show(Table(title="Fetched", caption=caption, columns=columns, rows=rows))
