"""A Kaldi data folder: `wav.scp`, and perhaps `segments`, `text` and `utt2spk`."""

import re

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import times
from voxrecipe.ops.corpus.parts import FilePart
from voxrecipe.ops.corpus.scan import Row, Scan

_Table = dict[str, tuple[str, str]]
"""From the first field of each line to its origin and the rest of the line."""

_DERIVED = re.compile(r"(spk|utt|reco)2\w+|\w+\.scp|frame_shift|stm|glm|.*\.(ark|conf)")
_IN_ARCHIVE = re.compile(r":\d+$")


def is_index(scan: Scan, path: str) -> bool:
    return paths.name_of(path) == "wav.scp"


def choose(scan: Scan, indexes: list[str]) -> list[str]:
    """Kaldi puts copies for its parallel jobs inside the folder, as in `split4/1/`."""
    folders = set(map(paths.folder_of, indexes))
    outer = tuple(f for f in folders if not any(f != g and f.startswith(g) for g in folders))
    chosen = [index for index in indexes if paths.folder_of(index) in outer]
    inner = tuple(folders.difference(outer))
    spare = [
        path
        for path in scan.others
        if path.startswith(inner) or (path.startswith(outer) and _is_derived(path))
    ]
    if spare:
        scan.used.update(spare)
        names = sorted({path if path.startswith(inner) else paths.name_of(path) for path in spare})
        scan.note("notes", f"Kaldi's other files are not read: {', '.join(names[:12])}")
    return chosen


def _is_derived(path: str) -> bool:
    name = paths.name_of(path)
    return name not in ("wav.scp", "utt2spk") and bool(_DERIVED.fullmatch(name))


def read(scan: Scan, index: str) -> list[Row]:
    base = paths.folder_of(index)
    recordings = _table(scan, index)
    files = {key: _file(scan, base, key, *entry) for key, entry in recordings.items()}
    texts, speakers = (_table(scan, base + name) for name in ("text", "utt2spk"))
    if texts:
        scan.note("text", "the file text")
    if speakers:
        scan.note("speakers", "utt2spk")

    has_segments = scan.exists(base + "segments")
    utterances = _table(scan, base + "segments") if has_segments else recordings
    rows = []
    for key, (origin, rest) in utterances.items():
        try:
            recording, part = _segment(rest, files) if has_segments else (key, None)
        except ValueError as error:
            scan.report("bad-segment", base + key, origin, str(error))
            continue
        if path := files[recording]:
            speaker, text = (each[key][1] if key in each else None for each in (speakers, texts))
            rows.append(Row(path, origin, speaker, text, id=base + key, part=part))
            if speakers and not speaker:
                scan.report("no-speaker", base + key, origin, "utt2spk does not list it")
    listing = "segments" if has_segments else "wav.scp"
    for key, (origin, _) in texts.items():
        if key not in utterances:
            scan.report("unused-transcript", base + key, origin, f"{listing} does not list it")
    return rows


def _table(scan: Scan, path: str) -> _Table:
    table: _Table = {}
    for number, line in enumerate(scan.lines(path) if scan.exists(path) else (), 1):
        if not (fields := line.split(None, 1)):
            continue
        key, origin = fields[0], f"{path}:{number}"
        if key in table:
            scan.report("duplicate-id", key, origin, f"already listed at {table[key][0]}")
        else:
            table[key] = origin, "".join(fields[1:]).strip()
    return table


def _file(scan: Scan, base: str, key: str, origin: str, source: str) -> str | None:
    if source.endswith("|") or source.startswith("|"):
        fault = "a piped command, which voxrecipe never runs. Give the audio file's path instead"
    elif not source or _IN_ARCHIVE.search(source):
        fault = "names no audio file of its own. Write the audio out with wav-copy"
    else:
        return scan.locate_above(source, base, origin)
    scan.report("bad-row", base + key, origin, fault)
    return None


def _segment(line: str, recordings: dict[str, str | None]) -> tuple[str, FilePart]:
    fields = line.split()
    if len(fields) not in (3, 4) or not all(map(str.isdecimal, fields[3:])):
        raise ValueError("expected an utterance, a recording, a start and an end")
    if fields[0] not in recordings:
        raise ValueError(f"its recording, {fields[0]}, is not in wav.scp")
    start, end = times.number(fields[1], "start"), times.number(fields[2], "end")
    channel = int(fields[3]) if len(fields) == 4 else None
    return fields[0], times.between(start or 0, end, channel=channel)
