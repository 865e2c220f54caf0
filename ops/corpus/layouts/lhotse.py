"""Lhotse's manifests: cuts, or supervisions with their recordings. Each supervision is a clip."""

import os
import re
from collections.abc import Iterator
from typing import Any, Literal, TypeVar

import msgspec

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import times
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UserError

T = TypeVar("T")
_Kind = Literal["cuts", "supervisions", "recordings"]

SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")

_NAME = re.compile("cuts|supervision|recording", re.IGNORECASE)
_SIGNS: dict[_Kind, re.Pattern[str]] = {
    "cuts": re.compile(r'"(?:supervisions|tracks)"\s*:\s*\[|"type"\s*:\s*"\w*Cut"'),
    "recordings": re.compile(r'"sources"\s*:\s*\[\s*\{[^{}]*"channels"'),
    "supervisions": re.compile(r'"recording_id"\s*:'),
}
_NAMES_AUDIO = re.compile(r'"(?:audio\w*|file_?name|(?:file_?)?path|wav\w*|file)"\s*:')
_UNREAD = ("language", "gender", "alignment", "custom")


class _Source(msgspec.Struct):
    type: str
    channels: list[int]
    source: Any = None


class _Recording(msgspec.Struct):
    id: str
    sources: list[_Source]
    sampling_rate: int
    duration: float
    transforms: list[dict[str, Any]] | None = None


class _Supervision(msgspec.Struct):
    id: str
    start: float
    duration: float
    recording_id: str = ""
    channel: int | list[int] = 0
    text: str | None = None
    speaker: str | int | None = None
    language: Any = None
    gender: Any = None
    alignment: Any = None
    custom: Any = None


class _Cut(msgspec.Struct):
    id: str
    type: str = "MonoCut"
    start: float = 0.0
    duration: float = 0.0
    channel: int | list[int] = 0
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None


_Entry = tuple[str, _Supervision, _Recording | None]
"""The origin, and a supervision whose start counts from the start of its recording."""


def kind_of(scan: Scan, path: str) -> _Kind | None:
    head = scan.head(path) if path.endswith(SUFFIXES) else ""
    kind = next((kind for kind, sign in _SIGNS.items() if sign.search(head)), None)
    # Other manifests have a `recording_id` too, but they name their audio themselves.
    is_other = kind == "supervisions" and _NAMES_AUDIO.search(head.partition('"custom"')[0])
    return None if is_other else kind


def is_index(scan: Scan, path: str) -> bool:
    return bool(_NAME.search(paths.name_of(path)) and kind_of(scan, path))


def choose(scan: Scan, indexes: list[str]) -> list[str]:
    """Cuts are made from the supervisions, and often several times over."""
    kinds = {index: kind_of(scan, index) for index in indexes}
    has_pairs = {"supervisions", "recordings"} <= set(kinds.values())
    order = ["supervisions"] if has_pairs else ["cuts", "supervisions", "recordings"]
    wanted = next(kind for kind in order if kind in kinds.values())
    if spare := [index for index in indexes if kinds[index] not in (wanted, "recordings")]:
        scan.used.update(spare)
        note = f"the {wanted} are read, not {', '.join(spare[:5])}. To read a file, give its path"
        scan.note("notes", note)
    return [index for index in indexes if kinds[index] == wanted]


def read(scan: Scan, index: str) -> list[Row]:
    kind = kind_of(scan, index)
    if kind == "cuts":
        entries = _from_cuts(scan, index)
    elif kind == "recordings":
        partner = _partner(index, "recording", "supervision")
        has_partner = partner != index and scan.exists(partner)
        entries = _from_supervisions(scan, partner) if has_partner else _unsupervised(scan, index)
    else:
        entries = _from_supervisions(scan, index)

    base, rows = paths.folder_of(index), []
    for origin, supervision, recording in entries:
        try:
            if row := _row(scan, base, origin, supervision, recording):
                rows.append(row)
        except ValueError as error:
            scan.report("bad-row", base + supervision.id, origin, str(error))
        for name in _UNREAD:
            if getattr(supervision, name):
                scan.note("columns", name)
    if any(row.text for row in rows):
        scan.note("text", "the supervisions")
    if any(row.speaker for row in rows):
        scan.note("speakers", "the supervisions")
    return rows


