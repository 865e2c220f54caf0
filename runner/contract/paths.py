"""Paths as people write them."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from voxrecipe.runner.contract.errors import UsageError

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".bin", ".ckpt", ".gguf", ".json", ".onnx", ".pt", ".pth", ".safetensors")


def absolute(text: str, folder: Path) -> Path:
    return Path(os.path.abspath(folder / os.path.expanduser(text)))


def is_hub_id(text: str, folder: Path = Path()) -> bool:
    """`owner/name`, unless it is a path that exists or one that was evidently mistyped.

    `hf://owner/name/file` names one file on the hub.
    """
    if text.startswith("hf://"):
        return True
    if not _HUB_ID.fullmatch(text) or text.endswith(_FILE_SUFFIXES):
        return False
    return not os.path.exists(folder / text)


def not_found(path: Path) -> str:
    """Say that `path` is missing, and suggest a neighbour of its first missing part."""
    missing = path
    while missing != missing.parent and not os.path.exists(missing.parent):
        missing = missing.parent
    try:
        close = get_close_matches(missing.name, os.listdir(missing.parent), n=1)
    except (OSError, ValueError):
        close = []
    if close and close[0] != missing.name:
        return f'{path} does not exist. Did you mean "{missing.with_name(close[0])}"?'
    return f"{path} does not exist. Check the path, and that its drive is mounted."


def require_paths(paths: Iterable[str | Path]) -> None:
    """For a command: refuse to start unless all of its inputs exist."""
    if missing := [path for path in paths if not os.path.exists(path)]:
        raise UsageError("\n".join(not_found(Path(path)) for path in missing))
