"""The `verify` op: checks an exported file, and proves what it computes."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

from voxrecipe.cpp_check import FileReport
from voxrecipe.ops import families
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
    UserError,
    WiringError,
    param,
    source,
)

AUDIO_NEEDS_CHECKPOINT = "needs the checkpoint too, from which PyTorch computes what to expect"


class VerifyParams(Params, kw_only=True, frozen=True):
    model: Annotated[str, source("A GGUF encoder or an ONNX voice, from any exporter.", MODEL)]
    checkpoint: Annotated[
        str | None,
        source(
            "What the file was exported from. Without it, an encoder's stored probe serves.",
            CHECKPOINT,
            hub=True,
        ),
    ] = None
    audio: Annotated[
        str | None,
        source("For an encoder: clips to compare on, in place of built-in probes.", DATASET),
    ] = None
    max_error: Annotated[
        PositiveFloat | None,
        param("Fail if the relative L2 error of the embedding or samples is above this."),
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


def require_match(
    checkpoint: Family | None, audio: str | None, family: Family, format: Format
) -> None:
    families.require(checkpoint, [family], "the check of this file", "checkpoint")
    if audio and "audio" not in format.takes:
        raise WiringError(f"audio does not apply to a {family.noun}.", "audio")


def verify_files(
    models: Sequence[str], options: VerifyOptions, step: Step | None = None
) -> Iterator[FileReport]:
    verifiers = {}
    for model in models:
        family, format = find_format(model)
        if format not in verifiers:
            for problem in format.verify_problems():
                raise UserError(f"verify {problem.message}")
            given = families.family_of(options.checkpoint, step) if options.checkpoint else None
            require_match(given, options.audio, family, format)
            verifiers[format] = format.verifier(options, step)
        yield verifiers[format](model)


def _expected(params: VerifyParams) -> tuple[Family, Format] | None:
    is_unknown = isinstance(params.model, Pending) and not params.model.variant
    return None if is_unknown else find_format(params.model)


def _variant(params: VerifyParams) -> None:
    if expected := _expected(params):
        given = families.expected_family(params.checkpoint) if params.checkpoint else None
        require_match(given, params.audio, *expected)


def _check(params: VerifyParams) -> Iterator[Problem]:
    if expected := _expected(params):
        yield from expected[1].verify_problems()
    if params.audio and not params.checkpoint:
        yield Problem(f"audio {AUDIO_NEEDS_CHECKPOINT}", "audio")


def _reads(params: VerifyParams) -> list[str]:
    model = Path(params.model)
    beside = (
        str(file) for file in find_format(params.model)[0].side_files(model) if file.is_file()
    )
    return [*families.files_beside(params.checkpoint), *beside]


def _run(params: VerifyParams, step: Step) -> Outcome:
    options = VerifyOptions(params.checkpoint, params.audio, params.max_error, params.strict)
    (report,) = verify_files([params.model], options, step)
    return outcome_of(report, find_format(params.model)[1].result, step)


OP = Op(
    summary="Check an exported file on the engine that runs it, and compare it with PyTorch.",
    params=VerifyParams,
    outputs={"report": Output(REPORT, "report.json", "Every check, as `verify --json` gives it.")},
    run=_run,
    variant=_variant,
    check=_check,
    reads=_reads,
    libraries=("onnxruntime", "torch"),
)
