"""One EMOVA worker process, started on demand and again after it is lost."""

import json
import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO

from voxrecipe.ops.speech_codecs.tokenizer import WorkerFault
from voxrecipe.runner.api import UserError

_SCRIPT = Path(__file__).with_name("emova_worker.py")
_LOADING_SECONDS = 900


class EmovaProcess:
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
        with suppress(BrokenPipeError):  # Its reply, or the lack of one, tells what happened.
            self._process.stdin.write(json.dumps(wav).encode() + b"\n")
            self._process.stdin.flush()
        return self._receive(timeout)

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
                '"python" must name the interpreter of an environment that has EMOVA installed.'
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
