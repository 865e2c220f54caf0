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


def verify(
    path: str | os.PathLike[str],
    *,
    reference: Reference | None = None,
    strict: bool = False,
    max_error: float | None = None,
) -> FileReport:
    """Check a GGUF speaker encoder. Whatever is wrong with the file is reported, never raised.

    With `strict`, warnings fail. `max_error` is a budget for the embedding's relative L2 error.
    """
    return report_of(path, check_file(path, reference, strict, max_error))


def report_of(path: str | os.PathLike[str], checked: _native.Checked) -> FileReport:
    report = checked.report
    return FileReport(
        os.fspath(path),
        report.ok,
        msgspec.convert(report.checks, list[Check], from_attributes=True),
        report.evidence,
        msgspec.convert(report.layers, list[LayerError], from_attributes=True),
        report.text,
    )


def check_file(
    path: str | os.PathLike[str],
    reference: Reference | None = None,
    strict: bool = False,
    max_error: float | None = None,
) -> _native.Checked:
    require_build()
    from voxrecipe.cpp_check import _native

    return _native.check_file(os.fsencode(path), strict, max_error, reference)
