"""Check and run GGUF speaker encoders in C++, on ggml. Needs no PyTorch."""

from voxrecipe.cpp_check.build import NOT_BUILT, BuildInfo, NotBuiltError, build_info, is_built
from voxrecipe.cpp_check.checks import Check, FileReport, LayerError, verify
from voxrecipe.cpp_check.encoder import Encoder, ModelError
from voxrecipe.cpp_check.reference import Probe, Reference

__all__ = [
    "NOT_BUILT",
    "BuildInfo",
    "Check",
    "Encoder",
    "FileReport",
    "LayerError",
    "ModelError",
    "NotBuiltError",
    "Probe",
    "Reference",
    "build_info",
    "is_built",
    "verify",
]
