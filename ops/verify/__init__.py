"""The `verify` op: checks an exported file, and proves what it computes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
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


class VerifyParams(Params, kw_only=True, frozen=True):
    model: Annotated[
        str, source("A speaker encoder, by itself or in a port's GGUF, or an ONNX voice.", MODEL)
    ]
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
    dump: Annotated[
        str | None,
        source(
            "What your own program computed for the clip `audio`: a file, or a folder of layers."
        ),
    ] = None
    encoder_only: Annotated[bool, param("Do not scan the other tensors of a port's GGUF.")] = False


def find_format(model: str) -> tuple[Family, Format]:
    """By the step that will make the file, or else by its suffix. Any other file is the first's."""
    offered = [(each, *pair) for each in families.installed() for pair in each.formats.items()]
    maker = model.variant if isinstance(model, Pending) else None
    fitting = [
        (family, suffix, format)
        for family, suffix, format in offered
        if family.name == maker or model.lower().endswith(f".{suffix}")
    ]

    def rank(family: Family, suffix: str) -> tuple[bool, int]:
        """Of families that share a suffix: the one that knows the file, or whose default it is."""
        with suppress(UserError):
            if not maker and len(fitting) > 1 and family.recognises(Path(model)):
                return False, 0
        return True, list(family.formats).index(suffix)

    family, _, format = min(fitting or offered[:1], key=lambda offer: rank(*offer[:2]))
    return family, format


def require_match(
    checkpoint: Family | None, family: Family, format: Format, **optional: object
) -> None:
    families.require(checkpoint, [family], "the check of this file", "checkpoint")
    for name, value in optional.items():
        if value and name not in format.takes:
            raise WiringError(f"{name} does not apply to a {family.noun}.", name)


def audio_problems(audio: str | None, checkpoint: str | None, dump: str | None) -> list[Problem]:
    if dump and (not audio or Path(audio).is_dir()):
        return [Problem("dump needs audio too: the one clip that it was computed from", "dump")]
    if audio and not checkpoint and not dump:
        message = "audio needs the checkpoint too, from which PyTorch computes what to expect"
        return [Problem(message, "audio")]
    return []


def verify_files(
    models: Sequence[str],
    options: VerifyOptions,
    step: Step | None = None,
    *,
    dump: str | None = None,
    encoder_only: bool = False,
) -> Iterator[FileReport]:
    verifiers = {}
    for model in models:
        family, format = find_format(model)
        if format not in verifiers:
            for problem in format.verify_problems():
                raise UserError(f"verify {problem.message}")
            given = families.family_of(options.checkpoint, step) if options.checkpoint else None
            require_match(given, family, format, audio=options.audio, dump=dump)
            # A format is told only of the options that it takes.
            more = {"dump": dump, "encoder_only": encoder_only}
            taken = {name: value for name, value in more.items() if name in format.takes}
            verifier: Callable[..., Callable[[str], FileReport]] = format.verifier
            verifiers[format] = verifier(options, step, **taken)
        yield verifiers[format](model)


def _expected(params: VerifyParams) -> tuple[Family, Format] | None:
    is_unknown = isinstance(params.model, Pending) and not params.model.variant
    return None if is_unknown else find_format(params.model)


def _variant(params: VerifyParams) -> None:
    if expected := _expected(params):
        given = families.expected_family(params.checkpoint) if params.checkpoint else None
        require_match(given, *expected, audio=params.audio, dump=params.dump)


def _check(params: VerifyParams) -> Iterator[Problem]:
    if expected := _expected(params):
        yield from expected[1].verify_problems()
    yield from audio_problems(params.audio, params.checkpoint, params.dump)


def _reads(params: VerifyParams) -> list[str]:
    model = Path(params.model)
    beside = (
        str(file) for file in find_format(params.model)[0].side_files(model) if file.is_file()
    )
    return [*families.files_beside(params.checkpoint), *beside]


def _run(params: VerifyParams, step: Step) -> Outcome:
    options = VerifyOptions(params.checkpoint, params.audio, params.max_error, params.strict)
    (report,) = verify_files(
        [params.model], options, step, dump=params.dump, encoder_only=params.encoder_only
    )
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
