"""Speaker folders and plain folders: every audio file is a clip, with its text close by."""

import re

import msgspec

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import columns, samples
from voxrecipe.ops.corpus.layouts.timed_text import without_times
from voxrecipe.ops.corpus.records import Microphone
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UserError, count, map_threads

BESIDE = (".normalized.txt", ".txt", ".lab")
"""In order of preference. The first is LibriTTS's."""
_CHAPTER = ".trans.txt"
_TEXT_FOLDER = re.compile(r"(?<![^/])(?:txt|texts?|transcript(?:ion)?s?|labs?|labels)/", re.I)
_MICROPHONE = re.compile(r"_(mic[12])(?=\.\w+$|$)")


def one_microphone(scan: Scan, audio: list[str], wanted: Microphone) -> list[str]:
    """VCTK has each utterance twice. One that a single microphone recorded is always kept."""
    takes = [path for path in audio if "_mic" in path and _MICROPHONE.search(path)]
    present = set(takes)
    spare = {
        path
        for path in takes
        if (twin := _MICROPHONE.sub(f"_{wanted}", path)) != path and twin in present
    }
    if not spare:
        return audio
    note = f'{count(len(spare), "file")} left out for their twins from {wanted}. See "microphone"'
    scan.note("notes", note)
    return [path for path in audio if path not in spare]


def add_transcripts(scan: Scan, rows: list[Row], texts: list[str]) -> list[Row]:
    """Fill in the text from those of `texts` that belong to a clip.

    Rows whose text is unreadable are dropped.
    """
    if not texts:
        return rows
    _add_chapters(scan, [path for path in texts if _is_chapter(scan, path)], rows)
    files = _text_files(scan, texts, rows)
    beside = {path for path in texts if path.endswith(".json")}
    objects = [
        p if beside and (p := f"{paths.stem(r.path)}.json") in beside else None for r in rows
    ]
    fields = samples.fields_of(rows, sorted(set(texts).difference(files, objects, scan.used)))
    names: list[str | None] = [None] * len(rows)
    for at, row in enumerate(rows):
        if found := fields.get(row.path):
            names[at], objects[at] = found.get("speaker"), objects[at] or found.get("json")
            if not files[at] and (file := found.get("normalised_text") or found.get("text")):
                files[at] = file
                scan.note("text", f"the .{paths.name_of(file).partition('.')[2]} file of each clip")
    _add_json(scan, [(row, path) for row, path in zip(rows, objects, strict=True) if path])
    contents = _read_all(scan, sorted({path for path in (*files, *names) if path}))
    readable = []
    for row, path, name in zip(rows, files, names, strict=True):
        try:
            if name:
                row.speaker = _words(scan, name, contents[name])
                scan.note("speakers", f"the .{paths.name_of(name).partition('.')[2]} files")
            if path:
                row.text = _words(scan, path, contents[path])
            readable.append(row)
        except UserError as error:
            scan.report("bad-transcript", paths.short_id(row.path), row.path, str(error))
    return readable


def _text_files(scan: Scan, texts: list[str], rows: list[Row]) -> list[str | None]:
    """For each row, the text file beside it, or else at its place in a twin tree such as `txt/`."""
    by_stem = {
        path[: -len(ending)]: path
        for ending in reversed(BESIDE)
        for path in texts
        if path[-len(ending) :].lower() == ending
    }
    trees = {
        (stem[: match.start()], match[0])
        for stem in by_stem
        if (match := _TEXT_FOLDER.search(stem))
    }

    def find(audio: str) -> str | None:
        stem = paths.stem(audio)
        plain = _MICROPHONE.sub("", stem) if "_mic" in stem else stem
        if path := by_stem.get(stem) or by_stem.get(audio) or by_stem.get(plain):
            scan.note("text", f"the {paths.suffix(path)} file beside each clip")
            return path
        for parent, folder in trees:
            if plain.startswith(parent):
                place = plain[len(parent) :].split("/", 1)[-1]
                if path := by_stem.get(parent + folder + place):
                    scan.note("text", f"the {paths.suffix(path)} files under {folder}")
                    return path
        return None

    return [find(row.path) for row in rows]


def _words(scan: Scan, path: str, content: str | UserError) -> str:
    if isinstance(content, UserError):
        raise content
    if (words := without_times(path, content)) is None:
        return content
    scan.note("notes", f"the times in the {paths.suffix(path)} files are not read as words")
    return words


def _add_json(scan: Scan, owners: list[tuple[Row, str]]) -> None:
    """WebDataset keeps a clip's text and speaker in a JSON object beside it."""
    contents = _read_all(scan, [path for _, path in owners])
    for row, path in owners:
        try:
            if isinstance(content := contents[path], UserError):
                raise content
            fields = msgspec.json.decode(content, type=dict[str, object])
        except (UserError, msgspec.DecodeError, RecursionError) as error:
            scan.report("unused-transcript", None, path, f"not read ({error})")
            continue
        keys = [key for key, value in fields.items() if isinstance(value, str | int)]
        roles = columns.assign(keys, scan.columns, among=("text", "normalised_text", "speaker"))
        columns.note_roles(scan, "the .json files", roles, list(fields), keys)
        values = {role: str(fields[keys[at]]) for role, at in roles.items()}
        row.text = values.get("normalised_text") or values.get("text") or row.text
        row.speaker = values.get("speaker") or row.speaker


def _is_chapter(scan: Scan, path: str) -> bool:
    """Kaldi's `text` has the same form, and is often found beside the audio with no `wav.scp`."""
    if paths.name_of(path) == "text":
        words = scan.first_line(path).split()
        return bool(words and scan.find(words[0], paths.folder_of(path)))
    return path.endswith(_CHAPTER)


def _add_chapters(scan: Scan, chapters: list[str], rows: list[Row]) -> None:
    """LibriSpeech: one file of `id TEXT` lines in each chapter's folder."""
    by_path = {row.path: row for row in rows} if chapters else {}
    for chapter in chapters:
        scan.note("text", f"*{_CHAPTER}" if chapter.endswith(_CHAPTER) else chapter)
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
    def read(path: str) -> str | UserError:
        try:
            return scan.read(path)
        except UserError as error:
            return error

    return dict(zip(files, map_threads(read, files), strict=True))
