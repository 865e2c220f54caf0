"""Other programs' runtimes, each in a process of its own.

sherpa-onnx ends its process on a bad file, and Piper's licence stays with its own.
"""

import subprocess
import sys
from importlib.metadata import PackageNotFoundError, version

_MOST_SECONDS = 300


def installed_version(distribution: str) -> str | None:
    try:
        return version(distribution)
    except PackageNotFoundError:
        return None


def run_module(module: str, *arguments: str, folder: str, stdin: bytes | None = None) -> bytes:
    """Returns its standard output, or raises ChildProcessError with its last words.

    Give an empty `folder` to run in: `-m` would import from whatever lies in the user's.
    """
    command = [sys.executable, "-m", module, *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, input=stdin, capture_output=True, timeout=_MOST_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise ChildProcessError(f"no answer in {_MOST_SECONDS} s") from None
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ChildProcessError(f"{last_line} (exit status {done.returncode})")
    return done.stdout
