"""What the columns of a table, or the keys of a JSON line, are called in the wild.

Each tuple is in order of preference.
"""

AUDIO = (
    *("audio_filepath", "file_name", "filename", "audio", "audio_file", "audio_path", "path"),
    *("file_path", "filepath", "wav_filename", "wav_path", "wav", "file"),
)
ID = ("id", "audio_id", "file_id", "utt_id", "utterance_id", "clip_id", "clip", "name")
TEXT = ("text", "transcription", "transcript", "sentence", "raw_text", "raw_transcription")
NORMALISED = tuple(
    name
    for word in ("normalized", "normalised")
    for name in (f"{word}_text", f"text_{word}", f"{word}_transcription", word)
)
SPEAKER = ("speaker", "speaker_id", "speaker_name", "client_id")


def canonical(name: str) -> str:
    """`File Name` and `file-name` are `file_name`."""
    return "_".join(name.lower().replace("-", " ").split())


def pick(names: list[str], wanted: tuple[str, ...]) -> int | None:
    """The position among the canonical `names` of the most preferred one."""
    return next((names.index(name) for name in wanted if name in names), None)
