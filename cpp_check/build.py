"""Whether this installation has the C++, and what it was compiled for."""

from importlib.util import find_spec

import msgspec

NOT_BUILT = (
    "needs the C++ part of voxrecipe, which this installation leaves out. "
    "With a C++17 compiler at hand, install voxrecipe again without VOXRECIPE_NO_CPP."
)


class NotBuiltError(ImportError):
    """voxrecipe was installed with VOXRECIPE_NO_CPP=1."""


class BuildInfo(msgspec.Struct, frozen=True):
    ggml_version: str
    cpu_features: list[str]
    """What ggml was compiled to use, such as AVX2. The build runs only on CPUs that have them."""


def is_built() -> bool:
    return find_spec("voxrecipe.cpp_check._native") is not None


def require_build() -> None:
    if not is_built():
        raise NotBuiltError(f"Checking or running a GGUF file {NOT_BUILT}")


def build_info() -> BuildInfo:
    require_build()
    from voxrecipe.cpp_check import _native

    return BuildInfo(*_native.build_info())
