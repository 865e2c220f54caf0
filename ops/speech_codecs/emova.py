"""EMOVA, whose old dependencies confine it to worker processes in an environment of its own."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.emova_process import EmovaProcess
from voxrecipe.ops.speech_codecs.tokenizer import Tokenizer, WorkerFault
from voxrecipe.runner.api import UserError, available_cores

CORES_EACH = 4
"""Each worker holds a model of its own, so one for every core would exhaust memory."""

_SUSPICIOUS_FAULTS = 3


class EmovaTokenizer(Tokenizer[EmovaProcess]):
    def __init__(
        self,
        info: TokenizerInfo,
        folder: Path,
        devices: Sequence[str],
        *,
        python: str,
        timeout: float,
        logs: Path,
    ) -> None:
        threads = max(1, available_cores() // len(devices))
        workers = [
            EmovaProcess(python, folder, device, threads, logs / f"worker-{number}.log")
            for number, device in enumerate(devices)
        ]
        super().__init__(workers, info.sample_rate)
        self._timeout = timeout
        self._faults_in_a_row = dict.fromkeys(workers, 0)

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        for worker in self.workers:
            worker.kill()

    def encode(self, path: str) -> Tensor:
        with self._as_wav(path) as wav, self._borrow() as worker:
            try:
                codes = self._ask(worker, wav)
            except WorkerFault:
                self._stop_if_closed()
                self._faults_in_a_row[worker] += 1
                if self._faults_in_a_row[worker] % _SUSPICIOUS_FAULTS == 0:
                    self._restart_and_test(worker)
                raise
            self._faults_in_a_row[worker] = 0
        return torch.tensor([codes], dtype=torch.int64)

    def _ask(self, worker: EmovaProcess, wav: str) -> list[int]:
        if not (codes := worker.encode(wav, self._timeout)):
            raise WorkerFault("the tokenizer gave no tokens")
        return codes

    def _restart_and_test(self, worker: EmovaProcess) -> None:
        """Tell a run of bad clips from a fault that would fail all the others too."""
        worker.kill()
        tone = (0.1 * np.sin(np.arange(self.sample_rate) / 10)).astype(np.float32)
        try:
            with self._temporary_wav(tone) as wav:
                self._ask(worker, wav)
        except WorkerFault as fault:
            raise UserError(
                f"The tokenizer fails on every clip, a test tone included: {fault}. "
                f"See {worker.log}."
            ) from fault

    @contextmanager
    def _as_wav(self, path: str) -> Iterator[str]:
        blocks = self._read(path)
        if path.lower().endswith(".wav"):
            deque(blocks, maxlen=0)  # A fault may lie anywhere in the file.
            # Left to EMOVA's own resampler, a WAV gets the tokens that existing caches hold.
            yield path
        else:
            with self._temporary_wav(np.concatenate(list(blocks))) as wav:
                yield wav

    @contextmanager
    def _temporary_wav(self, samples: audio.Samples) -> Iterator[str]:
        with TemporaryDirectory(prefix="voxrecipe-") as folder:
            wav = Path(folder, "clip.wav")
            audio.write(wav, samples, self.sample_rate)
            yield str(wav)