def _from_cuts(scan: Scan, index: str) -> Iterator[_Entry]:
    seen = set()
    for origin, cut in _records(scan, index, _Cut):
        if cut.type not in ("Cut", "MonoCut", "MultiCut"):
            fault = f"a {cut.type}, which is no part of one file. Write it out with save_audios"
            scan.report("bad-row", cut.id, origin, fault)
            continue
        whole = _Supervision(cut.id, 0, cut.duration, channel=cut.channel)
        for supervision in cut.supervisions or [whole]:
            supervision.start = round(supervision.start + cut.start, 8)
            # A supervision that spans two windows is listed in both.
            if (key := (supervision.id, supervision.start, supervision.duration)) not in seen:
                seen.add(key)
                yield origin, supervision, cut.recording


def _from_supervisions(scan: Scan, index: str) -> Iterator[_Entry]:
    base = paths.folder_of(index)
    files = [_partner(index, "supervision", "recording")]
    if kind_of(scan, files[0]) != "recordings":
        beside = (base + name for name in sorted(os.listdir(scan.absolute(base))))
        files = [path for path in beside if kind_of(scan, path) == "recordings"]
    if not files:
        raise UserError(f"{index}: Lhotse's supervisions need their recordings in the same folder.")
    recordings = {each.id: each for file in files for _, each in _records(scan, file, _Recording)}
    for origin, supervision in _records(scan, index, _Supervision):
        yield origin, supervision, recordings.get(supervision.recording_id)


def _unsupervised(scan: Scan, index: str) -> Iterator[_Entry]:
    for origin, recording in _records(scan, index, _Recording):
        channels = [channel for source in recording.sources for channel in source.channels]
        yield origin, _Supervision(recording.id, 0, recording.duration, channel=channels), recording


def _partner(index: str, old: str, new: str) -> str:
    return paths.folder_of(index) + paths.name_of(index).replace(old, new)


def _records(scan: Scan, path: str, shape: type[T]) -> Iterator[tuple[str, T]]:
    """Each with its line, or its place in a JSON array."""
    content = scan.read_bytes(path).removeprefix(b"\xef\xbb\xbf")
    try:
        is_array = content.lstrip()[:1] == b"["
        items = msgspec.json.decode(content, type=list[msgspec.Raw]) if is_array else None
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: not one of Lhotse's manifests ({error}).") from error
    decode = msgspec.json.Decoder(shape, strict=False).decode
    for number, item in enumerate(content.split(b"\n") if items is None else map(bytes, items), 1):
        try:
            if item.strip():
                yield f"{path}:{number}", decode(item)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            scan.report("bad-row", None, f"{path}:{number}", str(error))


def _row(
    scan: Scan, base: str, origin: str, supervision: _Supervision, recording: _Recording | None
) -> Row | None:
    if recording is None:
        raise ValueError("its recording is not in the manifests")
    if recording.transforms:
        names = ", ".join(str(transform.get("name")) for transform in recording.transforms)
        raise ValueError(f"its audio needs Lhotse's {names}. Give the manifests from before that")
    file, channel = _source(recording, supervision.channel)
    if (path := scan.locate_above(file, base, origin)) is None:
        return None
    start, duration = supervision.start, supervision.duration
    covers_all = not start and abs(duration - recording.duration) * recording.sampling_rate < 1
    is_whole = covers_all and channel is None
    return Row(
        path,
        origin,
        speaker=None if supervision.speaker is None else str(supervision.speaker),
        text=supervision.text,
        id=base + supervision.id,
        duration=duration,
        part=None if is_whole else times.between(start, start + duration, channel=channel),
    )


def _source(recording: _Recording, channels: int | list[int]) -> tuple[str, int | None]:
    """The file that holds the channels, and the one to take from it, or None for all."""
    wanted = {channels} if isinstance(channels, int) else set(channels)
    source = next((each for each in recording.sources if wanted <= set(each.channels)), None)
    if source is None or (len(wanted) != 1 and wanted != set(source.channels)):
        raise ValueError(f"its channels {sorted(wanted)} are neither one channel nor one file")
    if source.type == "command":
        raise ValueError("its audio is a command, which voxrecipe never runs")
    if source.type != "file":
        raise ValueError(f'its audio is of the type "{source.type}", and only files are read')
    channel = None if wanted == set(source.channels) else source.channels.index(min(wanted))
    return str(source.source), channel
