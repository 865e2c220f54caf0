"""Checking a file, and the records that come of it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Literal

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


def verify(
    path: str | os.PathLike[str],
    *,
    reference: Reference | None = None,
    strict: bool = False,
    max_error: float | None = None,
    encoder_only: bool = False,
) -> FileReport:
    """Check a GGUF speaker encoder. Whatever is wrong with the file is reported, never raised.

    With `strict`, warnings fail. `max_error` is a budget for the embedding's relative L2 error.
    With `encoder_only`, the other tensors of a port's file are not scanned.
    """
    return report_of(path, check_file(path, reference, strict, max_error, encoder_only))


def report_of(path: str | os.PathLike[str], checked: _native.Checked) -> FileReport:
    report = checked.report
    return FileReport(
        os.fspath(path),
        report.ok,
        msgspec.convert(report.checks, list[Check], from_attributes=True),
        report.evidence,
        msgspec.convert(report.layers, list[LayerError], from_attributes=True),
        report.text,
        report.layout or None,
    )


def check_file(
    path: str | os.PathLike[str],
    reference: Reference | None = None,
    strict: bool = False,
    max_error: float | None = None,
    encoder_only: bool = False,
) -> _native.Checked:
    require_build()
    from voxrecipe.cpp_check import _native

    return _native.check_file(os.fsencode(path), strict, max_error, reference, encoder_only)
