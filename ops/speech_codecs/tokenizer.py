"""A pool of workers that turn audio files into tokens."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.runner.api import Console, ItemError, UserError, available_cores

W = TypeVar("W")

_SHORTEST_SECONDS = 0.08  # One frame of Mimi, whose frames are the longest.
_READ_AHEAD_SECONDS = 30


class WorkerFault(ItemError):
    """The tokenizer failed though the audio looks fine, so another try may succeed."""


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
        """Two for each worker, so that one clip is decoded while another is encoded."""
        return 2 * len(self.workers)

    @abstractmethod
    def encode(self, path: str, console: Console) -> Tensor:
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


class CodecTokenizer(Tokenizer[str]):
    """Mimi, EnCodec or DAC on threads of this process, with one model on each device.

    Each clip is encoded alone and on one core, so that its rounding is always the same.
    """

    def __init__(self, info: TokenizerInfo, folder: Path, devices: Sequence[str]) -> None:
        super().__init__(devices, info.sample_rate)
        self._info, self._folder = info, folder
        self._codecs: dict[str, Any] = {}
        self._loading = threading.Lock()
        self._torch_settings = ExitStack()

    def __enter__(self) -> "CodecTokenizer":
        # `encode` lowers torch's thread count, which later threads would inherit.
        self._torch_settings.callback(torch.set_num_threads, torch.get_num_threads())
        if self.workers[0] != "cpu":
            # cuDNN would round the inputs of convolutions to TF32's ten bits.
            exact = torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            self._torch_settings.enter_context(exact)
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._torch_settings.close()

    def encode(self, path: str, console: Console) -> Tensor:
        blocks = audio.with_progress(self._read(path), self.sample_rate, path, console)
        with self._borrow() as device:
            if torch.get_num_threads() != 1:  # Setting it also discards the compiled kernels.
                torch.set_num_threads(1)
            try:
                return self._encode_on(device, blocks)
            except torch.OutOfMemoryError as error:
                raise UserError(
                    f"{device} ran out of memory. Free it, lower workers or choose another device."
                ) from error

    def _encode_on(self, device: str, blocks: Iterator[Samples]) -> Tensor:
        # Imported late: transformers takes seconds, and a run with only bad clips needs none.
        from voxrecipe.ops.speech_codecs.codec import Codec, load_codec

        with self._loading:
            if device not in self._codecs:
                self._codecs[device] = load_codec(self._info, self._folder, device)
            codec: Codec = self._codecs[device]
        return codec.encode(blocks)
