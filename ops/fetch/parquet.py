"""Write out the audio inside a parquet file, as Hugging Face's datasets store it."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile

from voxrecipe.ops.corpus import paths
from voxrecipe.ops.corpus.decoders import RATES
from voxrecipe.ops.fetch.unpacking import Unpacking
from voxrecipe.runner.api import UserError, count, did_you_mean

_BUFFER_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20
_MOST_ROWS = 256
_SIGNATURES = {
    ".wav": re.compile(rb"(RIFF|RIFX|RF64)....WAVE|NIST_1A", re.DOTALL),
    ".flac": re.compile(rb"fLaC"),
    ".ogg": re.compile(rb"OggS"),
    ".m4a": re.compile(rb"....ftyp", re.DOTALL),
    ".webm": re.compile(rb"\x1a\x45\xdf\xa3"),
    ".mp3": re.compile(rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"),
}
"""A row's path may name the format that the audio had before it was stored."""
_UNSAFE = re.compile(r'^[. ]+|[\x00-\x1f:*?"<>|]')
_LONGEST_STEM = 56
_SAMPLES = ("array", "samples", "waveform", "audio", "audio_array", "wav", "speech")
_RATES = ("sampling_rate", "sample_rate", "samplerate", "sr", "rate")


def unpack(path: Path, into: Unpacking, rows_file: Path, wanted: str | None) -> bool:
    """Write each clip, and its other columns as a line of `rows_file`. False if it has no audio."""
    try:
        # With pyarrow's defaults, a whole row group would be read at once.
        with pyarrow.parquet.ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False
        ) as table:
            if not (column := _audio_column(table, into, wanted)):
                return False
            with rows_file.open("wb") as lines:
                lines.writelines(_write_clips(table, column, into))
    except (pyarrow.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise UserError(f"{into.name}: cannot be read as parquet ({error}).") from error
    return True


def _audio_column(table: Any, into: Unpacking, wanted: str | None) -> str | None:
    candidates = [field.name for field in table.schema_arrow if _may_hold_audio(field.type)]
    # Other lists of numbers are tokens or embeddings.
    lists = [field.name for field in table.schema_arrow if _number_type(field.type)]
    if wanted in lists or not candidates:
        candidates += [name for name in lists if name == wanted or name.lower() in _SAMPLES]
    if wanted and candidates and wanted not in candidates:
        hint = did_you_mean(wanted, candidates)
        raise UserError(f'{into.name}: has no audio column "{wanted}".{hint}')
    if wanted or not candidates:
        return wanted if candidates else None
    likely = [name for name in candidates if "audio" in name.lower()] or candidates
    column = next((name for name in likely if name.lower() == "audio"), likely[0])
    if len(likely) > 1 and column.lower() != "audio":
        raise UserError(
            f"{into.name}: may have audio in {' and '.join(likely)}. Set audio_column to the one "
            "that the other columns describe."
        )
    if others := [name for name in candidates if name != column]:
        into.warn(
            f'"{column}" is unpacked, and not {", ".join(others)}. To choose, set audio_column'
        )
    return str(column)


def _may_hold_audio(kind: Any) -> bool:
    if pyarrow.types.is_struct(kind):
        names = {field.name for field in kind}
        return "bytes" in names or not (names.isdisjoint(_SAMPLES) or names.isdisjoint(_RATES))
    return bool(pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind))


def _number_type(kind: Any) -> Any:
    """The type of the samples in a list of them, a list of channels, or a struct with either."""
    if pyarrow.types.is_struct(kind):
        return next((_number_type(each.type) for each in kind if each.name in _SAMPLES), None)
    if (inner := getattr(kind, "value_type", None)) is None:
        return None
    is_number = pyarrow.types.is_integer(inner) or pyarrow.types.is_floating(inner)
    return inner if is_number else _number_type(inner)


def _write_clips(table: Any, column: str, into: Unpacking) -> Iterator[bytes]:
    schema = table.schema_arrow
    others = [
        each.name for each in schema if each.name != column and not _may_hold_audio(each.type)
    ]
    number_type = _number_type(schema.field(column).type)
    taken: set[str] = set()
    empty = []
    for number, row in enumerate(_rows(table, [column, *others]), 1):
        cell = row.pop(column)
        try:
            content = _content(cell, row, number_type)
        except ValueError as error:
            raise UserError(f'{into.name}: row {number} of "{column}" {error}.') from error
        if not content:
            empty.append(number)
            continue
        given = (cell.get("path") if isinstance(cell, dict) else None) or ""
        given = paths.name_of(given.replace("\\", "/"))
        stem = _UNSAFE.sub("_", paths.stem(given))[:_LONGEST_STEM] or f"{number:06d}"
        while stem.casefold() in taken:
            stem += f"-{number}"
        taken.add(stem.casefold())
        known = (suffix for suffix, signature in _SIGNATURES.items() if signature.match(content))
        name = stem + next(known, paths.suffix(given) if paths.is_audio(given) else ".wav")
        into.write(name, io.BytesIO(content))
        line = msgspec.json.encode([name, row], enc_hook=str) + b"\n"
        into.spend(len(line))
        yield line
    if empty:
        into.warn(f"{count(len(empty), 'row')} left out for holding no audio, first row {empty[0]}")


def _rows(table: Any, columns: list[str]) -> Iterator[dict[str, Any]]:
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        size = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        size = min(max(size, 1), _MOST_ROWS)
        for batch in table.iter_batches(size, [number], columns, use_threads=False):
            yield from batch.to_pylist()
        pyarrow.default_memory_pool().release_unused()


def _content(cell: Any, row: dict[str, Any], number_type: Any) -> bytes:
    """The cell as an audio file. A bare list of samples has its rate in another column."""
    fields = cell if isinstance(cell, dict) else {"array" if number_type else "bytes": cell}
    samples = next((fields[name] for name in _SAMPLES if fields.get(name)), None)
    if fields.get("bytes") or not (samples and number_type):
        return bytes(fields.get("bytes") or b"")
    rate = next((each[name] for each in (fields, row) for name in _RATES if each.get(name)), None)
    if not isinstance(rate, int | float) or int(rate) not in RATES:
        raise ValueError("has samples, but no rate for them. Add a column sampling_rate, in Hz")
    return _wav(samples, int(rate), number_type)


def _wav(values: list[Any], rate: int, number_type: Any) -> bytes:
    try:
        samples = np.array(values, np.float64)
    except ValueError as error:
        raise ValueError("has channels of different lengths. Save it again") from error
    if samples.ndim == 2 and len(samples) < samples.shape[1]:
        samples = samples.T
    if pyarrow.types.is_integer(number_type):
        bits = number_type.bit_width
        if bits > 16:  # Python's integers are stored wide, whatever the audio's depth was.
            peak = np.abs(samples).max(initial=0)
            bits = next((depth for depth in (16, 24) if peak <= 2 ** (depth - 1)), 32)
        samples = samples / 2 ** (bits - 1) - pyarrow.types.is_unsigned_integer(number_type)
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, "FLOAT", format="WAV")
    return buffer.getvalue()
