"""The `export` op: a speaker encoder's checkpoint to a GGUF file."""

from typing import Annotated, Literal

from voxrecipe.ops.kinds import CHECKPOINT, MODEL
from voxrecipe.ops.models.checkpoint import sibling_files
from voxrecipe.runner.api import Op, Outcome, Output, Params, Step, param, source

DType = Literal["f32", "f16", "bf16", "q8_0"]


class ExportParams(Params, kw_only=True, frozen=True):
    checkpoint: Annotated[
        str,
        source(
            "A step's checkpoint, a .pt or .safetensors file, or a Qwen3-TTS Base model's folder "
            "or hub id.",
            CHECKPOINT,
            hub=True,
        ),
    ]
    dtype: Annotated[
        DType,
        param("How the weights are stored. Biases and tensors under 1,024 elements stay f32."),
    ] = "f16"


def _run(params: ExportParams, step: Step) -> Outcome:
    from voxrecipe.ops.export.work import export

    return export(params.checkpoint, params.dtype, step)


OP = Op(
    summary="Write a speaker encoder as GGUF, with a probe that lets `verify` prove it.",
    params=ExportParams,
    outputs={"model": Output(MODEL, "model.gguf", "The GGUF file.")},
    run=_run,
    reads=lambda params: sibling_files(params.checkpoint),
    libraries=("gguf", "numpy", "safetensors", "torch"),
)
