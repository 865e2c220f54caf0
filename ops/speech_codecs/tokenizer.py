"""A pool of workers that turn audio files into tokens."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Generic, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.models.devices import Gpu, free_gpu_memory
from voxrecipe.ops.models.torch_settings import exact_float32, restoring_thread_count
from voxrecipe.ops.speech_codecs.batching import Batch, Buckets, Deliver
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.runner.api import Console, ItemError, UserError, available_cores

if TYPE_CHECKING:
    from voxrecipe.ops.speech_codecs.codec import Codec

W = TypeVar("W")
_Blocks = Generator[Samples, None, None]

_SHORTEST_SECONDS = 0.08  # One frame of Mimi, whose frames are the longest.
_READ_AHEAD_SECONDS = 30
_READERS_A_GPU = 4


class WorkerFault(ItemError):
    """The tokenizer failed though the audio looks fine, so another try may succeed."""


class Tokenizer(AbstractContextManager["Tokenizer[W]"], ABC, Generic[W]):
    """Leaving its `with` block ends the workers, and frees what they hold."""

    def __init__(self, workers: Sequence[W], sample_rate: int) -> None:
        self.workers = workers
        self.sample_rate = sample_rate
        self._closed = threading.Event()
        self._idle: SimpleQueue[W] = SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    @property
    def threads(self) -> int:
        """Two for each worker, so that one clip is decoded while another is encoded."""
        return 2 * len(self.workers)

    @abstractmethod
    def encode(self, path: str, console: Console, deliver: Deliver) -> None:
        """Call `deliver` with a file's int64 `[codebooks, frames]` tokens, now or with its batch.

        Raises `ItemError` for a bad file.
        """

    def remaining_work(self) -> list[Callable[[], None]]:
        """After the last `encode`: the calls that deliver the clips that still wait."""
        return []

    def close(self) -> None:
        """End any `encode` that is under way."""
        self._closed.set()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _borrow(self) -> Iterator[W]:
        worker = self._idle.get()
        try:
            self._stop_if_closed()
            yield worker
        finally:
            self._idle.put(worker)

    @contextmanager
    def _read(self, path: str) -> Iterator[Iterable[Samples]]:
        """The file's samples: a list if it is short. A file that starts badly needs no worker."""
        # A traceback would keep the resampler to the end, where soxr reports it as a leak.
        with closing(cast(_Blocks, audio.stream(path, self.sample_rate))) as blocks:
            start, seconds = [], 0.0
            for block in blocks:
                start.append(block)
                seconds += len(block) / self.sample_rate
                if seconds >= _READ_AHEAD_SECONDS:
                    yield chain(start, self._until_closed(blocks))
                    return
        if seconds < _SHORTEST_SECONDS:
            reason = f"too short: {seconds:.3f} s, and a clip needs {_SHORTEST_SECONDS} s"
            raise audio.AudioError(path, "too-short", reason)
        yield start

    def _until_closed(self, blocks: Iterator[Samples]) -> Iterator[Samples]:
        for block in blocks:
            self._stop_if_closed()
            yield block

    def _stop_if_closed(self) -> None:
        if self._closed.is_set():
            raise KeyboardInterrupt


def assign_devices(gpus: Sequence[Gpu], workers: int | None, cores_each: int = 1) -> list[str]:
    """A device for each worker: by default one on each GPU, or on each `cores_each` cores."""
    if not gpus:
        return ["cpu"] * (workers or max(1, available_cores() // cores_each))
    return [gpus[n % len(gpus)].device for n in range(workers or len(gpus))]


def takes_batches(device: str) -> bool:
    """A core does better with tiles of one clip, which stay in its cache."""
    return device != "cpu"


class CodecTokenizer(Tokenizer[str]):
    """Mimi, EnCodec or DAC on threads of this process, with one model on each device.

    On a CPU, each clip is encoded alone and on one core, so that its rounding is always the same.
    """

    def __init__(self, info: TokenizerInfo, folder: Path, devices: Sequence[str]) -> None:
        super().__init__(devices, info.sample_rate)
        self._info, self._folder = info, folder
        self._codecs: dict[str, Codec] = {}
        self._buckets = Buckets(info.frame_size) if takes_batches(devices[0]) else None
        self._fitting_rows: dict[tuple[str, int], int] = {}
        self._loading = threading.Lock()
        self._torch_settings = ExitStack()

    @property
    def threads(self) -> int:
        return _READERS_A_GPU * len(self.workers) if self._buckets else super().threads

    def __enter__(self) -> "CodecTokenizer":
        self._torch_settings.enter_context(restoring_thread_count)
        if self.workers[0] != "cpu":
            self._torch_settings.enter_context(exact_float32)
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._torch_settings.close()
        self._codecs.clear()
        free_gpu_memory()

    def encode(self, path: str, console: Console, deliver: Deliver) -> None:
        with self._read(path) as blocks:
            if self._buckets and isinstance(blocks, list):
                clip = np.concatenate(blocks)
                if frames := self._codec(self.workers[0]).frames_in_batch(len(clip)):
                    if batch := self._buckets.add(clip, frames, deliver):
                        self._encode_batch(batch)
                    return
            with self._working() as device:
                shown = audio.with_progress(blocks, self.sample_rate, path, console)
                tokens = self._codec(device).encode(shown)
        deliver(tokens)

    def remaining_work(self) -> list[Callable[[], None]]:
        batches = self._buckets.take_rest() if self._buckets else []
        return [partial(self._encode_batch, batch) for batch in batches]

    def _encode_batch(self, batch: Batch) -> None:
        clips, tokens = [clip for clip, _ in batch.clips], list[Tensor]()
        with self._working() as device:
            codec, key = self._codec(device), (device, batch.frames)
            while waiting := clips[len(tokens) :]:
                rows = self._fitting_rows.get(key, batch.rows)
                try:
                    if rows:
                        tokens += codec.encode_batch(waiting[:rows], rows, batch.frames)
                    else:  # Tiles need less memory than even one whole clip.
                        tokens.append(codec.encode(waiting[:1]))
                except torch.OutOfMemoryError:
                    if not rows:
                        raise
                    self._fitting_rows[key] = rows // 2
        for (_, deliver), each in zip(batch.clips, tokens, strict=True):
            deliver(each)

    @contextmanager
    def _working(self) -> Iterator[str]:
        with self._borrow() as device:
            if torch.get_num_threads() != 1:  # Setting it also discards the compiled kernels.
                torch.set_num_threads(1)
            try:
                yield device
            except torch.OutOfMemoryError as error:
                raise UserError(
                    f"{device} ran out of memory. Free it, lower workers or choose another device."
                ) from error

    def _codec(self, device: str) -> "Codec":
        # Imported late: transformers takes seconds, and a run with only bad clips needs none.
        from voxrecipe.ops.speech_codecs.codec import load_codec

        with self._loading:
            if device not in self._codecs:
                self._codecs[device] = load_codec(self._info, self._folder, device)
            return self._codecs[device]
