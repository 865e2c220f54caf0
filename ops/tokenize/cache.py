"""The folder of token files, which training code reads and several jobs may share.

Journals record which audio and tokenizer each token file came from. Every run appends to a journal
of its own, so machines need no lock. An entry holds its token file's digest, so the order of
entries does not matter, and an entry whose file never appeared does no harm.
"""

import hashlib
import json
import os
import secrets
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus.listings import LINE_BREAK
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.runner.api import STATE_FOLDER, ItemError, UserError, decode_versioned, replacing

NOT_ENCODED = "not-encoded"
"""The check that a clip fails when its audio is not at fault, so that another try may succeed."""

_FORMAT_VERSION = 1
_FAILURE_LOG = "failed_paths.log"
_JOURNALS = f"{STATE_FOLDER}/tokens"


class Origin(msgspec.Struct, frozen=True, kw_only=True):
    """The first line of a journal: what made the token files that it lists."""

    version: int = _FORMAT_VERSION
    op_version: int = 1
    tokenizer: TokenizerInfo
    redo: str | None = None
    """The id of an `overwrite` or `--force` pass. Runs that continue the pass share it."""


class TokenEntry(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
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


class Failure(msgspec.Struct, frozen=True):
    check: str
    reason: str


class _ShardReport(msgspec.Struct):
    version: int
    op_version: int = 1
    failures: dict[str, Failure] = {}
    """By the audio's SHA-256."""


class TokenCache:
    def __init__(self, root: Path, origin: Origin) -> None:
        self.root = root
        self.origin = origin
        self._journal = root / _JOURNALS / f"{secrets.token_hex(8)}.jsonl"
        self._lock = threading.Lock()

    def path(self, name: str) -> str:
        return f"{self.root}/{name[:2]}/{name[2:4]}/{name}.pt"

    def read(self, entry: TokenEntry) -> bytes | None:
        """The content of the entry's token file, or None if that is gone or has changed."""
        content = self._content(entry.name)
        return content if content and hashlib.sha256(content).hexdigest() == entry.file else None

    def write(self, entry: TokenEntry, content: bytes, *, replaces: bool) -> None:
        path = self.path(entry.name)
        if not replaces and self._content(entry.name) not in (None, content):
            raise ItemError(f"another job has just written other tokens to {path}")
        # The entry goes first. After a kill, a file without one would look like another program's.
        self.record([entry])
        with replacing(Path(path)) as partial:
            partial.write_bytes(content)

    def record(self, entries: Iterable[TokenEntry]) -> None:
        """Append to this run's journal, starting it if need be."""
        with self._lock:
            if not self._journal.exists():
                with replacing(self._journal) as partial:
                    partial.write_bytes(msgspec.json.encode(self.origin) + b"\n")
            # NFS shows a write to other machines only once the file is closed.
            with self._journal.open("ab") as file:
                file.writelines(msgspec.json.encode(entry) + b"\n" for entry in entries)

    def update_failure_log(self, failed: Collection[str], succeeded: Collection[str]) -> None:
        """Lines about other jobs' clips stay."""
        log = self.root / _FAILURE_LOG
        text = log.read_text("utf-8", "surrogateescape") if log.exists() else ""
        listed = dict.fromkeys(map(_path_in, filter(None, text.split("\n"))))
        kept = [path for path in listed if path not in succeeded]
        new = [path for path in failed if path not in listed]
        if _lines(kept) != _utf8(text):
            with replacing(log) as partial:
                partial.write_bytes(_lines(kept + new))
        elif new:
            # Shards that end together would undo each other's rewrites, but not their appends.
            self.root.mkdir(parents=True, exist_ok=True)
            with log.open("ab", buffering=0) as file:
                file.write(_lines(new))

    def save_shard_failures(self, corpus: str, shard: str, failures: Mapping[str, Failure]) -> None:
        """Saves the run that joins the shards from loading a model to fail on the same clips."""
        report = _ShardReport(_FORMAT_VERSION, self.origin.op_version, dict(failures))
        with replacing(self._shard_reports(corpus) / f"{shard}.json") as partial:
            partial.write_bytes(msgspec.json.encode(report))

    def take_shard_failures(self, corpus: str) -> dict[str, Failure]:
        """Deletes the reports, so that the run after the join tries those clips again."""
        failures: dict[str, Failure] = {}
        for file in sorted(self._shard_reports(corpus).glob("*.json")):
            report = decode_versioned(file, file.read_bytes(), _ShardReport, _FORMAT_VERSION)
            if report.op_version == self.origin.op_version:
                failures |= report.failures
            file.unlink(missing_ok=True)
        return failures

    def _shard_reports(self, corpus: str) -> Path:
        key = hashlib.sha256(os.fsencode(f"{self.origin.tokenizer.identity} {corpus}"))
        return self.root / _JOURNALS / "shards" / key.hexdigest()[:16]

    def _content(self, name: str) -> bytes | None:
        try:
            return Path(self.path(name)).read_bytes()
        except FileNotFoundError:
            return None


def read_origins(root: Path) -> Iterator[tuple[Path, Origin]]:
    """Each journal of a cache, with its first line."""
    for path in sorted((root / _JOURNALS).glob("*.jsonl")):
        with path.open("rb") as lines:
            first = lines.readline()
        try:
            yield path, decode_versioned(path, first, Origin, _FORMAT_VERSION)
        except msgspec.DecodeError as error:
            raise UserError(
                f"{path}: is damaged ({error}). Delete it, and the token files that it described "
                "are adopted as unverified."
            ) from error


def read_journals(root: Path) -> Iterator[tuple[Origin, TokenEntry]]:
    decoder = msgspec.json.Decoder(TokenEntry)
    for path, origin in read_origins(root):
        with path.open("rb") as lines:
            lines.readline()
            for line in lines:
                with suppress(msgspec.DecodeError):  # Its writer was killed, or is still writing.
                    yield origin, decoder.decode(line)


def resolve_all(paths: Iterable[str]) -> list[str]:
    """`realpath` of each, resolving each folder only once."""
    real_folder = lru_cache(maxsize=4096)(os.path.realpath)
    resolved = []
    for path in paths:
        folder, name = os.path.split(path)
        is_link = os.path.islink(path)
        resolved.append(
            os.path.realpath(path) if is_link else os.path.join(real_folder(folder), name)
        )
    return resolved


def token_name(resolved_audio: str) -> str:
    return hashlib.sha1(_utf8(resolved_audio), usedforsecurity=False).hexdigest()


def _lines(paths: Iterable[str]) -> bytes:
    """A path with a line break is written as a JSON string. No absolute path starts as one does."""
    lines = (json.dumps(path) if LINE_BREAK.search(path) else path for path in paths)
    return _utf8("".join(f"{line}\n" for line in lines))


def _path_in(line: str) -> str:
    with suppress(ValueError):
        if line.startswith('"') and LINE_BREAK.search(path := str(json.loads(line))):
            return path
    return line


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
