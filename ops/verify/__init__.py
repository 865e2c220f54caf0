"""The `verify` op: C++ checks a GGUF speaker encoder, and proves what it computes."""

from collections.abc import Iterator
from typing import Annotated

from voxrecipe import cpp_check
from voxrecipe.ops.kinds import CHECKPOINT, DATASET, MODEL, REPORT
from voxrecipe.ops.models.checkpoint import sibling_files
from voxrecipe.runner.api import (
    Op,
    Outcome,
    Output,
    Params,
    PositiveFloat,
    Problem,
    Step,
    param,
    source,
)

AUDIO_NEEDS_CHECKPOINT = "needs the checkpoint too, from which PyTorch computes what to expect"


class VerifyParams(Params, kw_only=True, frozen=True):
    model: Annotated[str, source("The GGUF file, from any exporter.", MODEL)]
    checkpoint: Annotated[
        str | None,
        source(
            "What the file was exported from. Without it, the probe stored in the file serves.",
            CHECKPOINT,
            hub=True,
        ),
    ] = None
    audio: Annotated[
        str | None,
        source("A clip, or a folder of them, to compare on in place of built-in probes.", DATASET),
    ] = None
    max_error: Annotated[
        PositiveFloat | None, param("Fail if the embedding's relative L2 error is above this.")
    ] = None
    strict: Annotated[bool, param("Fail on warnings too.")] = False


def _check(params: VerifyParams) -> Iterator[Problem]:
    if not cpp_check.is_built():
        yield Problem(cpp_check.NOT_BUILT)
    if params.audio and not params.checkpoint:
        yield Problem(f"audio {AUDIO_NEEDS_CHECKPOINT}", "audio")


def _run(params: VerifyParams, step: Step) -> Outcome:
    from voxrecipe.ops.verify.work import verify_step

    return verify_step(params, step)


OP = Op(
    summary="Check a GGUF speaker encoder in C++, and compare it with PyTorch layer by layer.",
    params=VerifyParams,
    outputs={"report": Output(REPORT, "report.json", "Every check, as `verify --json` gives it.")},
    run=_run,
    check=_check,
    reads=lambda params: sibling_files(params.checkpoint),
    libraries=("torch",),
)
