"""A JSON object on each line: our manifest, NeMo's, and an audiofolder's `metadata.jsonl`."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.layouts import columns, times
from voxrecipe.ops.corpus.records import Source
from voxrecipe.ops.corpus.scan import Row, Scan
from voxrecipe.runner.api import UsageError, UserError, missing_extra

_Time = float | str | None
_PLACEHOLDER = re.compile(
    r"[\W_]*((n/?a|nan|none|null|unk|unknown|infer|dummy|placeholder|no[ _]?text)[\W_]*)?", re.I
)


class _Line(msgspec.Struct, gc=False):
    audio: str
    id: str | int | None = None
    text: str | int | None = None
    normalised_text: str | None = None
    original_text: str | None = None
    speaker: str | int | None = None
    split: object = None
    duration: Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None = None
    sample_rate: Annotated[int, msgspec.Meta(ge=1)] | None = None
    reply_to: str | int | None = None
    source: Source | None = None
    text_by: str | None = None
    quality: float | None = None
    channel: int | None = None
    start: _Time = None
    end: _Time = None
    start_ms: _Time = None
    end_ms: _Time = None
    start_sample: _Time = None
    end_sample: _Time = None


class _Shape(NamedTuple):
    """How to read the lines that have one set of keys."""

    decode: Callable[[str], _Line]
    keys: dict[str, str]
    """By role."""
    unread: list[str]
    has_times: bool
    has_stop: bool


def read_json_lines(scan: Scan, index: str) -> list[Row]:
    base, start = paths.folder_of(index), scan.start_of(index)
    rows = []
    shapes: dict[tuple[str, ...], _Shape] = {}
    for number, text in enumerate(_lines(scan, index), 1):
        if not text or text.isspace():
            continue
        origin = f"{index}:{number}"
        try:
            keys = tuple(_decode_keys(text))
            if (shape := shapes.get(keys)) is None:
                shape = shapes[keys] = _shape(scan, index, keys)
            line = shape.decode(text)
        except (msgspec.DecodeError, LookupError, RecursionError) as error:
            scan.report("bad-row", None, origin, str(error))
            continue
        if line.split not in (None, ""):
            scan.split_cells[origin] = str(line.split)
        if (path := scan.locate(line.audio, start, origin)) is None:
            continue
        transcript, original = _string(line.text), line.original_text
        if line.normalised_text:
            transcript, original = line.normalised_text, original or transcript
        clip = None if line.id in (None, "") else f"{base}{line.id}"
        reply_to = None if line.reply_to is None else f"{base}{line.reply_to}"
        row = Row(
            *(path, origin, _string(line.speaker), transcript, original),
            *(clip, line.duration, line.sample_rate, reply_to),
            source=line.source,
            text_by=line.text_by,
            quality=line.quality,
        )
        try:
            if shape.has_times:
                row.part = times.part_of(msgspec.structs.asdict(line), has_stop=shape.has_stop)
            if row.part and line.channel is not None:
                row.part = msgspec.structs.replace(row.part, channel=line.channel)
        except ValueError as error:
            scan.report("bad-segment", clip or paths.short_id(path), origin, str(error))
        else:
            rows.append(row)
    _judge_keys(scan, index, list(shapes.values()), rows)
    return rows


def names_only_walked_files(scan: Scan, index: str) -> bool:
    """A look at the audio's key alone, which is several times as quick. False if in doubt."""
    try:
        keys = tuple(_decode_keys(scan.first_line(index)))
        # Lines may order their keys differently, so no role may depend on the order.
        if scan.columns or len(set(map(columns.canonical, keys))) < len(keys):
            return False
        audio = keys[columns.assign(keys, {})["audio"]]
        others = {f"other{at}": key for at, key in enumerate(keys) if key != audio}
        line = msgspec.defstruct(
            "Line",
            [("audio", str), *((name, msgspec.Raw) for name in others)],
            rename={"audio": audio, **others},
            forbid_unknown_fields=True,
            gc=False,
        )
        lines: list[Any] = msgspec.json.Decoder(line).decode_lines(scan.read(index))
    except (msgspec.DecodeError, LookupError, RecursionError, ValueError):
        return False
    base = paths.folder_of(index)
    return scan.audio_set.issuperset(base + each.audio for each in lines)


def _lines(scan: Scan, index: str) -> list[str]:
    if index.lower().endswith(".parquet"):
        return _parquet_lines(scan, index)
    lines = scan.lines(index)
    opening = next(filter(None, map(str.strip, lines)), "")
    if opening == "{" or opening.startswith("["):
        raise UserError(
            f"{index}:1: one JSON document, where JSON Lines has an object on each line. "
            'If this file does not list the clips, set "layout" to speakers or plain.'
        )
    return lines


