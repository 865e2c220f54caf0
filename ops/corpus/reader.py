"""From a path to clips and findings. An index is a file that lists clips."""

import os
import unicodedata
from pathlib import Path

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.dataset import MANIFEST, read_header
from voxrecipe.ops.corpus.layouts.folders import add_transcripts, read_folders, speakers_of
from voxrecipe.ops.corpus.layouts.json_lines import read_json_lines
from voxrecipe.ops.corpus.layouts.pairs import named_as_turns, read_pairs, read_turns
from voxrecipe.ops.corpus.layouts.tables import read_table
from voxrecipe.ops.corpus.records import Clip, Corpus, Layout
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.ops.corpus.text import has_words
from voxrecipe.ops.kinds import AUDIO_SUFFIXES
from voxrecipe.runner.api import UsageError, UserError, list_files

_UNREAD = {
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar"), "Unpack it"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "Save it as CSV in UTF-8"),
    **dict.fromkeys((".parquet", ".arrow"), "Write its clips out as audio files"),
}
_INDEX_NAMES: dict[Layout, tuple[str, ...]] = {
    "ljspeech": ("metadata.csv", "metadata.tsv", "metadata.txt"),
    "audiofolder": ("metadata.csv", "metadata.tsv", "metadata.jsonl"),
    "manifest": ("manifest.jsonl", "manifest.json"),
    "instructs2s": ("pairs.txt",),
}
_ANY_INDEX = tuple(dict.fromkeys(name for names in _INDEX_NAMES.values() for name in names))


def read_corpus(
    path: str | Path,
    *,
    layout: Layout | None = None,
    encoding: str = "utf-8",
    pairs_file: str | None = None,
) -> Corpus:
    """Read a folder, or the file that lists its clips. No audio is opened.

    A fault of one clip is a finding. A corpus that cannot be understood raises `UserError`.
    """
    path = os.path.abspath(path)
    root = Path(path if os.path.isdir(path) else os.path.dirname(path))
    header = read_header(root)
    scan, indexes, layout = _open(path, layout, encoding, pairs_file)
    layout, rows = _read_rows(scan, indexes, layout)
    if indexes and not header and not pairs_file:
        _report_unlisted(scan, rows, indexes)
    clips = _clips(scan, rows)
    if not clips and not any(finding.severity == "error" for finding in scan.findings):
        raise UsageError(
            f"{scan.absolute(indexes[0])}: lists no clips."
            if indexes
            else f"{path}: holds no audio files ({', '.join(sorted(AUDIO_SUFFIXES))})."
        )
    return Corpus(root, layout, clips, scan.findings, header.text_rules if header else None)


def named_files(
    path: str | Path,
    *,
    layout: Layout | None = None,
    encoding: str = "utf-8",
    pairs_file: str | None = None,
) -> list[str]:
    """For `Op.reads`: the files that a corpus names, but that `path` does not contain."""
    path = os.path.abspath(path)
    try:
        if os.path.isdir(path) and _is_self_contained(Path(path)):
            return []
        scan, indexes, layout = _open(path, layout, encoding, pairs_file)
        if not indexes:
            return [] if os.path.isdir(path) else list(map(scan.absolute, scan.files))
        _, rows = _read_rows(scan, indexes, layout)
    except UserError:
        return []  # The step reports it.
    contained = set(scan.files)
    return [scan.absolute(row.path) for row in rows if row.path not in contained]


def _is_self_contained(folder: Path) -> bool:
    """A dataset of ours, unless somebody has pointed its manifest at audio elsewhere."""
    if read_header(folder) is None or not (folder / MANIFEST).is_file():
        return False
    manifest = (folder / MANIFEST).read_bytes()
    return manifest.count(b'"audio":"audio/') == manifest.count(b"{")


def _open(
    path: str, layout: Layout | None, encoding: str, pairs_file: str | None
) -> tuple[Scan, list[str], Layout | None]:
    """The corpus's files, those that list its clips, and its layout if that is known yet."""
    root, name = os.path.split(path)
    if os.path.isfile(path):
        if advice := _UNREAD.get(paths.suffix(name)):
            raise UsageError(
                f"{path}: not a folder of clips or a text file that lists them. {advice}."
            )
        if not paths.is_audio(name):
            return Scan(root, [], encoding), [name], layout
        beside = (paths.stem(name) + ending for ending in (".txt", ".lab"))
        files = [name, *(file for file in beside if os.path.isfile(os.path.join(root, file)))]
        return Scan(root, files, encoding), [], "plain"
    try:
        files = list_files(path)
    except OSError as error:
        raise UsageError(f"{error.filename.rstrip('/')}: {error.strerror}.") from error
    if read_header(Path(path)):
        return Scan(path, files, "utf-8"), [MANIFEST], "manifest"
    scan = Scan(path, files, encoding)
    if pairs_file:
        return scan, [os.path.join(path, pairs_file)], "instructs2s"
    return scan, _find_indexes(path, scan.files, layout), layout


