"""Reading a great many files in several processes. Threads would only hand the GIL around.

multiprocessing cannot serve: its workers run the caller's script again, or inherit its locks.
"""

import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue

from voxrecipe.runner.contract.errors import UserError
from voxrecipe.runner.contract.files import available_cores
from voxrecipe.runner.contract.pool import Report, map_threads
from voxrecipe.runner.store import file_reading

FEWEST_FILES = 50_000
"""Fewer do not repay starting the processes."""
_PROCESSES_A_CORE, _MOST_PROCESSES = 4, 32  # A network drive keeps them waiting most of the time.
_FILES_AT_ONCE = 256


def read_on_all_cores(
    read: Callable[[str], str],
    paths: Sequence[str],
    report: Report[str],
    stop: threading.Event,
) -> list[str]:
    """`map_threads`, for a function of `file_reading`."""
    if len(paths) < FEWEST_FILES:
        return map_threads(read, paths, report=report, stop=stop)
    readers = [_start() for _ in range(min(_PROCESSES_A_CORE * available_cores(), _MOST_PROCESSES))]
    idle: SimpleQueue[subprocess.Popen[bytes]] = SimpleQueue()
    for reader in readers:
        idle.put(reader)

    def ask(first: int) -> list[str]:
        reader = idle.get()
        assert reader.stdin and reader.stdout
        try:
            pickle.dump((read.__name__, paths[first : first + _FILES_AT_ONCE]), reader.stdin)
            reader.stdin.flush()
            return list(pickle.load(reader.stdout))
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            if stop.is_set():  # Slurm and systemd signal every process at once.
                raise KeyboardInterrupt from None
            raise UserError(
                f"the process that was reading {paths[first]} and the files after it has ended. "
                "Check that memory has not run out, and run again."
            ) from error
        finally:
            idle.put(reader)

    def report_files(chunks: list[tuple[int, list[str]]]) -> None:
        report([each for at, found in chunks for each in enumerate(found, at * _FILES_AT_ONCE)])

    def kill_all() -> None:
        for reader in readers:
            reader.kill()

    try:
        starts = range(0, len(paths), _FILES_AT_ONCE)
        chunks = map_threads(
            ask, starts, len(readers), report=report_files, stop=stop, cancel=kill_all
        )
    finally:
        for reader in readers:
            with suppress(BrokenPipeError):
                reader.communicate()
    return [result for chunk in chunks for result in chunk]


def _start() -> subprocess.Popen[bytes]:
    options = ["-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}"]  # It must encode names as we do.
    return subprocess.Popen(
        [sys.executable, *options, file_reading.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # Ctrl-C is for the runner alone.
    )
