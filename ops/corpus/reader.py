"""From a path to clips, findings, and an account of how they were read."""

import os
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from voxrecipe.ops.corpus import leftovers, paths, speakers
from voxrecipe.ops.corpus.dataset import MANIFEST, read_header
from voxrecipe.ops.corpus.indexes import FORMATS, find_indexes, format_of, is_pairs, read_index
from voxrecipe.ops.corpus.layouts.columns import require_roles
from voxrecipe.ops.corpus.layouts.folders import BESIDE, add_transcripts, one_microphone
from voxrecipe.ops.corpus.layouts.pairs import named_as_turns, read_pairs, read_turns
from voxrecipe.ops.corpus.records import Clip, Corpus, Layout, Microphone, Reading
from voxrecipe.ops.corpus.scan import ColumnMap, Row, Scan
from voxrecipe.ops.corpus.text import has_words
from voxrecipe.runner.api import (
    Obstacle,
    UsageError,
    UserError,
    count,
    first_few,
    is_url,
    printable,
    require_paths,
    walk_folder,
)

_UNREAD = {
    **dict.fromkeys(leftovers.PACKED, 'Unpack it with the op "fetch"'),
    **dict.fromkeys((".7z", ".rar"), "Unpack it"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "Save it as CSV in UTF-8"),
    ".arrow": 'Save it as parquet, and unpack that with the op "fetch"',
}
_PACKED_INDEXES = (".jsonl.gz", ".json.gz", "metadata.parquet")
_SAMPLE_CHARACTERS = 80


class _Opened(NamedTuple):
    scan: Scan
    indexes: list[str]
    layout: Layout | None
    """None until the rows are read, unless it was given or the indexes settle it."""
    obstacles: Mapping[str, Obstacle] = {}


def read_corpus(
    path: str | Path,
    *,
    layout: Layout | None = None,
    encoding: str = "utf-8",
    pairs_file: str | None = None,
    speaker_pattern: str | None = None,
    columns: ColumnMap | None = None,
    microphone: Microphone = "mic1",
) -> Corpus:
    """Read a folder, or the file that lists its clips. No audio is opened.

    A fault of one clip is a finding. A corpus that cannot be understood raises `UserError`.
    """
    if is_url(str(path)):
        require_paths([path])
    require_roles(columns or {})
    path = os.path.abspath(path)
    root = Path(path if os.path.isdir(path) else os.path.dirname(path))
    header = read_header(root)
    scan, indexes, found, obstacles = _open(path, layout, encoding, pairs_file, columns)
    found, rows = _read_rows(scan, indexes, found, microphone)
    if not rows and not layout and found in FORMATS and scan.audio and "/" in indexes[0]:
        # A toolkit's lists from another machine, left in a folder of clips.
        fault = "names no audio that is here, so the folders are read without it"
        scan = Scan(path, scan.files, encoding, columns)
        scan.report("unused-transcript", None, indexes[0], fault)
        scan.used.update(indexes)
        indexes = []
        found, rows = _read_rows(scan, indexes, None, microphone)
    if speaker_pattern:
        speakers.by_pattern(scan, rows, speaker_pattern)
    else:
        scan.findings += scan.speaker_doubts
    if not header:
        if indexes and not pairs_file:
            leftovers.report_unlisted(scan, rows, indexes[0], is_subset=found == "commonvoice")
        leftovers.report_obstacles(scan, obstacles, has_index=bool(indexes))
        leftovers.report_unread(scan, has_index=bool(indexes))

    clips = _clips(scan, rows)
    if not clips and not any(finding.severity == "error" for finding in scan.findings):
        fault = (
            f"{scan.absolute(indexes[0])}: lists no clips."
            if indexes
            else f"{path}: holds no audio files ({', '.join(sorted(paths.AUDIO_SUFFIXES))})."
        )
        raise UsageError("\n  ".join([fault, *first_few(scan.findings, 5)]))
    reading = _reading(scan, found, indexes, clips)
    return Corpus(root, found, clips, scan.findings, header.text_rules if header else None, reading)


