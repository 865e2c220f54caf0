"""Which audio and tokenizer each token file came from.

Every run appends to a file of its own, so machines that share the folder need no lock. A record
names its token file by content, so the order of records does not matter, and one whose file never
appeared does no harm.
"""

import secrets
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.runner.api import STATE_FOLDER, UserError, decode_versioned, replacing

FORMAT_VERSION = 1


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """The first line of a journal."""

    version: int = FORMAT_VERSION
    tokenizer: TokenizerInfo
    redo: str | None = None
    """Shared by the runs that it took to encode a corpus afresh."""


class Record(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    name: str
    """The token file's name, without `.pt`."""
    audio: str
    """SHA-256 of the audio file."""
    file: str
    """SHA-256 of the token file."""
    values: str
    """Digest of the tokens themselves."""
    frames: int
    unverified: bool = False


def records_folder(root: Path) -> Path:
    return root / STATE_FOLDER / "tokens"


def read_journals(root: Path) -> Iterator[tuple[Origin, Record]]:
    decoder = msgspec.json.Decoder(Record)
    for path in sorted(records_folder(root).glob("*.jsonl")):
        with path.open("rb") as lines:
            origin = _read_origin(path, lines.readline())
            for line in lines:
                with suppress(msgspec.DecodeError):  # Its writer was killed, or is still at it.
                    yield origin, decoder.decode(line)


def _read_origin(path: Path, line: bytes) -> Origin:
    try:
        return decode_versioned(path, line, Origin, FORMAT_VERSION)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path}: is damaged ({error}). Delete it, and the token files that it described "
            "are adopted as unverified."
        ) from error


class Journal:
    def __init__(self, root: Path, origin: Origin) -> None:
        self._path = records_folder(root) / f"{secrets.token_hex(8)}.jsonl"
        self._origin = origin
        self._lock = threading.Lock()

    def append(self, *records: Record) -> None:
        if not records:
            return
        with self._lock:
            if not self._path.exists():
                with replacing(self._path) as partial:
                    partial.write_bytes(msgspec.json.encode(self._origin) + b"\n")
            # NFS shows a write to other machines only once the file is closed.
            with self._path.open("ab") as file:
                file.writelines(msgspec.json.encode(record) + b"\n" for record in records)
