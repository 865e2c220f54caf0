from typing import Literal

import numpy as np
from numpy.typing import NDArray

from voxrecipe.cpp_check.reference import Reference

class Check:
    id: str
    status: Literal["pass", "warn", "fail"]
    subject: str
    message: str

class LayerError:
    layer: str
    error: float
    tolerance: float

class TensorError:
    tensor: str
    source: str
    type: str
    error: float
    tolerance: float
    proved: bool

class Coverage:
    proved: int
    wrong: int
    unexplained: int
    missing: int
    absent_parts: list[str]

class Report:
    ok: bool
    evidence: Literal["checkpoint", "stored_probe", "none"]
    checks: list[Check]
    layers: list[LayerError]
    layout: str
    coverage: Coverage | None
    tensors: list[TensorError]
    text: str

class Encoder:
    sample_rate: int
    embedding_dim: int
    min_samples: int
    max_samples: int
    def embed(self, pcm: NDArray[np.float32], threads: int, /) -> NDArray[np.float32]: ...
    def trace(
        self, pcm: NDArray[np.float32], threads: int, in_f32: bool, /
    ) -> dict[str, NDArray[np.float32]]: ...

class Checked:
    report: Report
    encoder: Encoder | None

def check_files(
    paths: list[bytes],
    strict: bool,
    max_error: float | None,
    reference: Reference | None,
    encoder_only: bool,
    checkpoint: bytes,
    complete: bool,
    /,
) -> list[Report]: ...
def load_encoder(path: bytes, /) -> Checked: ...
def build_info() -> tuple[str, list[str]]: ...
