"""Divide a corpus among the jobs of an array, and hand their failures to the joining run."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from voxrecipe.ops.tokenize.journal import FORMAT_VERSION, records_folder
from voxrecipe.runner.api import decode_versioned, replacing

T = TypeVar("T")

NOT_ENCODED = "not-encoded"
"""The check that a clip fails through no fault of its audio, so that another try may succeed."""


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        index, count = map(int, text.split("/"))
        return cls(index, count)

    def share(self, items: Iterable[T]) -> list[T]:
        """Shard n is shard 0, so an array may count from either 0 or 1."""
        return list(items)[self.index % self.count :: self.count]


class Failure(msgspec.Struct, frozen=True):
    check: str
    reason: str


class _Report(msgspec.Struct):
    version: int
    failures: dict[str, Failure] = {}
    """By the audio's SHA-256."""


class ShardFailures:
    """Spares the joining run from loading a model only to fail on the same clips."""

    def __init__(self, root: Path, corpus: str, tokenizer_identity: str) -> None:
        key = hashlib.sha256(os.fsencode(f"{tokenizer_identity} {corpus}")).hexdigest()[:16]
        self._folder = records_folder(root) / "shards" / key

    def leave(self, shard: Shard, failures: Mapping[str, Failure]) -> None:
        with replacing(self._folder / f"{shard.index % shard.count}-of-{shard.count}.json") as file:
            file.write_bytes(msgspec.json.encode(_Report(FORMAT_VERSION, dict(failures))))

    def take(self) -> dict[str, Failure]:
        """Each report serves once, so the run after the join tries those clips again."""
        failures: dict[str, Failure] = {}
        for file in sorted(self._folder.glob("*.json")):
            failures |= decode_versioned(file, file.read_bytes(), _Report, FORMAT_VERSION).failures
            file.unlink(missing_ok=True)
        return failures
