"""Paths as plain strings with `/`, because a million `Path` objects cost seconds."""

import errno
import os
import re
import stat
from pathlib import Path

from voxrecipe.ops.kinds import AUDIO_SUFFIXES

AUDIO_FOLDERS = ("wavs", "wav", "audio", "clips")
"""Names that say what a folder holds, not who speaks. An id leaves them out."""

_SPLIT = "(train|test|val|dev|eval)(ing|id|idation|uation)?([-_.].*)?"
PART = r"(part|shard|chunk|batch|dis[ck]|vol|volume|archive|data)[-_. ]?\d+"
_NO_SPEAKER = re.compile("|".join([*AUDIO_FOLDERS, "data", _SPLIT, PART]), re.IGNORECASE)
_AUDIO_PREFIXES = tuple(f"{name}/" for name in AUDIO_FOLDERS)


def read_bytes(path: str | Path, most: int = -1) -> bytes:
    """Refuses a FIFO or a device, where a plain `open` would wait for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    with open(path, "rb", buffering=0) as file:
        return file.read(most)


def suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def is_audio(path: str) -> bool:
    return suffix(path) in AUDIO_SUFFIXES


def stem(path: str) -> str:
    """`path` without its audio suffix. Any other dot belongs to the name."""
    dot = path.rfind(".")
    return path[:dot] if path[dot:].lower() in AUDIO_SUFFIXES else path


def folder_of(path: str) -> str:
    """The folder with its last `/`, ready to be a prefix: empty at the root."""
    return path[: path.rfind("/") + 1]


def name_of(path: str) -> str:
    return path[path.rfind("/") + 1 :]


def may_be_speaker(folder: str) -> bool:
    """False for VoxCeleb's `wav`, a split such as `train-clean-100`, or a part such as `disc2`."""
    return not _NO_SPEAKER.fullmatch(folder)


def short_id(path: str) -> str:
    """The id that a clip gets unless another clip would get the same."""
    if path.startswith("/"):
        path = "/".join(path.split("/")[-2:])
    return stem(path.partition("/")[2] if path.startswith(_AUDIO_PREFIXES) else path)


def unique_ids(files: list[str]) -> list[str]:
    """The short id of each file, or its whole path where files would share one.

    So `a.wav` beside `a.flac` keeps its suffix, and only a file listed twice repeats an id.
    """
    ids = list(map(short_id, files))
    if len(set(ids)) == len(ids):
        return ids
    owners = dict(zip(ids, files, strict=True))
    shared = {clip for clip, path in zip(ids, files, strict=True) if owners[clip] != path}
    return [
        path.lstrip("/") if clip in shared else clip for clip, path in zip(ids, files, strict=True)
    ]