def named_files(
    path: str | Path,
    *,
    layout: Layout | None = None,
    encoding: str = "utf-8",
    pairs_file: str | None = None,
    columns: ColumnMap | None = None,
) -> list[str]:
    """For `Op.reads`: the files that a corpus names, but that `path` does not contain."""
    path = os.path.abspath(path)
    try:
        if os.path.isdir(path) and _is_self_contained(Path(path)):
            return []
        scan, indexes, layout, _ = _open(path, layout, encoding, pairs_file, columns)
        if not indexes:
            return [] if os.path.isdir(path) else list(map(scan.absolute, scan.files))
        _, rows = _read_rows(scan, indexes, layout, "both")
    except UserError:
        return []  # The step reports it.
    audio = [row.path for row in rows if not row.part]
    audio += dict.fromkeys(row.path for row in rows if row.part)
    contained = set(scan.files)
    named = [*audio, *sorted(scan.used.difference(indexes))]
    return [scan.absolute(file) for file in named if file not in contained]


def _is_self_contained(folder: Path) -> bool:
    """A dataset of ours, unless somebody has pointed its manifest at audio elsewhere."""
    if read_header(folder) is None or not (folder / MANIFEST).is_file():
        return False
    manifest = (folder / MANIFEST).read_bytes()
    return manifest.count(b'"audio":"audio/') == manifest.count(b"{")


def _open(
    path: str,
    layout: Layout | None,
    encoding: str,
    pairs_file: str | None,
    columns: ColumnMap | None,
) -> _Opened:
    root, name = os.path.split(path)
    if os.path.isfile(path):
        if not name.endswith(_PACKED_INDEXES) and (advice := _UNREAD.get(paths.suffix(name))):
            raise UsageError(
                f"{path}: not a folder of clips or a text file that lists them. {advice}."
            )
        if not paths.is_audio(name):
            scan = Scan(root, [], encoding, columns)
            return _Opened(scan, [name], layout or format_of(scan, name))
        beside = (paths.stem(name) + ending for ending in BESIDE[1:])
        files = [name, *(file for file in beside if os.path.isfile(os.path.join(root, file)))]
        return _Opened(Scan(root, files, encoding), [], "plain")
    try:
        files, obstacles = walk_folder(path)
    except OSError as error:
        raise UsageError(f"{error.filename.rstrip('/')}: {error.strerror}.") from error
    if read_header(Path(path)):
        return _Opened(Scan(path, files, "utf-8"), [MANIFEST], "manifest")
    scan = Scan(path, files, encoding, columns)
    if pairs_file:
        index = os.path.join(path, pairs_file).removeprefix(scan.prefix)
        return _Opened(scan, [index], "instructs2s", obstacles)
    return _Opened(scan, *find_indexes(scan, layout), obstacles)


def _read_rows(
    scan: Scan, indexes: list[str], layout: Layout | None, microphone: Microphone
) -> tuple[Layout, list[Row]]:
    if not indexes:
        if layout == "instructs2s" or (layout is None and named_as_turns(scan.audio)):
            return "instructs2s", add_transcripts(scan, read_turns(scan), scan.others)
        rows = [Row(path, path) for path in one_microphone(scan, scan.audio, microphone)]
        if layout != "plain":
            speakers.by_folder(scan, rows)
        rows = add_transcripts(scan, rows, scan.others)
        return layout or ("speakers" if any(row.speaker for row in rows) else "plain"), rows
    if layout == "instructs2s" or (layout is None and is_pairs(indexes[0])):
        return "instructs2s", add_transcripts(scan, read_pairs(scan, indexes[0]), scan.others)

    listed = {}
    for index in indexes:
        found, listed[index] = read_index(scan, index, layout)
    rows = [row for part in listed.values() for row in part]
    if layout in FORMATS or "/" not in indexes[0]:
        return found, rows
    loose = _read_beside_indexes(scan, indexes, rows)
    for index, part in listed.items():
        nameless = speakers.by_convention(scan, [row for row in part if not row.speaker])
        folder = index.partition("/")[0]
        if nameless and (len(indexes) > 1 or loose) and paths.may_be_speaker(folder):
            scan.tell("speakers", 'the top folders, unless "speaker_pattern" says otherwise')
            for row in nameless:
                row.speaker = folder
    return found, rows + loose


