"""Speaker folders and plain folders: every audio file is a clip, with its text close by."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UserError

_BESIDE = (".normalized.txt", ".txt", ".lab")
"""In order of preference. The first is LibriTTS's."""
_CHAPTER = ".trans.txt"
_TEXT_SUFFIXES = (".txt", ".lab", ".csv", ".tsv", ".xlsx", ".jsonl", "manifest.json")
_NOT_TRANSCRIPTS = re.compile(
    r"readme|licen[cs]e|copying|notice|books|chapters|speakers|\.(original|book|trans)\.", re.I
)
_TIMED_READS = 9
_SLOW_READ_SECONDS = 0.001
_READERS = 32
_BATCH = 16


def speakers_of(audio: list[str]) -> list[str | None]:
    """The top folder of each file, looking through levels that hold only splits or the like."""
    while True:
        tops = [path[:slash] if (slash := path.find("/")) > 0 else None for path in audio]
        folders = {top for top in tops if top}
        if not folders or any(map(paths.may_be_speaker, folders)):
            return tops
        audio = [path[path.find("/") + 1 :] for path in audio]


def read_folders(scan: Scan, *, with_speakers: bool) -> list[Row]:
    speakers = speakers_of(scan.audio) if with_speakers else repeat(None)
    return add_transcripts(scan, list(map(Row, scan.audio, scan.audio, speakers)))


def add_transcripts(scan: Scan, rows: list[Row]) -> list[Row]:
    """Fill in the text from the files beside the clips, and drop rows whose text is unreadable."""
    texts = [path for path in scan.files if path.lower().endswith(_TEXT_SUFFIXES)]
    if not texts:
        return rows
    chapters = [path for path in texts if path.endswith(_CHAPTER)]
    _add_chapters(scan, chapters, rows)

    by_stem = {
        path[: -len(ending)]: path
        for ending in reversed(_BESIDE)
        for path in texts
        if path[-len(ending) :].lower() == ending
    }
    beside = [by_stem.get(paths.stem(row.path)) or by_stem.get(row.path) for row in rows]
    used = {path for path in beside if path}
    contents = _read_all(scan, list(used))
    readable = []
    for row, path in zip(rows, beside, strict=True):
        text = contents[path] if path else row.text
        if isinstance(text, UserError):
            scan.report("bad-transcript", paths.short_id(row.path), row.path, str(text))
        else:
            row.text = text
            readable.append(row)

    if unused := set(texts).difference(used, chapters):
        _report_unused(scan, sorted(unused))
    return readable


def _add_chapters(scan: Scan, chapters: list[str], rows: list[Row]) -> None:
    """LibriSpeech: one file of `id TEXT` lines in each chapter's folder."""
    by_path = {row.path: row for row in rows} if chapters else {}
    for chapter in chapters:
        for number, line in enumerate(scan.lines(chapter), 1):
            if not (words := line.split(None, 1)):
                continue
            origin = f"{chapter}:{number}"
            row = by_path.get(scan.locate(words[0], paths.folder_of(chapter), origin) or "")
            if row is not None and row.text is not None:
                message = f"already listed at {row.origin}"
                scan.report("duplicate-id", paths.short_id(row.path), origin, message)
            elif row is not None:
                row.text, row.origin = "".join(words[1:]), origin


def _read_all(scan: Scan, files: list[str]) -> dict[str, str | UserError]:
    """Threads hide a network drive's delay, but make a local disk several times slower."""
    contents: dict[str, str | UserError] = {}

    def read(batch: list[str]) -> float:
        started = time.monotonic()
        for path in batch:
            try:
                contents[path] = scan.read(path)
            except UserError as error:
                contents[path] = error
        return time.monotonic() - started

    delays = [read([path]) for path in files[:_TIMED_READS]]
    rest = files[_TIMED_READS:]
    if rest and sorted(delays)[_TIMED_READS // 2] > _SLOW_READ_SECONDS:
        with ThreadPoolExecutor(_READERS) as pool:
            list(pool.map(read, (rest[at : at + _BATCH] for at in range(0, len(rest), _BATCH))))
    else:
        read(rest)
    return contents


def _report_unused(scan: Scan, unused: list[str]) -> None:
    stems = set(map(paths.stem, scan.audio))
    for path in unused:
        name = paths.name_of(path)
        if path.rpartition(".")[0] in stems or name == "pairs.txt" or _NOT_TRANSCRIPTS.search(name):
            continue
        message = "not read, as no audio file beside it has its name"
        if "/" not in path:
            message += ". If it lists the clips, give this file in place of the folder"
        scan.report("unused-transcript", None, path, message)
