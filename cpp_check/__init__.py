"""Check GGUF files, and run speaker encoders, in C++, on ggml. Needs no PyTorch."""

from voxrecipe.cpp_check.build import NOT_BUILT, BuildInfo, NotBuiltError, build_info, is_built
from voxrecipe.cpp_check.checks import (
    Check,
    Coverage,
    FileReport,
    LayerError,
    TensorError,
    verify,
    verify_together,
)
from voxrecipe.cpp_check.encoder import Encoder, ModelError
from voxrecipe.cpp_check.reference import Probe, Reference

__all__ = [
    "NOT_BUILT",
    "BuildInfo",
    "Check",
    "Coverage",
    "Encoder",
    "FileReport",
    "LayerError",
    "ModelError",
    "NotBuiltError",
    "Probe",
    "Reference",
    "TensorError",
    "build_info",
    "is_built",
    "verify",
    "verify_together",
]