def _parquet_lines(scan: Scan, index: str) -> list[str]:
    advice = 'If this file does not list the clips, set "layout" to speakers or plain.'
    for problem in missing_extra("pyarrow", "fetch"):
        raise UserError(f"{index}: {problem.message}. {advice}")
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.read_table(pyarrow.BufferReader(scan.read_bytes(index)))
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{index}: cannot be read as parquet ({error}). {advice}") from error
    return [msgspec.json.encode(row, enc_hook=str).decode() for row in table.to_pylist()]


_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def _shape(scan: Scan, index: str, keys: tuple[str, ...]) -> _Shape:
    """A typed decoder for lines with these keys, whatever they call the audio and the text."""
    names = list(map(columns.canonical, keys))
    roles = columns.assign(keys, scan.columns)
    if "audio" not in roles:
        raise LookupError('no key names the audio file. Call it "audio", or set "columns"')
    if "id" in roles and "id" not in scan.columns and names[roles["id"]] != "id":
        del roles["id"]  # A `name` or a `file_id` need not be unique.
    own = {name: name for name in ("original_text", "sample_rate", "reply_to", "text_by")}
    if scan.is_ours:  # Elsewhere these keys mean all sorts of things.
        own |= {name: name for name in ("source", "quality", "channel")}
    if {"key", "wav"} <= set(names) and "id" not in {*roles, *scan.columns}:
        own["id"] = "key"  # WeNet's.
    if "audio_filepath" in names and "speaker" not in {*roles, *scan.columns}:
        own["speaker"] = "label"  # NeMo's name for it.
    for role, name in own.items():
        if name in names and names.index(name) not in roles.values():
            roles[role] = names.index(name)
    columns.note_roles(scan, paths.name_of(index), roles, keys, keys)

    taken = {role: keys[at] for role, at in roles.items()}
    fields: list[Any] = [
        (field.name, field.type) if field.required else (field.name, field.type, field.default)
        for field in msgspec.structs.fields(_Line)
    ]
    # A role with no key must not find one under its own name, which another role may have taken.
    rename = {field[0]: taken.get(field[0], f"no {field[0]}") for field in fields}
    line = msgspec.defstruct("Line", fields, bases=(_Line,), rename=rename)
    decoder: msgspec.json.Decoder[_Line] = msgspec.json.Decoder(line, strict=False)
    unread = [key for key in keys if key not in taken.values()]
    has_times = not times.ROLES.isdisjoint(roles)
    return _Shape(decoder.decode, taken, unread, has_times, times.has_stop(scan, keys, roles))


def _judge_keys(scan: Scan, index: str, shapes: list[_Shape], rows: list[Row]) -> None:
    """What shows only once all lines are read."""
    unread = list(dict.fromkeys(key for shape in shapes for key in shape.unread))
    for role, key in scan.columns.items():
        if key is not None and shapes and not any(role in shape.keys for shape in shapes):
            known = dict.fromkeys([*unread, *shapes[0].keys.values()])
            raise UsageError(
                f'{index}: "columns" takes the {role} from {key}, but the keys here are '
                f"{', '.join(known)}."
            )
    if unread and "text" not in scan.columns and all(row.text is None for row in rows):
        columns.report_no_text(scan, index, unread)
    if (len(rows) > 1 or any(row.speaker for row in rows)) and _are_placeholders(rows):
        message = "every transcript is blank or a placeholder, so none is read"
        if all(row.speaker for row in rows):  # Then the speakers are what the list is for.
            scan.note("notes", message)
        else:
            scan.report("no-transcript", None, index, message)
        for row in rows:
            row.text = None
    # NeMo's manifests of whole files give each an offset of 0, with a rounded duration.
    timed = [shape.keys for shape in shapes if shape.has_times]
    if (
        timed
        and all(keys.get("start") == "offset" and "end" not in keys for keys in timed)
        and not any(row.part and row.part.start for row in rows)
        and len({row.path for row in rows}) == len(rows)
    ):
        scan.note("notes", "every offset is 0, so the files are read whole")
        for row in rows:
            row.part = None


def _are_placeholders(rows: list[Row]) -> bool:
    """NeMo's manifests of untranscribed speech must fill the field with something."""
    texts = (row.text for row in rows if row.text is not None)
    return any(row.text is not None for row in rows) and all(map(_PLACEHOLDER.fullmatch, texts))


def _string(value: str | int | None) -> str | None:
    return None if value is None else str(value)
