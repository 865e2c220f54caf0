"""What the families that write GGUF share of `verify`: every tensor against the checkpoint."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from voxrecipe import cpp_check
from voxrecipe.cpp_check import FileReport, pickles
from voxrecipe.ops.checkpoint import weights_in
from voxrecipe.ops.families.formats import VerifyOptions
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.runner.api import Problem, Step, param

Complete = Annotated[
    bool,
    param("Fail on any tensor of a GGUF or of the checkpoint that has no counterpart.", added=True),
]


class TensorOptions(VerifyOptions, kw_only=True, frozen=True):
    complete: Complete = False

    def problems(self) -> Iterator[Problem]:
        if self.complete and not self.checkpoint:
            yield Problem("complete needs the checkpoint", "complete")


def ggml_problems() -> list[Problem]:
    return [] if cpp_check.is_built() else [Problem(cpp_check.NOT_BUILT)]


def tensor_verifier(options: TensorOptions, step: Step | None) -> Callable[[str], FileReport]:
    reports = compare(options, options.checkpoint, step, complete=options.complete)
    return reports.__getitem__


def compare(
    options: VerifyOptions, checkpoint: str | None, step: Step | None, **flags: Any
) -> dict[str, FileReport]:
    """Each file's report. `flags` are those of `cpp_check.verify_together`."""
    path = locate_model(checkpoint, pickles.HUB_FILES, step=step) if checkpoint else None
    if checkpoint and path and path.is_dir() and not weights_in(path):
        path = locate_model(checkpoint, pickles.HUB_PICKLES, path.name, step)
    flags |= {"strict": options.strict, "max_error": options.max_error}
    with pickles.as_safetensors(path, _rewrite) if path else nullcontext() as tensors:
        reports = cpp_check.verify_together(options.models, checkpoint=tensors, **flags)
    return dict(zip(options.models, reports, strict=True))


def _rewrite(files: list[Path], target: Path) -> None:
    from voxrecipe.ops.models.tensor_files import rewrite_as_safetensors  # Imports torch.

    rewrite_as_safetensors(files, target)
