"""Checking a file, and the records that come of it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from voxrecipe.cpp_check.build import require_build
from voxrecipe.cpp_check.reference import Reference

if TYPE_CHECKING:
    from voxrecipe.cpp_check import _native


class Check(msgspec.Struct, frozen=True):
    id: str
    status: Literal["pass", "warn", "fail"]
    subject: str
    """A tensor, key or layer. Empty for the file as a whole."""
    message: str


class LayerError(msgspec.Struct, frozen=True):
    layer: str
    error: float
    """The relative L2 distance from PyTorch on the worst probe. Infinite if beyond compare."""
    tolerance: float


class TensorError(msgspec.Struct, frozen=True):
    tensor: str
    source: str
    """What the checkpoint calls it."""
    type: str
    error: float
    """The relative L2 distance from its source. Infinite if beyond compare."""
    tolerance: float
    proved: bool


class Coverage(msgspec.Struct, frozen=True):
    """How many of a file's tensors the checkpoint accounts for, and the reverse."""

    proved: int
    wrong: int
    unexplained: int
    missing: int
    """The checkpoint's tensors that are in none of the model's files."""
    absent_parts: list[str]
    """Such as "talker". Their tensors count as missing."""


class FileReport(msgspec.Struct, frozen=True):
    path: str
    ok: bool
    checks: list[Check]
    evidence: Literal["checkpoint", "stored_probe", "none"]
    """What the numbers were compared with. With "none", `ok` vouches for the structure alone."""
    layers: list[LayerError]
    text: str
    """The warnings, the failures and the verdict, as the terminal shows them."""
    layout: str | None = None
    """How a GGUF file spells the encoder: "voxrecipe", "llama.cpp", "spk_enc" and so on."""
    coverage: Coverage | None = None
    tensors: list[TensorError] = []
    """With a checkpoint, from the largest error down."""

    def to_builtins(self) -> dict[str, Any]:
        """As `verify --json` gives it."""
        # JSON has no infinity. msgspec writes null for it, where `json` would write no JSON.
        fields = msgspec.json.decode(msgspec.json.encode(msgspec.structs.replace(self, path="")))
        del fields["text"]
        return {**fields, "path": self.path}


Path = str | os.PathLike[str]


def verify(path: Path, **options: Any) -> FileReport:
    """Check one GGUF file, with the options of `verify_together`."""
    return verify_together([path], **options)[0]


def verify_together(
    paths: Sequence[Path],
    *,
    checkpoint: Path | None = None,
    complete: bool = False,
    reference: Reference | None = None,
    strict: bool = False,
    max_error: float | None = None,
    encoder_only: bool = False,
) -> list[FileReport]:
    """Check the GGUF files of one model. Whatever is wrong with them is reported, never raised.

    Every tensor is compared with `checkpoint`, a safetensors file or its folder. With `complete`,
    a tensor of either side that has no counterpart fails. With `strict`, warnings fail.

    The rest is for a speaker encoder: `reference` is what PyTorch computes, `max_error` a budget
    for the embedding's relative L2 error, and `encoder_only` leaves the other tensors unread.
    """
    if checkpoint == "":
        raise ValueError("checkpoint is empty. Give a path, or None to compare with nothing")
    require_build()
    from voxrecipe.cpp_check import _native

    names, source = [os.fsencode(path) for path in paths], os.fsencode(checkpoint or "")
    reports = _native.check_files(
        names, strict, max_error, reference, encoder_only, source, complete
    )
    return [report_of(*pair) for pair in zip(paths, reports, strict=True)]


def report_of(path: Path, report: _native.Report) -> FileReport:
    fields = {name: getattr(report, name, None) for name in FileReport.__struct_fields__}
    fields |= {"layout": report.layout or None, "path": ""}
    # A path need not be valid Unicode, which `convert` asks of a string.
    converted = msgspec.convert(fields, FileReport, from_attributes=True)
    return msgspec.structs.replace(converted, path=os.fspath(path))
