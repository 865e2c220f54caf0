"""Speaker embeddings through ggml."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from voxrecipe.cpp_check.build import require_build
from voxrecipe.cpp_check.checks import FileReport, report_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


class ModelError(ValueError):
    """The file fails `verify`."""

    def __init__(self, report: FileReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return f"{self.report.path}\n{self.report.text.rstrip()}"


class Encoder:
    """A GGUF speaker encoder that has passed `verify`, or else raises ModelError.

    Of a port's file, only the encoder is read.

    It takes mono floats in [-1, 1] at `sample_rate`, and raises ValueError for audio that it
    cannot use. It releases the GIL. Calls to one encoder take turns, so give each thread its own.
    """

    def __init__(self, path: str | os.PathLike[str], *, threads: int = 1) -> None:
        require_build()
        from voxrecipe.cpp_check import _native

        checked = _native.load_encoder(os.fsencode(path))
        self.report = report_of(path, checked.report)
        if (native := checked.encoder) is None:
            raise ModelError(self.report)
        self._native = native
        self.threads = threads
        self.sample_rate = native.sample_rate
        self.embedding_dim = native.embedding_dim
        self.min_samples = native.min_samples
        self.max_samples = native.max_samples

    def embed(self, samples: ArrayLike) -> NDArray[np.float32]:
        """The voice vector, which is not normalised."""
        return self._native.embed(_mono(samples), self.threads)

    def trace(self, samples: ArrayLike, *, in_f32: bool = False) -> dict[str, NDArray[np.float32]]:
        """`mel`, `blocks.N`, `mfa`, `asp` and `embedding`, each as `[channels, frames]`.

        `in_f32` widens the weights first, so that no activation is rounded.
        """
        return self._native.trace(_mono(samples), self.threads, in_f32)


def _mono(samples: ArrayLike) -> NDArray[np.float32]:
    import numpy as np

    array = np.asarray(samples)
    # Stereo or 16-bit integers would convert without complaint, and give another voice.
    if array.ndim != 1 or array.dtype.kind != "f":
        raise ValueError(
            f"the audio is {array.dtype} of shape {list(array.shape)}; "
            "expected one channel of floats in [-1, 1]"
        )
    return array.astype(np.float32, copy=False)
