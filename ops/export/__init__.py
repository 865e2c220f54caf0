"""The `export` op: a checkpoint to the file that a runtime loads."""

from typing import Annotated, Literal

from voxrecipe.ops import families
from voxrecipe.ops.checkpoint import sibling_files
from voxrecipe.ops.kinds import CHECKPOINT, MODEL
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


_ABLE = [family for family in families.installed() if family.formats]


def _variant(params: ExportParams) -> str | None:
    family = families.expected_family(params.checkpoint)
    families.require(family, _ABLE, "export", "checkpoint")
    return family.name if family else None


def _run(params: ExportParams, step: Step) -> Outcome:
    family = families.family_of(params.checkpoint, step) or _ABLE[0]
    families.require(family, _ABLE, "export", "checkpoint")
    return next(iter(family.formats.values())).export(params.checkpoint, params.dtype, step)


OP = Op(
    summary="Write a speaker encoder as GGUF, with a probe that lets `verify` prove it.",
    params=ExportParams,
    outputs={"model": Output(MODEL, "model.gguf", "The GGUF file.")},
    run=_run,
    variant=_variant,
    reads=lambda params: sibling_files(params.checkpoint),
    libraries=families.libraries(),
)
