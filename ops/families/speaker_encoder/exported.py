"""Opening an exported encoder, on the engine that its format needs."""

import math
import os
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from voxrecipe import cpp_check
from voxrecipe.ops.families.any_gguf import ggml_problems
from voxrecipe.ops.families.scoring import Embedder
from voxrecipe.runner.api import UsageError, UserError, available_cores

if TYPE_CHECKING:
    from voxrecipe.ops.families.speaker_encoder.onnx_encoder import OnnxEncoder

ExportedEncoder: TypeAlias = "cpp_check.Encoder | OnnxEncoder"

# ggml's threads spin while they wait, and one clip has too little work for more of them.
_MOST_THREADS_BY_DEFAULT = 8
_MOST_CLIPS_AT_ONCE = 4
_TAIL_BYTES = 4 << 20


def is_exported(model: str | Path) -> bool:
    return Path(model).suffix.lower() in (".gguf", ".onnx")


def is_onnx(model: str | Path) -> bool:
    return Path(model).suffix.lower() == ".onnx"


def is_speaker_onnx(file: Path) -> bool:
    """Whether it has sherpa-onnx's metadata or WeSpeaker's output. Both follow the weights."""
    with suppress(OSError), file.open("rb") as stream:
        stream.seek(max(0, file.stat().st_size - _TAIL_BYTES))
        tail = stream.read() if is_onnx(file) else b""
        return b"\n\noutput_dim" in tail or b"\n\x04embs" in tail
    return False


def default_threads() -> int:
    return min(available_cores(), _MOST_THREADS_BY_DEFAULT)


def open_encoder(file: str | Path, threads: int, *, is_verified: bool = False) -> ExportedEncoder:
    """An ONNX or GGUF file, in any layout. One that fails `verify` raises a UserError."""
    if not is_onnx(file):
        for problem in ggml_problems():
            raise UsageError(f"{file}: running it {problem.message}")
        try:
            return cpp_check.Encoder(file, threads=threads)
        except cpp_check.ModelError as error:
            raise UserError(str(error)) from error

    from voxrecipe.ops.families.speaker_encoder import onnx_checks, onnx_encoder

    load = cache(partial(onnx_encoder.OnnxEncoder, threads=threads))  # Loading takes seconds.
    if not is_verified and not (report := onnx_checks.verify(os.fspath(file), load=load)).ok:
        raise UserError(f"{file}\n{report.text.rstrip()}")
    return load(Path(file))


def load_exported(file: Path) -> Embedder:
    """With a core for each clip: on a busy machine, ggml's threads only spin."""
    idle = [encoder := open_encoder(file, threads=1)]

    def embed(samples: Any) -> tuple[Any, Any]:
        try:
            own = idle.pop()
        except IndexError:
            own = open_encoder(file, threads=1, is_verified=True)
        try:
            layers = own.trace(samples)
        except ValueError as error:
            raise UserError(f"{file}: {error}") from error
        idle.append(own)
        if "mel" not in layers:
            raise UserError(f'{file}: its graph has no value named "mel". Export it again.')
        if not all(map(math.isfinite, layers["embedding"][:, 0])):
            raise UserError(f"{file}: its embeddings hold inf or NaN. Its training diverged.")
        return layers["embedding"][:, 0], layers["mel"].mean(axis=1)

    runtime = "ggml"
    if not isinstance(encoder, cpp_check.Encoder):
        features = f", on {encoder.bank.maker}'s features" if encoder.bank else ""
        runtime = "sherpa-onnx" if encoder.runs_in_sherpa else f"ONNX Runtime{features}"
    return Embedder(
        embed=embed,
        sample_rate=encoder.sample_rate,
        min_samples=encoder.min_samples,
        runtime=runtime,
        workers=min(available_cores(), _MOST_CLIPS_AT_ONCE),
    )
