"""The C++ reads only safetensors, so a checkpoint in PyTorch's pickles is rewritten for it."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

HUB_FILES = ("*config.json", "model*.safetensors*", "speech_tokenizer/model*.safetensors*")
"""What the C++ reads of a model on the hub."""
HUB_PICKLES = ("pytorch_model*.bin",)
_SUFFIXES = (".bin", ".pt", ".pth", ".tar", ".ckpt")


@contextmanager
def as_safetensors(path: Path, rewrite: Callable[[list[Path], Path], None]) -> Iterator[Path]:
    """`path`, or if that holds pickles, a temporary copy. `rewrite` makes its weights file."""
    folder = path if path.is_dir() else path.parent
    if not (pickles := _pickles_in(path, folder)):
        yield path
        return
    with TemporaryDirectory() as scratch:
        rewrite(pickles, Path(scratch, "model.safetensors"))
        for settings in folder.glob("*config.json"):
            shutil.copy(settings, scratch)
        yield Path(scratch)


def _pickles_in(path: Path, folder: Path) -> list[Path]:
    if not path.is_dir() and path.suffix != ".json":
        return [] if path.suffix.lower() in (".safetensors", ".gguf") else [path]
    if any(folder.glob("[!.]*.safetensors")):
        return []
    others = [file for file in folder.glob("[!.]*") if file.suffix in _SUFFIXES]
    return sorted(folder.glob(HUB_PICKLES[0])) or (others if len(others) == 1 else [])
