"""Results that cost a model's time, and that no output file holds. Imports no numpy."""

import hashlib
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec

from voxrecipe.runner.api import Step, replacing

R = TypeVar("R")


class Memo(Generic[R]):
    """A line is appended for each result, so a kill costs only the work in hand."""

    def __init__(self, step: Step, kind: type[R]) -> None:
        self._file, self._version = step.work / "memo.jsonl", step.op_version
        self._lock = threading.Lock()
        self.results: dict[str, R] = {}
        line_type: Any = tuple[str, kind]  # type: ignore[valid-type]
        if self._file.exists() and not step.forced:
            for line in self._file.read_bytes().splitlines():
                with suppress(msgspec.DecodeError, UnicodeDecodeError):  # It only saves work.
                    self.results.update([msgspec.json.decode(line, type=line_type)])

    def key(self, *causes: object) -> str:
        """`causes` are all that decides a result, beside the op's version."""
        return hashlib.sha256(msgspec.json.encode([self._version, *causes])).hexdigest()[:32]

    def add(self, results: Mapping[str, R]) -> None:
        with self._lock, self._file.open("ab") as file:
            # The line before may have been cut short.
            file.write(b"\n" + msgspec.json.Encoder().encode_lines(results.items()))
            self.results |= results

    def keep_only(self, keys: Iterable[str]) -> None:
        kept = [(key, self.results[key]) for key in sorted(self.results.keys() & keys)]
        with replacing(self._file) as partial:
            partial.write_bytes(msgspec.json.Encoder().encode_lines(kept))
