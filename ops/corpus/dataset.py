"""The stored format of a dataset: `manifest.jsonl`, and `dataset.json` for what all clips share."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus.records import Clip, Source
from voxrecipe.ops.corpus.text import TextRules
from voxrecipe.runner.api import UserError, decode_versioned

MANIFEST = "manifest.jsonl"
HEADER = "dataset.json"
_FORMAT = "voxrecipe-dataset"
_VERSION = 1


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """One line of the manifest."""

    id: str
    audio: str
    duration: float
    sample_rate: int | None = None
    speaker: str | None = None
    text: str | None = None
    original_text: str | None = None
    reply_to: str | None = None
    source: Source | None = None
    text_by: str | None = None
    quality: float | None = None
    start: float | None = None
    """This and the next four are for a clip that is only a part of its `audio`."""
    end: float | None = None
    start_sample: float | None = None
    end_sample: float | None = None
    channel: int | None = None

    @classmethod
    def of(cls, clip: Clip, audio: str, duration: float, sample_rate: int | None) -> "Entry":
        """`clip`, with new audio."""
        labels = clip.speaker, clip.text, clip.original_text, clip.reply_to
        history = clip.source, clip.text_by, clip.quality
        return cls(clip.id, audio, duration, sample_rate, *labels, *history)


class Header(msgspec.Struct):
    format: str
    version: int
    text_rules: TextRules | None = None
    audio_digest: str | msgspec.UnsetType = msgspec.UNSET
    """Of all the clips' audio, where that lies outside the dataset."""


def write_dataset(
    folder: Path, entries: Sequence[Entry], text_rules: TextRules | None, audio_digest: str = ""
) -> None:
    """A reply to a clip that was left out becomes an ordinary clip."""
    ids = {entry.id for entry in entries}
    for entry in entries:
        if entry.reply_to not in ids:
            entry.reply_to = None
    folder.mkdir(parents=True, exist_ok=True)
    (folder / MANIFEST).write_bytes(msgspec.json.Encoder().encode_lines(entries))
    header = msgspec.json.encode(
        Header(_FORMAT, _VERSION, text_rules, audio_digest or msgspec.UNSET)
    )
    (folder / HEADER).write_bytes(msgspec.json.format(header) + b"\n")


def read_header(folder: Path) -> Header | None:
    """None unless voxrecipe wrote the folder. Other tools use the file's name too."""
    path = folder / HEADER
    if not path.is_file():
        return None
    try:
        content = path.read_bytes()
        if _FORMAT.encode() not in content:
            return None
        return decode_versioned(path, content, Header, _VERSION)
    except (OSError, msgspec.DecodeError) as error:
        raise UserError(f"{path}: damaged ({error}). Run the step that made it again.") from error
