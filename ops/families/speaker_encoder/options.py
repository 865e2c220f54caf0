"""The parameters that an encoder's formats add to `export` and `verify`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from voxrecipe.ops.families.any_gguf import Complete
from voxrecipe.ops.families.formats import ExportOptions, VerifyOptions
from voxrecipe.ops.kinds import DATASET
from voxrecipe.runner.api import Problem, param, source


class GgufOptions(ExportOptions, kw_only=True, frozen=True):
    layout: Annotated[
        Literal["voxrecipe", "spk_enc"],
        param(
            "For an encoder: whose names and keys. `spk_enc` is the GGUF that qwen3-tts.cpp's "
            "family loads, and `sherpa-onnx` the ONNX that sherpa-onnx does."
        ),
    ] = "voxrecipe"

    def problems(self) -> Iterator[Problem]:
        if self.layout == "spk_enc" and self.dtype == "q8_0":
            yield Problem("readers of spk_enc cannot run a quantised kernel. Use f16.", "dtype")


class OnnxOptions(ExportOptions, kw_only=True, frozen=True):
    layout: Annotated[Literal["voxrecipe", "sherpa-onnx"], param("See GGUF's.")] = "voxrecipe"


class EncoderVerifyOptions(VerifyOptions, kw_only=True, frozen=True):
    audio: Annotated[
        str | None,
        source("For an encoder: clips to compare on, in place of built-in probes.", DATASET),
    ] = None
    dump: Annotated[
        str | None,
        source(
            "What your own program computed for the clip `audio`: a file, or a folder of layers."
        ),
    ] = None
    encoder_only: Annotated[bool, param("Do not scan the other tensors of a port's GGUF.")] = False

    def problems(self) -> Iterator[Problem]:
        if self.dump and (not self.audio or Path(self.audio).is_dir()):
            yield Problem("dump needs audio too: the one clip that it was computed from", "dump")
        if self.audio and not self.checkpoint and not self.dump:
            message = "audio needs the checkpoint too, from which PyTorch computes what to expect"
            yield Problem(message, "audio")


class GgufVerifyOptions(EncoderVerifyOptions, kw_only=True, frozen=True):
    complete: Complete = False

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if self.complete and (not self.checkpoint or self.encoder_only):
            yield Problem("complete needs the checkpoint, and every tensor read", "complete")
