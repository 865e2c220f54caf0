"""EMOVA, or other remote code, in worker processes: it needs an environment of its own."""

import json
import os
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from typing import IO

import numpy as np
import torch

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.mixing import out_of_phase
from voxrecipe.ops.speech_codecs.batching import Deliver
from voxrecipe.ops.speech_codecs.tokenizer import Tokenizer, WorkerFault
from voxrecipe.runner.api import Console, UserError, available_cores

_SCRIPT = Path(__file__).with_name("emova_worker.py")
_LOADING_SECONDS = 900
CORES_EACH = 4
"""Each worker holds a model of its own, so one for every core would exhaust memory."""

_FAULTS_BEFORE_TEST = 3
_TEMPORARY_WAV_RATE = 16000


class EmovaProcess:
    """One worker. It starts on demand, and again after it dies."""

    def __init__(self, python: str, folder: Path, device: str, threads: int, log: Path) -> None:
        self.log = log
        self._command = [python, str(_SCRIPT), str(folder), device]
        self._threads = threads
        self._process: subprocess.Popen[bytes] | None = None
        self._replies: SimpleQueue[bytes] = SimpleQueue()

    def encode(self, wav: str, timeout: float) -> list[int]:
        if self._process is None or self._process.poll() is not None:
            self._start()
        assert self._process and self._process.stdin
        with suppress(BrokenPipeError):  # `_receive` reports a dead worker.
            self._process.stdin.write(json.dumps(wav).encode() + b"\n")
            self._process.stdin.flush()
        if not (codes := self._receive(timeout)):
            raise WorkerFault("the tokenizer gave no tokens")
        return codes

    def kill(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.wait()
            with suppress(BrokenPipeError):
                self._process.stdin.close()

    def _start(self) -> None:
        self.kill()
        try:
            with self.log.open("ab") as log:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=os.environ | {"OMP_NUM_THREADS": str(self._threads)},
                    # Ctrl-C would otherwise reach the worker first, and look like a bad clip.
                    start_new_session=True,
                )
            self._replies = SimpleQueue()
            pipe = self._process.stdout
            threading.Thread(target=_relay, args=(pipe, self._replies), daemon=True).start()
            self._receive(_LOADING_SECONDS)
        except (OSError, WorkerFault) as error:
            self.kill()
            raise UserError(
                f"{self._command[0]} cannot load the tokenizer: {error}. See {self.log}. "
                '"python" must name the interpreter of an environment that can run this model.'
            ) from error

    def _receive(self, timeout: float) -> list[int]:
        try:
            line = self._replies.get(timeout=timeout)
        except Empty:
            self.kill()
            raise WorkerFault(f"the worker gave no answer in {timeout:g} s") from None
        try:
            reply = json.loads(line)
        except ValueError:
            self.kill()
            assert self._process
            raise WorkerFault(f"the worker died with status {self._process.returncode}") from None
        if "error" in reply:
            raise WorkerFault(reply["error"].strip().partition("\n")[0].rstrip("."))
        return list(reply["codes"])


def _relay(pipe: IO[bytes], replies: SimpleQueue[bytes]) -> None:
    with pipe:
        for line in pipe:
            replies.put(line)
    replies.put(b"")


class EmovaTokenizer(Tokenizer[EmovaProcess]):
    def __init__(
        self, folder: Path, devices: Sequence[str], *, python: str, timeout: float, logs: Path
    ) -> None:
        threads = max(1, available_cores() // len(devices))
        workers = [
            EmovaProcess(python, folder, device, threads, logs / f"worker-{number}.log")
            for number, device in enumerate(devices)
        ]
        super().__init__(workers, _TEMPORARY_WAV_RATE)
        self._timeout = timeout
        self._faults_in_a_row = dict.fromkeys(workers, 0)

    def close(self) -> None:
        super().close()
        for worker in self.workers:
            worker.kill()

    def encode(self, path: str, console: Console, deliver: Deliver) -> None:
        with self._as_wav(path) as wav, self._borrow() as worker:
            try:
                codes = worker.encode(wav, self._timeout)
            except WorkerFault:
                self._stop_if_closed()
                self._faults_in_a_row[worker] += 1
                if self._faults_in_a_row[worker] % _FAULTS_BEFORE_TEST == 0:
                    self._restart_and_test(worker)
                raise
            self._faults_in_a_row[worker] = 0
        deliver(torch.tensor([codes], dtype=torch.int64))

    def _restart_and_test(self, worker: EmovaProcess) -> None:
        """Encode a tone, to tell several bad clips from a tokenizer that fails on everything."""
        worker.kill()
        tone = (0.1 * np.sin(np.arange(self.sample_rate) / 10)).astype(np.float32)
        try:
            with self._temporary_wav(tone) as wav:
                worker.encode(wav, self._timeout)
        except WorkerFault as fault:
            raise UserError(
                f"The tokenizer fails on every clip, a test tone included: {fault}. "
                f"See {worker.log}."
            ) from fault

    @contextmanager
    def _as_wav(self, path: str) -> Iterator[str]:
        with self._read(path) as blocks:
            if path.lower().endswith(".wav") and not out_of_phase(path):
                deque(blocks, maxlen=0)  # Decode it all, to find any damage.
                # EMOVA resamples a WAV itself, so its tokens match those in existing caches.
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
