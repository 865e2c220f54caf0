"""A JSON object on each line: our manifest, NeMo's, and an audiofolder's `metadata.jsonl`."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import msgspec

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import columns
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UserError

_KEYS = {
    "audio": columns.AUDIO,
    "text": columns.TEXT,
    "normalised": columns.NORMALISED,
    "speaker": columns.SPEAKER,
}


class _Line(msgspec.Struct, gc=False):
    audio: str
    id: str | int | None = None
    text: str | int | None = None
    normalised: str | None = None
    original_text: str | None = None
    speaker: str | int | None = None
    duration: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    sample_rate: Annotated[int, msgspec.Meta(ge=1)] | None = None
    offset: float | None = None
    reply_to: str | int | None = None


def read_json_lines(scan: Scan, index: str) -> list[Row]:
    base = paths.folder_of(index)
    rows = []
    lines = scan.lines(index)
    opening = next(filter(None, map(str.strip, lines)), "")
    if opening == "{" or opening.startswith("["):
        raise UserError(
            f"{index}:1: one JSON document, where JSON Lines has an object on each line. "
            'If this file does not list the clips, set "layout" to speakers or plain.'
        )
    for number, text in enumerate(lines, 1):
        if not text or text.isspace():
            continue
        origin = f"{index}:{number}"
        try:
            keys = tuple(_decode_keys(text))
            line = _decoder_for(keys)(text)
        except (msgspec.DecodeError, LookupError, RecursionError) as error:
            scan.report("bad-row", None, origin, str(error))
            continue
        if line.offset:
            raise UserError(
                f'{origin}: "offset" makes this clip a part of a longer file, which voxrecipe does '
                "not read. Cut the parts into files of their own."
            )
        if (path := scan.locate(line.audio, base, origin)) is None:
            continue
        transcript, original = _string(line.text), line.original_text
        if line.normalised:
            transcript, original = line.normalised, original or transcript
        clip = None if line.id in (None, "") else f"{base}{line.id}"
        reply_to = None if line.reply_to is None else f"{base}{line.reply_to}"
        speaker = _string(line.speaker)
        rows.append(
            Row(
                *(path, origin, speaker, transcript, original),
                *(clip, line.duration, line.sample_rate, reply_to),
            )
        )
    # NeMo's manifests of untranscribed speech fill the field with "" or "-".
    if len(rows) > 1 and all(row.text in ("", "-") for row in rows):
        scan.report("no-transcript", None, index, "every transcript is blank, so none is read")
        for row in rows:
            row.text = None
    return rows


_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


@cache
def _decoder_for(keys: tuple[str, ...]) -> Callable[[str], _Line]:
    """A typed decoder for lines with these keys, whatever they call the audio and the text."""
    names = list(map(columns.canonical, keys))
    rename = {}
    for field in msgspec.structs.fields(_Line):
        wanted = _KEYS.get(field.name, (field.name,))
        if field.name == "speaker" and "audio_filepath" in names:
            wanted += ("label",)  # NeMo's name for the speaker.
        if (position := columns.pick(names, wanted)) is not None:
            rename[field.name] = keys[position]
    if "audio" not in rename:
        raise LookupError('no key names the audio file: expected "audio" or "audio_filepath"')
    fields: list[Any] = [
        (field.name, field.type) if field.required else (field.name, field.type, field.default)
        for field in msgspec.structs.fields(_Line)
    ]
    line = msgspec.defstruct("Line", fields, bases=(_Line,), rename=rename)
    decoder: msgspec.json.Decoder[_Line] = msgspec.json.Decoder(line, strict=False)
    return decoder.decode


def _string(value: str | int | None) -> str | None:
    return None if value is None else str(value)
