"""What a model that speaks remembers of its training, so that `evaluate` can judge it fairly.

The record travels with published models, so it holds no text and no local path.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from voxrecipe.ops.checkpoint import read_info
from voxrecipe.runner.api import Step, replacing

_BYTES_A_SENTENCE, _LEAST_BYTES, _PROBES = 2, 16, 10
"""These take about one new sentence in 2,000 for a trained one."""
_EVERYTHING = b"\xff"
_LOCAL = "sha256:"
_NOT_SPELLING = re.compile(r"[\W_]+")


class Sentences(msgspec.Struct, frozen=True):
    """Answers `text in sentences`, whatever the case and the punctuation. It cannot list them."""

    filters: tuple[bytes, ...] = ()
    """A Bloom filter for each corpus."""

    @classmethod
    def of(cls, texts: Iterable[str | None]) -> "Sentences":
        keys = {_key(text) for text in texts if text}
        bits = bytearray(_LEAST_BYTES + _BYTES_A_SENTENCE * len(keys))
        for key in keys:
            for byte, mask in _probes(key, len(bits)):
                bits[byte] |= mask
        return cls((bytes(bits),))

    def __contains__(self, text: object) -> bool:
        return any(
            bits and all(bits[byte] & mask for byte, mask in _probes(_key(str(text)), len(bits)))
            for bits in self.filters
        )

    @property
    def is_complete(self) -> bool:
        """False if it holds every sentence, since some of the training went unrecorded."""
        return _EVERYTHING not in self.filters

    def __or__(self, other: "Sentences | None") -> "Sentences":
        return Sentences(tuple(sorted({*self.filters, *(other.filters if other else ())})))


class Provenance(msgspec.Struct, frozen=True):
    trained_on: Sentences | None = None
    """None for a model that another program trained."""
    base: str | None = None
    """The model that this was tuned from, for `locate_base`: a hub id, or a local one's digest."""

    def continuing(self, checkpoint: Path) -> "Provenance":
        """For a training that resumes, perhaps on other clips than it began with."""
        earlier = recorded_in(checkpoint)
        if self.trained_on is None or earlier == UNRECORDED:
            return self
        return Provenance(self.trained_on | earlier.trained_on, self.base)


FOREIGN = Provenance()
UNRECORDED = Provenance(Sentences((_EVERYTHING,)))
"""Of a model that we trained before this was recorded. It may have been trained on any sentence."""


def recorded_in(checkpoint: Path) -> Provenance:
    if (info := read_info(checkpoint)) is None:
        return FOREIGN
    record = info.extras.get("provenance")
    return msgspec.convert(record, Provenance) if record else UNRECORDED


def name_base(model: str, weights: Path, step: Step) -> str:
    """A local model is named by its weights, and only this machine notes where it lies."""
    if not os.path.exists(model):
        return model
    base = f"{_LOCAL}{step.digests([str(weights)])[0]}"
    with suppress(OSError, ValueError), replacing(_note(base)) as partial:
        partial.write_bytes(b"\0".join(os.fsencode(os.path.abspath(p)) for p in (model, weights)))
    return base


def locate_base(base: str) -> str | None:
    """A hub id or a path. None for a local model that has moved or changed, or was never here."""
    if not base.startswith(_LOCAL):
        return base
    with suppress(OSError, ValueError):
        model, weights = map(os.fsdecode, _note(base).read_bytes().split(b"\0"))
        hasher = hashlib.sha256()
        with open(weights, "rb") as file:
            while block := file.read(1 << 20):
                hasher.update(block)
        if base == f"{_LOCAL}{hasher.hexdigest()}":
            return model
    return None


def _note(base: str) -> Path:
    from huggingface_hub import cached_assets_path

    return cached_assets_path("voxrecipe", "bases") / _NOT_SPELLING.sub("-", base)


def _key(text: str) -> str:
    return _NOT_SPELLING.sub("", text.casefold())


def _probes(key: str, size: int) -> Iterator[tuple[int, int]]:
    draws = hashlib.shake_128(key.encode()).digest(4 * _PROBES)
    for start in range(0, len(draws), 4):
        byte, bit = divmod(int.from_bytes(draws[start : start + 4], "big") % (8 * size), 8)
        yield byte, 1 << bit
