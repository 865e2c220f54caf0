"""What the columns of a table, or the keys of a JSON line, are called in the wild."""

from collections.abc import Collection, Mapping, Sequence

from voxrecipe.ops.corpus.scan import ColumnMap, Scan
from voxrecipe.runner.api import UsageError, did_you_mean

ROLES: dict[str, tuple[str, ...]] = {
    "audio": (
        *("audio_filepath", "file_name", "filename", "audio", "audio_file", "audio_path", "path"),
        *("file_path", "filepath", "wav_filename", "wav_path", "wav", "file"),
    ),
    "id": ("id", "audio_id", "file_id", "utt_id", "utterance_id", "clip_id", "clip", "name"),
    "text": (
        *("text", "transcription", "transcript", "sentence", "raw_text", "raw_transcription"),
        *("text_original", "original_text", "wrd", "words", "word", "txt"),
    ),
    "normalised_text": tuple(
        name
        for word in ("normalized", "normalised")
        for name in (f"{word}_text", f"text_{word}", f"{word}_transcription", word)
    ),
    "speaker": ("speaker", "speaker_id", "speaker_name", "client_id", "spk_id", "spk"),
    "split": ("split", "subset", "partition"),
    "start": ("offset", "start", "start_time", "begin", "begin_time"),
    "end": ("end", "end_time", "stop"),
    "duration": ("duration",),
    "start_ms": ("start_ms",),
    "end_ms": ("end_ms",),
    "start_sample": ("start_sample",),
    "end_sample": ("end_sample",),
}
"""The names for each role, in order of preference."""

NOT_TEXT = (
    *("accent", "accents", "age", "author", "book", "category", "class", "date", "dialect"),
    *("emotion", "gender", "label", "language", "lang", "license", "locale", "sex", "source"),
    *("split", "style", "title", "url"),
)
"""Columns that are no transcript, however much their cells look like one."""

ADVICE = "To choose one, set columns: {text: NAME}"


def canonical(name: str) -> str:
    """`File Name` and `file-name` are `file_name`."""
    return "_".join(name.lower().replace("-", " ").split())


def require_roles(chosen: ColumnMap) -> None:
    for role, column in chosen.items():
        if role not in ROLES:
            raise UsageError(f'"columns" has no role "{role}".{did_you_mean(role, ROLES)}')
        if column == 0 or (role == "audio" and column is None):
            raise UsageError(f'"columns" needs a name for the {role}, or a number from 1.')


def assign(
    names: Sequence[str], chosen: ColumnMap, among: Collection[str] = ROLES
) -> dict[str, int]:
    """The position of each role's column. What the user has `chosen` comes first."""
    known = list(map(canonical, names))
    roles = {}
    for role, column in chosen.items():
        if role in among and isinstance(column, int) and column <= len(known):
            roles[role] = column - 1
        elif role in among and isinstance(column, str) and canonical(column) in known:
            roles[role] = known.index(canonical(column))
    # A text that the user chose must not lose to a normalised one.
    settled = {*chosen, *(["normalised_text"] if "text" in chosen else [])}
    for role in among:
        free = (known.index(name) for name in ROLES[role] if name in known and role not in settled)
        if (at := next((at for at in free if at not in roles.values()), None)) is not None:
            roles[role] = at
    return roles


def note_roles(
    scan: Scan,
    where: str,
    roles: Mapping[str, int],
    everything: Sequence[str],
    names: Sequence[str],
) -> None:
    """State which columns were read. `roles` holds positions in `names`."""
    taken = {role: names[at] for role, at in roles.items() if at < len(names)}
    if text := taken.get("normalised_text", taken.get("text")):
        scan.note("text", f"column {text} of {where}")
    if speaker := taken.get("speaker"):
        scan.note("speakers", f"column {speaker} of {where}")
    for role, name in taken.items():
        if role.startswith(("start", "end")):
            scan.note("times", name)
    for name in everything:
        if name not in taken.values():
            scan.note("columns", name)


def report_no_text(scan: Scan, origin: str, unread: Sequence[str]) -> None:
    names = ", ".join(f'"{name}"' for name in unread)
    message = f"no column is read as the transcript, and {names} goes unused. {ADVICE}"
    scan.report("unused-transcript", None, origin, message)
