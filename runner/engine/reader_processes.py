"""Reading a great many files in several processes. Threads would only hand the GIL around.

multiprocessing cannot serve: its workers run the caller's script again, or inherit its locks.
"""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from queue import SimpleQueue
from typing import TypeVar

from voxrecipe.runner.contract.errors import UserError
from voxrecipe.runner.contract.files import available_cores
from voxrecipe.runner.contract.pool import in_batches
from voxrecipe.runner.engine import file_reading

R = TypeVar("R")

FEWEST_FILES = 50_000
"""Fewer do not repay starting the processes."""
_PROCESSES_A_CORE, _MOST_PROCESSES = 4, 32  # A network drive keeps them waiting most of the time.
_FILES_AT_ONCE = 256


def read_on_all_cores(
    read: Callable[[Sequence[str]], Iterable[R]],
    paths: Sequence[str],
    take: Callable[[int, R], None],
    report: Callable[[int], None],
    stop: threading.Event,
) -> None:
    """`read` is a function of `file_reading`, and `take` gets each path's index and result.

    `report` hears how many more are done, and may raise to stop.
    """
    idle: SimpleQueue[_Reader] = SimpleQueue()

    def ask(first: int) -> list[R]:
        reader = idle.get()
        try:
            return reader.ask(read, paths[first : first + _FILES_AT_ONCE])
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            if stop.is_set():  # Slurm and systemd signal every process at once.
                raise KeyboardInterrupt from None
            raise UserError(
                f"the process that was reading {paths[first]} and the files after it has ended. "
                "Check that memory has not run out, and run again."
            ) from error
        finally:
            idle.put(reader)

    readers: list[_Reader] = []
    with ExitStack() as cleanup:
        for _ in range(min(_PROCESSES_A_CORE * available_cores(), _MOST_PROCESSES)):
            readers.append(cleanup.enter_context(closing(_Reader())))
            idle.put(readers[-1])
        batches = in_batches(ask, range(0, len(paths), _FILES_AT_ONCE), len(readers))
        cleanup.callback(batches.close)
        for reader in readers:  # Before the threads are awaited, which may be on large files.
            cleanup.callback(reader.process.kill)
        for batch in batches:
            for first, results in batch:
                for index, result in enumerate(results, first):
                    take(index, result)
            report(sum(len(results) for _, results in batch))


class _Reader:
    def __init__(self) -> None:
        # It must encode file names as we do.
        options = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]
        self.process = subprocess.Popen(
            [sys.executable, *options, file_reading.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the runner alone.
        )

    def ask(self, read: Callable[[Sequence[str]], Iterable[R]], paths: Sequence[str]) -> list[R]:
        assert self.process.stdin and self.process.stdout
        pickle.dump((read.__name__, paths), self.process.stdin)
        self.process.stdin.flush()
        results: list[R] = pickle.load(self.process.stdout)
        return results

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self.process.communicate()
