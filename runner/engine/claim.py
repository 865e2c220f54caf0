"""One run at a time in an output folder, on any file system.

Cloud drives and some NFS mounts ignore `flock`, so the claim is a file that its owner keeps
touching. It lapses when the owner is a dead process here, or has been silent for a minute.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from voxrecipe.runner.contract.console import Console
from voxrecipe.runner.contract.errors import UsageError, writing

HEARTBEAT_SECONDS = 5
EXPIRY_SECONDS = 60
_WRITING_SECONDS = 1


class Owner(msgspec.Struct, frozen=True):
    host: str
    pid: int
    started: float
    """Tells the process from a later one with the same id."""
    folder: bytes = b""
    """Where the claim was made, since it comes along when the folder is copied."""


def _process(pid: int) -> Owner | None:
    import psutil

    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        # Counted from boot, since the wall clock may be adjusted between two readings.
        started = round(process.create_time() - psutil.boot_time(), 1)
    except psutil.NoSuchProcess:
        return None
    return Owner(socket.gethostname(), pid, started)


def holder(path: Path) -> str | None:
    """Who holds the claim at `path`, in words, if it has not lapsed."""
    try:
        silent_for = time.time() - path.stat().st_mtime
        owner = msgspec.json.decode(path.read_bytes(), type=Owner)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        if not 0 <= silent_for < _WRITING_SECONDS:
            return None
        time.sleep(_WRITING_SECONDS / 5)  # Its owner is still writing it, or died doing so.
        return holder(path)
    if _original(owner, path):
        return None
    if owner.host == socket.gethostname():
        alive = _process(owner.pid)
        return f"process {owner.pid}" if alive and abs(alive.started - owner.started) < 1 else None
    if silent_for < EXPIRY_SECONDS:
        lapse = (
            "if that machine is gone, or this folder is a copy of that run's, "
            f"this lapses in {EXPIRY_SECONDS - silent_for:.0f} s"
        )
        return f"process {owner.pid} on {owner.host}; {lapse}"
    return None


def _original(owner: Owner, path: Path) -> Path | None:
    """The output folder that the claim at `path` was copied from, if it was."""
    if owner.folder and owner.host == socket.gethostname():
        made_in = Path(os.fsdecode(owner.folder))
        with contextlib.suppress(OSError):
            # Not the device too: one share may be mounted in two places.
            if (
                made_in != path.parent.resolve()
                and made_in.stat().st_ino != path.parent.stat().st_ino
            ):
                return made_in.parent
    return None


@contextlib.contextmanager
def claimed(path: Path, console: Console) -> Iterator[None]:
    with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
        if original := _original(msgspec.json.decode(path.read_bytes(), type=Owner), path):
            console.say(
                f"{path.parents[1]} was copied from {original} in the middle of a run. "
                "What had finished by then is kept, and the original is left alone."
            )
    this_process = _process(os.getpid())
    assert this_process is not None
    folder = os.fsencode(path.parent.resolve())
    identity = msgspec.json.encode(msgspec.structs.replace(this_process, folder=folder))
    _take(path, identity)
    released = threading.Event()

    def keep_alive() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(path)

    threading.Thread(target=keep_alive, daemon=True).start()
    try:
        yield
    finally:
        released.set()
        with contextlib.suppress(FileNotFoundError):
            if path.read_bytes() == identity:
                path.unlink()


def _take(path: Path, identity: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    contested = False
    while True:
        with contextlib.suppress(FileExistsError), writing(path), path.open("xb") as file:
            file.write(identity)
            if not contested:
                return
        # Two runs may clear the same lapsed claim, the slower one removing the other's new one.
        time.sleep(0.1)
        with contextlib.suppress(FileNotFoundError):
            if contested and path.read_bytes() == identity:
                return
        if who := holder(path):
            raise UsageError(
                f"{path.parents[1]} is in use by another run ({who}). "
                "Wait for it, or choose another --out."
            )
        path.unlink(missing_ok=True)
        contested = True
