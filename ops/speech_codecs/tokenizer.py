"""A set of workers that turn audio files into tokens."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from queue import SimpleQueue
from typing import Generic, TypeVar

import torch
from torch import Tensor

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.runner.api import ItemError, UserError, available_cores

W = TypeVar("W")

_SHORTEST_SECONDS = 0.08  # One frame of Mimi, whose frames are the longest.
_READ_AHEAD_SECONDS = 30


class WorkerFault(ItemError):
    """The tokenizer failed on audio that looks sound, so another try may succeed."""


class Tokenizer(AbstractContextManager["Tokenizer[W]"], ABC, Generic[W]):
    """Leaving its `with` block ends the workers, and any `encode` that is under way."""

    def __init__(self, workers: Sequence[W], sample_rate: int) -> None:
        self.workers = workers
        self.sample_rate = sample_rate
        self._closed = threading.Event()
        self._idle: SimpleQueue[W] = SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    @property
    def threads(self) -> int:
        """How many callers keep it busy: one clip is decoded while another is encoded."""
        return 2 * len(self.workers)

    @abstractmethod
    def encode(self, path: str) -> Tensor:
        """The int64 `[codebooks, frames]` tokens of one file. Raises `ItemError` for a bad one."""

    def __exit__(self, *exception: object) -> None:
        self._closed.set()

    @contextmanager
    def _borrow(self) -> Iterator[W]:
        worker = self._idle.get()
        try:
            self._stop_if_closed()
            yield worker
        finally:
            self._idle.put(worker)

    def _read(self, path: str) -> Iterator[Samples]:
        """The file's samples. Its start is decoded at once, so a bad file needs no worker."""
        blocks = audio.stream(path, self.sample_rate)
        start, seconds = [], 0.0
        for block in blocks:
            start.append(block)
            seconds += len(block) / self.sample_rate
            if seconds >= _READ_AHEAD_SECONDS:
                break
        if seconds < _SHORTEST_SECONDS:
            reason = f"too short: {seconds:.3f} s, and a clip needs {_SHORTEST_SECONDS} s"
            raise audio.AudioError(path, "too-short", reason)
        return chain(start, self._until_closed(blocks))

    def _until_closed(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        for block in blocks:
            self._stop_if_closed()
            yield block

    def _stop_if_closed(self) -> None:
        if self._closed.is_set():
            raise KeyboardInterrupt


def assign_devices(device: str, workers: int | None, cores_each: int = 1) -> list[str]:
    """A device for each worker: by default one on each GPU, or on each `cores_each` cores."""
    gpus = [] if device == "cpu" else [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    if device == "cpu" or (device == "auto" and not gpus):
        return ["cpu"] * (workers or max(1, available_cores() // cores_each))
    if not (chosen := [gpu for gpu in gpus if device in ("auto", "cuda", gpu)]):
        raise UserError(
            f'device "{device}" is not available. PyTorch sees {", ".join(gpus) or "no GPU"}. '
            "Choose another, or leave device out."
        )
    return [chosen[n % len(chosen)] for n in range(workers or len(chosen))]
