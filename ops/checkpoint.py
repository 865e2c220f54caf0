"""Our checkpoint folder, and what can be told of a foreign checkpoint without loading it."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from voxrecipe.ops.models.hub import locate_model
from voxrecipe.runner.api import Step, UserError, decode_versioned, replacing

FORMAT_VERSION = 1
INFO_FILE = "voxrecipe.json"
WEIGHTS_FILE = "model.safetensors"
CONFIG_FILE = "config.json"
"""Belongs to Coqui, transformers or Qwen3-TTS, whichever also reads the folder."""
SHARD_INDEX_FILE = "model.safetensors.index.json"

_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".pth.tar", ".bin", ".ckpt")
_HEAD_BYTES = 16 << 20
T = TypeVar("T")


class CheckpointInfo(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `voxrecipe.json`."""

    version: int = FORMAT_VERSION
    task: str
    """The name of the model's family."""
    model: dict[str, Any]
    """The model's configuration. For a speaker encoder, the fields of `EcapaConfig`."""
    extras: dict[str, Any] = {}
    """What else the task needs to use or continue the model: speakers, text rules and the like."""


class _ShardIndex(msgspec.Struct):
    weight_map: dict[str, str]


def write_info(folder: Path, info: CheckpointInfo) -> None:
    with replacing(folder / INFO_FILE) as partial:
        partial.write_bytes(msgspec.json.format(msgspec.json.encode(info)) + b"\n")


def read_info(path: Path) -> CheckpointInfo | None:
    """The record of our checkpoint, given its folder or its weights file. None if it is foreign."""
    file = (path.parent if path.name in (WEIGHTS_FILE, INFO_FILE) else path) / INFO_FILE
    if not file.is_file():
        return None
    with _reading(file) as content:
        return decode_versioned(file, content, CheckpointInfo, FORMAT_VERSION)


def read_foreign_config(path: Path) -> dict[str, Any]:
    """The `config.json` in the folder `path` or beside the file `path`. Empty if there is none."""
    file = folder_of(path) / CONFIG_FILE
    return read_json(file, dict[str, Any]) if file.is_file() else {}


def read_shard_index(path: Path) -> dict[str, str]:
    """Each tensor's file, if `path` is a sharded model's folder, index or shard. Else empty."""
    file = folder_of(path) / SHARD_INDEX_FILE
    if not file.is_file():
        return {}
    shards = read_json(file, _ShardIndex).weight_map
    return shards if path.is_dir() or path == file or path.name in shards.values() else {}


def folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def locate_description(name: str, step: Step | None = None) -> Path:
    """The path `name`, or a snapshot of the hub model `name` that need not hold its weights."""
    return locate_model(name, [INFO_FILE, CONFIG_FILE, SHARD_INDEX_FILE], step=step)


def holds_tensor(path: Path, *names: str) -> bool:
    """Whether a weights file has a tensor whose name contains one of `names`. It loads none."""
    head = _head_of(path)
    return any(name.encode() in head for name in names)


def _head_of(path: Path) -> bytes:
    with suppress(OSError, zipfile.BadZipFile, StopIteration):
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                return file.read(_HEAD_BYTES)
        with zipfile.ZipFile(path) as archive:
            pickled = next(each for each in archive.namelist() if each.endswith("data.pkl"))
            return archive.open(pickled).read(_HEAD_BYTES)
    return b""


def sibling_files(path: Path) -> list[Path]:
    """What any family may read beside a checkpoint that is given as one file."""
    names = {INFO_FILE, CONFIG_FILE, SHARD_INDEX_FILE}
    with suppress(UserError):  # The step says what is wrong with the index.
        names.update(read_shard_index(path).values())
    if path.suffix == ".json":  # It stands for its folder.
        is_usual = path.with_name(WEIGHTS_FILE).is_file()
        names.update([WEIGHTS_FILE] if is_usual else (f.name for f in weights_in(path.parent)))
    return [path.parent / name for name in sorted(names)]


def weights_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.name.endswith(_WEIGHTS_SUFFIXES))


def read_json(file: Path, shape: type[T]) -> T:
    with _reading(file) as content:
        # Coqui writes Infinity, which only the standard parser accepts.
        return msgspec.convert(json.loads(content), shape)


@contextmanager
def _reading(file: Path) -> Iterator[bytes]:
    try:
        yield file.read_bytes()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UserError(f"{file}: cannot be read ({error}). Repair or restore it.") from error