def _read_beside_indexes(scan: Scan, indexes: list[str], rows: list[Row]) -> list[Row]:
    """Where only some speakers' folders have an index, the others are still speakers."""
    indexed, listed = tuple(map(paths.folder_of, indexes)), {row.path for row in rows}
    loose = [
        Row(path, path)
        for path in scan.audio
        if not path.startswith(indexed) and path not in listed
    ]
    if not loose:
        return []
    speakers.by_folder(scan, loose)
    return add_transcripts(scan, loose, [p for p in scan.others if not p.startswith(indexed)])


def _give_ids(rows: list[Row]) -> None:
    unnamed = [row for row in rows if row.id is None]
    for row, clip in zip(unnamed, paths.unique_ids([row.path for row in unnamed]), strict=True):
        row.id = f"{clip}_{row.part.span}" if row.part else clip


def _clips(scan: Scan, rows: list[Row]) -> list[Clip]:
    """Give each row its id and a tidy transcript, and leave out those with an error."""
    _give_ids(rows)
    transcribed = any(row.text is not None for row in rows)
    origins: dict[str, str] = {}
    clips = []
    for row in rows:
        clip, text, original = row.id or "", None, None
        if clip in origins:
            scan.report("duplicate-id", clip, row.origin, f"already listed at {origins[clip]}")
            continue
        origins[clip] = row.origin
        if row.text is None:
            if transcribed:
                scan.report("no-transcript", clip, row.origin, "has no transcript, unlike others")
        else:
            text = _tidy(row.text)
            original = _tidy(row.original_text) if row.original_text else None
            if not has_words(text):
                scan.report("empty-text", clip, row.origin, "the transcript has no words")
                continue
        audio, duration = scan.absolute(row.path), row.duration
        if row.part:
            audio, duration = row.part.of(audio), row.part.seconds or duration
        clips.append(
            Clip(
                *(clip, audio, speakers.tidy_name(row.speaker), text, original),
                *(duration, row.sample_rate, row.origin, row.reply_to),
            )
        )
    return clips


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _reading(scan: Scan, layout: Layout, indexes: list[str], clips: list[Clip]) -> Reading:
    def joined(statements: list[str], most: int = 3) -> str:
        return printable(", ".join(first_few(statements, most)))

    notes = list(scan.told["notes"])
    if cut := sum(clip.audio != clip.file for clip in clips if "#" in clip.audio):
        times = joined(list(scan.told["times"]))
        by = f', by {times}. See "columns"' if times else ""
        notes.append(f"{count(cut, 'clip')} cut from longer files{by}")
    if unread := list(scan.told["columns"]):
        notes.append(f"columns not read: {joined(unread, 20)}")
    lists = joined([paths.name_of(index) if index[0] == "/" else index for index in indexes])
    return Reading(
        layout=f"{layout} ({lists})" if lists else layout,
        text=joined(list(scan.told["text"])) or "nowhere",
        speakers=joined(list(scan.told["speakers"])) or "nowhere",
        sample=printable(_sample(scan, clips[0])) if clips else "",
        notes=list(map(printable, first_few(notes, 20))),
    )


def _sample(scan: Scan, clip: Clip) -> str:
    inside = clip.audio.startswith(scan.prefix)
    text = clip.text and clip.text[:_SAMPLE_CHARACTERS] + "..." * (
        len(clip.text) > _SAMPLE_CHARACTERS
    )
    fields = (
        clip.audio.removeprefix(scan.prefix) if inside else f".../{paths.name_of(clip.audio)}",
        f"speaker {clip.speaker}" if clip.speaker else "no speaker",
        f'"{text}"' if text else "no text",
    )
    return f"{clip.id}: {', '.join(fields)}"
