"""Turn the exception that ended a step into a message that names the file and the cause."""

import errno
import io
import resource
import shutil
import traceback
from contextlib import suppress
from pathlib import Path

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.encoding import locale_fault
from voxrecipe.runner.contract.errors import (
    NO_ROOM,
    UserError,
    causes,
    describe_os_error,
    error_number,
)
from voxrecipe.runner.engine.layout import StepFolder
from voxrecipe.runner.engine.outputs import all_files

_NEARLY_FULL_BYTES = 1 << 16
_CLOCK_TICK_SECONDS = 0.02


def describe_failure(error: BaseException, folder: StepFolder, started: float) -> str:
    """Only a fault in the code leaves a traceback, and it goes to a file."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted. Run the same command again to go on."
    if isinstance(error, UserError):
        return str(error)
    if failed_write := _failed_write(error, folder, started):
        return describe_os_error(failed_write)
    if isinstance(error, OSError):
        error.filename = error.filename or (error.errno and _open_file(error))
        return describe_os_error(error)
    if fault := locale_fault(error):
        return fault
    summary = f"unexpected {type(error).__name__}: {error}"
    try:
        folder.error_log.write_text(printable("".join(traceback.format_exception(error))), "utf-8")
    except OSError:
        return summary
    return f"{summary}\nThe details are in {folder.error_log}"


def _failed_write(error: BaseException, folder: StepFolder, started: float) -> OSError | None:
    """torch, numpy and libsndfile report a lack of room in words of their own, or not at all."""
    for cause in causes(error):
        if (code := error_number(cause, NO_ROOM)) in NO_ROOM:
            if not isinstance(cause, OSError):
                return OSError(code, "", _last_written(folder, started))
            if cause.filename:
                return cause
            return OSError(code, "", _open_file(cause) or _last_written(folder, started))
    if isinstance(error, OSError) and error.errno:
        return None
    return _lack_of_room(_last_written(folder, started))


def _lack_of_room(file: Path) -> OSError | None:
    """The error that a further write to `file` would meet, where the file system shows one."""
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    with suppress(OSError):
        if file.is_file() and 0 <= limit <= file.stat().st_size:
            return OSError(errno.EFBIG, "", str(file))
        disk = shutil.disk_usage(file)
        if disk.total and disk.free < _NEARLY_FULL_BYTES:  # A cloud drive may report no size.
            return OSError(errno.ENOSPC, "", str(file))
    return None


def _open_file(error: BaseException) -> str | None:
    """The file that the failing function had opened for writing."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for value in reversed([each for frame in frames[-1:] for each in frame.f_locals.values()]):
        with suppress(AttributeError, ValueError):
            is_file = isinstance(value, io.IOBase)
            if is_file and set(value.mode) & set("wax+") and isinstance(value.name, str | Path):
                return str(value.name)
    return None


def _last_written(folder: StepFolder, started: float) -> Path:
    """The step's newest file, or its folder if it has written none since `started`."""
    # Files are stamped by a coarse clock. Of those in one tick, the largest hit the limit.
    found = {folder.path: (started - _CLOCK_TICK_SECONDS, 0)}
    for root in (folder.staging, folder.pending, folder.work):
        for name in all_files(root):
            with suppress(OSError):
                status = (root / name).stat()
                found[root / name] = status.st_mtime, status.st_size
    return max(found, key=found.__getitem__)
