"""Reading tensors from files that nobody has vouched for."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from voxrecipe.runner.api import UserError

_REFUSED_CLASS = re.compile(r"GLOBAL ([\w.]+)")
_DEEPEST_NESTING = 3
# Lightning pickles its paths. A pure path is only text, and loads on any system.
_PATH_CLASSES: Any = [
    (PurePosixPath, f"{module}.{name}")
    for module in ("pathlib", "pathlib._local")
    for name in ("PosixPath", "WindowsPath")
]
_LOADING = threading.Lock()
"""torch keeps one list of allowed classes for the whole process."""


def load_pickle(path: Path) -> Any:
    """`torch.load` onto the CPU, running none of the file's code."""
    try:
        with _LOADING, torch.serialization.safe_globals(_PATH_CLASSES):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # An unpickler fed other bytes can raise nearly anything.
        if refused := _REFUSED_CLASS.search(str(error)):
            raise UserError(
                f"{path}: holds a pickled {refused[1]}, and loading that could run any code. "
                "Load the file where you trust it, and save the tensors alone: "
                'torch.save(model.state_dict(), "weights.pt")'
            ) from error
        reason = error.strerror if isinstance(error, OSError) else type(error).__name__
        raise _unreadable(path, "PyTorch", reason) from error


def read_tensors(path: Path, wanted: Callable[[str], bool] = lambda _: True) -> dict[str, Tensor]:
    """The wanted tensors of a safetensors or PyTorch file. Nested names are joined by dots."""
    if path.suffix.lower() != ".safetensors":
        content = load_pickle(path)
        if isinstance(content, Mapping):
            content = content.get("state_dict", content)
        return {name: tensor for name, tensor in _flatten(content) if wanted(name)}
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in filter(wanted, file.keys())}
    except (OSError, SafetensorError) as error:
        raise _unreadable(path, "safetensors", error) from error


def rewrite_as_safetensors(files: list[Path], target: Path) -> None:
    tensors = (pair for file in files for pair in read_tensors(file).items())
    # Copies, since safetensors refuses tensors that share memory, as tied ones do.
    save_file({name: tensor.contiguous().clone() for name, tensor in tensors}, target)


def _flatten(content: object, *parents: str) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield ".".join(parents), content
    elif isinstance(content, Mapping) and len(parents) < _DEEPEST_NESTING:
        for key, value in content.items():
            yield from _flatten(value, *parents, str(key))


def _unreadable(path: Path, kind: str, reason: object) -> UserError:
    return UserError(
        f"{path}: not a readable {kind} file ({reason}). "
        "If it was cut short, or is a Git LFS pointer, fetch it again."
    )
