"""From a path to clips, findings, and an account of how they were read."""

import os
import unicodedata
from pathlib import Path

from voxrecipe.ops.corpus import leftovers, paths, speakers
from voxrecipe.ops.corpus.dataset import HEADER, MANIFEST, read_header
from voxrecipe.ops.corpus.layouts.columns import require_roles
from voxrecipe.ops.corpus.records import Clip, Corpus, Layout, Microphone, Reading
from voxrecipe.ops.corpus.scan import ColumnMap, Row, Scan
from voxrecipe.ops.corpus.text import has_words
from voxrecipe.ops.kinds import AUDIO_SUFFIXES
from voxrecipe.runner.api import (
    UsageError,
    UserError,
    count,
    first_few,
    is_url,
    printable,
    require_paths,
)

_SAMPLE_CHARACTERS = 80


def read_corpus(
    path: str | Path,
    *,
    layout: Layout | None = None,
    encoding: str = "utf-8",
    pairs_file: str | None = None,
    speaker_pattern: str | None = None,
    columns: ColumnMap | None = None,
    microphone: Microphone = "mic1",
    split: str | None = "all",
    held_out: bool = False,
    guess_speakers: bool = True,
) -> Corpus:
    """Read a folder, or the file that lists its clips. No audio is opened.

    A fault of one clip is a finding. A corpus that cannot be understood raises `UserError`.
    A `split` of None takes the clips that the corpus offers for training, or with `held_out` those
    that it keeps for testing. Where either of two folder levels may be the speakers, the top one
    is taken with a finding, or without `guess_speakers` the corpus is refused.
    """
    # Imported late, so that `validate` loads no layout.
    from voxrecipe.ops.corpus import splits
    from voxrecipe.ops.corpus.opening import is_stray, open_corpus, read_rows

    if is_url(str(path)):
        require_paths([path])
    require_roles(columns or {})
    path = os.path.abspath(path)
    root = Path(path if os.path.isdir(path) else os.path.dirname(path))
    header = read_header(root)
    scan, indexes, found, obstacles = open_corpus(path, layout, encoding, pairs_file, columns)
    found, rows = read_rows(scan, indexes, found, microphone)
    if not layout and is_stray(scan, indexes, found, rows):
        fault = "names no audio that is here, so the folders are read without it"
        scan = Scan(path, scan.files, encoding, columns)
        scan.report("unused-transcript", None, indexes[0], fault)
        scan.used.update(indexes)
        indexes = []
        found, rows = read_rows(scan, indexes, None, microphone)
    if speaker_pattern:
        speakers.by_pattern(scan, rows, speaker_pattern)
    else:
        scan.findings += scan.speaker_doubts[:1]  # One shows the doubt.
    if not header:
        if indexes and not pairs_file:
            leftovers.report_unlisted(scan, rows, indexes[0], is_subset=found == "commonvoice")
        leftovers.report_obstacles(scan, obstacles, has_index=bool(indexes))
        leftovers.report_unread(scan, has_index=bool(indexes))
    has_configs = found == "audiofolder" and len(indexes) == 1
    rows = splits.choose(scan, rows, indexes, split, held_out=held_out, has_configs=has_configs)
    if not (guess_speakers or speaker_pattern):
        speakers.refuse_doubts(scan, rows)

    scan.special.update(path for path, kind in obstacles.items() if kind == "special file")
    clips = _clips(scan, rows)
    if not clips and not any(finding.severity == "error" for finding in scan.findings):
        fault = (
            f"{scan.absolute(indexes[0])}: lists no clips."
            if indexes
            else f"{path}: holds no audio files ({', '.join(sorted(AUDIO_SUFFIXES))})."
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
    from voxrecipe.ops.corpus.layouts.json_lines import names_only_walked_files
    from voxrecipe.ops.corpus.opening import open_corpus, read_rows

    path = os.path.abspath(path)
    header = []
    try:
        if os.path.isdir(path) and _is_self_contained(Path(path)):
            return []
        if not os.path.isdir(path) and read_header(Path(path).parent):  # For its text rules.
            header = [str(Path(path).with_name(HEADER))]
        scan, indexes, layout, _ = open_corpus(path, layout, encoding, pairs_file, columns)
        if not indexes:
            return [] if os.path.isdir(path) else [*map(scan.absolute, scan.files), *header]
        is_walked_manifest = scan.files and indexes == [MANIFEST] and layout in (None, "manifest")
        if is_walked_manifest and names_only_walked_files(scan, MANIFEST):
            return []
        _, rows = read_rows(scan, indexes, layout, "both")
    except UserError:
        return []  # The step reports it.
    audio = [row.path for row in rows if not row.part]
    audio += dict.fromkeys(row.path for row in rows if row.part)
    contained = set(scan.files)
    named = [*audio, *sorted(scan.used.difference(indexes))]
    return [scan.absolute(file) for file in named if file not in contained] + header


def _is_self_contained(folder: Path) -> bool:
    """A dataset of ours, unless somebody has pointed its manifest at audio elsewhere."""
    if read_header(folder) is None or not (folder / MANIFEST).is_file():
        return False
    manifest = (folder / MANIFEST).read_bytes()
    return manifest.count(b'"audio":"audio/') == manifest.count(b"{")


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
        if row.path in scan.special:
            scan.report("undecodable", clip, row.origin, "not a regular file")
            continue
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
        speaker, rate = speakers.tidy_name(row.speaker), row.sample_rate
        links = row.reply_to, row.source, row.text_by, row.quality
        clips.append(Clip(clip, audio, speaker, text, original, duration, rate, row.origin, *links))
    return clips


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _reading(scan: Scan, layout: Layout, indexes: list[str], clips: list[Clip]) -> Reading:
    def joined(statements: list[str], most: int = 3) -> str:
        return printable(", ".join(first_few(statements, most)))

    notes = list(scan.notes["notes"])
    if cut := sum(clip.audio != clip.file for clip in clips if "#" in clip.audio):
        times = joined(list(scan.notes["times"]))
        by = f', by {times}. See "columns"' if times else ""
        notes.append(f"{count(cut, 'clip')} cut from longer files{by}")
    if unread := list(scan.notes["columns"]):
        notes.append(f"columns not read: {joined(unread, 20)}")
    lists = joined([paths.name_of(index) if index[0] == "/" else index for index in indexes])
    only = f", only {joined(list(splits))}" if (splits := scan.notes["splits"]) else ""
    return Reading(
        layout=(f"{layout} ({lists})" if lists else layout) + only,
        text=joined(list(scan.notes["text"])) or "nowhere",
        speakers=joined(list(scan.notes["speakers"])) or "nowhere",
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