def _read_rows(scan: Scan, indexes: list[str], layout: Layout | None) -> tuple[Layout, list[Row]]:
    if not indexes:
        if layout == "instructs2s" or (layout is None and named_as_turns(scan.audio)):
            return "instructs2s", add_transcripts(scan, read_turns(scan))
        layout = layout or ("speakers" if any(speakers_of(scan.audio)) else "plain")
        return layout, read_folders(scan, with_speakers=layout == "speakers")
    if layout == "instructs2s" or (layout is None and _is_pairs(indexes[0])):
        return "instructs2s", add_transcripts(scan, read_pairs(scan, indexes[0]))

    listed = {}
    for index in indexes:
        found, listed[index] = _read_index(scan, index, layout)
    rows = [row for part in listed.values() for row in part]
    loose = _read_beside_indexes(scan, indexes, rows) if "/" in indexes[0] else []
    if len(indexes) > 1 or loose:
        for index, part in listed.items():
            if paths.may_be_speaker(folder := index.partition("/")[0]):
                for row in part:
                    row.speaker = row.speaker or folder
    return found, rows + loose


def _read_index(scan: Scan, index: str, layout: Layout | None) -> tuple[Layout, list[Row]]:
    if layout == "manifest" or paths.suffix(index) in (".json", ".jsonl"):
        is_audiofolder = paths.name_of(index).lower() == "metadata.jsonl"
        return "audiofolder" if is_audiofolder else "manifest", read_json_lines(scan, index)
    rows, is_audiofolder = read_table(scan, index)
    return "audiofolder" if is_audiofolder else "ljspeech", rows


def _read_beside_indexes(scan: Scan, indexes: list[str], rows: list[Row]) -> list[Row]:
    """Where only some speakers' folders have an index, the others are still speakers."""
    indexed, listed = tuple(map(paths.folder_of, indexes)), {row.path for row in rows}
    files = [path for path in scan.files if not path.startswith(indexed) and path not in listed]
    rest = Scan(scan.prefix, files, scan.encoding)
    loose = read_folders(rest, with_speakers=True) if rest.audio else []
    scan.findings += rest.findings
    return loose


def _report_unlisted(scan: Scan, rows: list[Row], indexes: list[str]) -> None:
    unlisted = set(scan.audio).difference(row.path for row in rows)
    reported = {finding.clip for finding in scan.findings}
    for path in sorted(unlisted):
        if (clip := paths.short_id(path)) not in reported:
            message = f"left out, as {paths.name_of(indexes[0])} does not list it"
            scan.report("no-transcript", clip, path, message)


def _clips(scan: Scan, rows: list[Row]) -> list[Clip]:
    """Give each row its id and a tidy transcript, and leave out those with an error."""
    unnamed = [row for row in rows if row.id is None]
    for row, clip in zip(unnamed, paths.unique_ids([row.path for row in unnamed]), strict=True):
        row.id = clip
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
        clips.append(
            Clip(
                *(clip, scan.absolute(row.path), row.speaker or None, text, original),
                *(row.duration, row.sample_rate, row.origin, row.reply_to),
            )
        )
    return clips


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _find_indexes(root: str, files: list[str], layout: Layout | None) -> list[str]:
    """The one index at the root, or else one in each subfolder, as with splits or several voices.

    Empty where the folders themselves are the layout.
    """
    names = _ANY_INDEX if layout is None else _INDEX_NAMES.get(layout, ())
    by_folder: dict[str, list[str]] = {}
    for path in files:
        if path.lower().endswith(names) and paths.name_of(path).lower() in names:
            by_folder.setdefault(paths.folder_of(path), []).append(path)
    if "" in by_folder:
        groups = [by_folder[""]]
    else:
        groups = [group for group in by_folder.values() if not _is_pairs(group[0])]
    for group in groups:
        if len(group) > 1:
            advice = "Give the one to read in place of the folder"
            raise UsageError(
                f"{root}: both {group[0]} and {group[1]} could list the clips. "
                + (f"{advice}." if layout else f'{advice}, or set "layout".')
            )
    if not groups and names and layout not in (None, "instructs2s"):
        needed = " or ".join(names)
        raise UsageError(f'{root}: the layout "{layout}" needs {needed}, and there is none.')
    return [index for [index] in groups]


def _is_pairs(index: str) -> bool:
    return index.lower().endswith("pairs.txt")
