"""The `verify` op: checks an exported file, and proves what it computes."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from voxrecipe.cpp_check import FileReport
from voxrecipe.ops import families
from voxrecipe.ops.checkpoint import sibling_files
from voxrecipe.ops.families import Family, Format, VerifyOptions
from voxrecipe.ops.kinds import CHECKPOINT, DATASET, MODEL, REPORT
from voxrecipe.ops.verify.report import outcome_of
from voxrecipe.runner.api import (
    Op,
    Outcome,
    Output,
    Params,
    Pending,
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


def find_format(model: str) -> tuple[Family, Format]:
    """By the step that will make the file, or else by its suffix. Any other file is the first's."""
    offered = [(each, *pair) for each in families.installed() for pair in each.formats.items()]
    maker = model.variant if isinstance(model, Pending) else None
    for family, suffix, format in offered:
        if family.name == maker or model.lower().endswith(f".{suffix}"):
            return family, format
    return offered[0][0], offered[0][2]


def require_match(checkpoint: Family | None, model: Family) -> None:
    families.require(checkpoint, [model], "the check of this file", "checkpoint")


def verify_files(
    models: Sequence[str], options: VerifyOptions, step: Step | None = None
) -> Iterator[FileReport]:
    verifiers = {}
    for model in models:
        family, format = find_format(model)
        if format not in verifiers:
            if options.checkpoint:
                require_match(families.family_of(options.checkpoint, step), family)
            verifiers[format] = format.verifier(options, step)
        yield verifiers[format](model)


def _variant(params: VerifyParams) -> str:
    family, _ = find_format(params.model)
    if params.checkpoint:
        require_match(families.expected_family(params.checkpoint), family)
    return family.name


def _check(params: VerifyParams) -> Iterator[Problem]:
    yield from find_format(params.model)[1].verify_problems()
    if params.audio and not params.checkpoint:
        yield Problem(f"audio {AUDIO_NEEDS_CHECKPOINT}", "audio")


def _run(params: VerifyParams, step: Step) -> Outcome:
    options = VerifyOptions(params.checkpoint, params.audio, params.max_error, params.strict)
    (report,) = verify_files([params.model], options, step)
    return outcome_of(report, step)


OP = Op(
    summary="Check a GGUF speaker encoder in C++, and compare it with PyTorch layer by layer.",
    params=VerifyParams,
    outputs={"report": Output(REPORT, "report.json", "Every check, as `verify --json` gives it.")},
    run=_run,
    variant=_variant,
    check=_check,
    reads=lambda params: sibling_files(params.checkpoint),
    libraries=("torch",),
)
