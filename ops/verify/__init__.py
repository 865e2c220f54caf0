"""The `verify` op: checks an exported file, and proves what it computes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from voxrecipe.cpp_check import FileReport
from voxrecipe.ops import families
from voxrecipe.ops.families import Family
from voxrecipe.ops.families.formats import Format, VerifyOptions, options_from, with_fields_of
from voxrecipe.ops.kinds import CHECKPOINT, MODEL, REPORT
from voxrecipe.ops.verify.report import outcome_of
from voxrecipe.runner.api import (
    Highlight,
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

_OFFERS = [(family, *pair) for family in families.installed() for pair in family.formats.items()]


class _VerifyParams(Params, kw_only=True, frozen=True):
    model: Annotated[str, source("Any GGUF file, or an encoder or a voice in ONNX.", MODEL)]
    checkpoint: Annotated[
        str | None,
        source(
            "What the file was exported from. Without it, an encoder's stored probe serves.",
            CHECKPOINT,
            hub=True,
        ),
    ] = None
    beside: Annotated[
        str | None, source("The model's other file, such as its `mmproj`, or a folder of them.")
    ] = None
    max_error: Annotated[
        PositiveFloat | None,
        param("Fail if the relative L2 error of the embedding or samples is above this."),
    ] = None
    strict: Annotated[bool, param("Fail on warnings too.")] = False


VerifyParams = with_fields_of(_VerifyParams, (format.verify_options for *_, format in _OFFERS))


def find_format(model: str) -> tuple[Family, Format]:
    """By the step that will make the file, or else by its suffix."""
    maker = model.variant if isinstance(model, Pending) else None
    fitting = [
        (family, suffix, format)
        for family, suffix, format in _OFFERS
        if family.name == maker or model.lower().endswith(f".{suffix}")
    ]

    def rank(family: Family, suffix: str) -> tuple[bool, int]:
        """Of families that share a suffix: the one that knows the file, or whose default it is."""
        with suppress(UserError):
            if not maker and len(fitting) > 1 and family.recognises(Path(model)):
                return False, 0
        return True, list(family.formats).index(suffix)

    if not fitting:
        family = families.fallback([family for family, *_ in _OFFERS])
        return family, next(iter(family.formats.values()))
    family, _, format = min(fitting, key=lambda offer: rank(*offer[:2]))
    return family, format


def options_for(
    params: _VerifyParams, family: Family, format: Format, *models: str
) -> VerifyOptions:
    own = {name: getattr(params, name) for name in _VerifyParams.__struct_fields__}
    return options_from(params, format.verify_options, f"a {family.noun}", own | {"models": models})


def verify_files(
    params: _VerifyParams, models: Sequence[str], step: Step | None = None
) -> Iterator[FileReport]:
    """Files of one format share a verifier, to which they are one model."""
    verifiers, formats = {}, {model: find_format(model) for model in models}
    for model in models:
        family, format = formats[model]
        if format not in verifiers:
            for problem in format.verify_problems():
                raise UserError(f"verify {problem.message}")
            if params.checkpoint and not format.takes_any_checkpoint:
                given = families.family_of(params.checkpoint, step)
                families.require(given, [family], "the check of this file", "checkpoint")
            alike = (each for each in models if formats[each][1] is format)
            verifiers[format] = format.verifier(options_for(params, family, format, *alike), step)
        yield verifiers[format](model)


def _is_known(model: str) -> bool:
    return not isinstance(model, Pending) or bool(model.variant)


def _variant(params: _VerifyParams) -> None:
    if _is_known(params.model):
        family, format = find_format(params.model)
        given = families.expected_family(params.checkpoint) if params.checkpoint else None
        if isinstance(params.model, Pending) or not format.takes_any_checkpoint:
            families.require(given, [family], "the check of this file", "checkpoint")
        options_for(params, family, format)


def _check(params: _VerifyParams) -> Iterator[Problem]:
    family, format = find_format(params.model)
    if _is_known(params.model):
        yield from format.verify_problems()
    with suppress(WiringError):  # The format is only a guess, or `_variant` would have refused.
        yield from options_for(params, family, format).problems()


def _readers(params: _VerifyParams) -> dict[str, int]:
    family, _ = find_format(params.model)
    return {family.noun: family.version(None)}


def _reads(params: _VerifyParams) -> list[str]:
    model = Path(params.model)
    beside = (
        str(file) for file in find_format(params.model)[0].side_files(model) if file.is_file()
    )
    given = Path(params.checkpoint or "")
    settings = given.parent.glob("*_config.json") if given.is_file() else ()
    return [*families.files_beside(params.checkpoint), *beside, *map(str, settings)]


def _run(params: _VerifyParams, step: Step) -> Outcome:
    models = [model := Path(params.model)]
    if params.beside:
        beside = Path(params.beside)
        models += sorted(beside.glob(f"*{model.suffix}")) if beside.is_dir() else [beside]
    reports = list(verify_files(params, [*dict.fromkeys(map(str, models))], step))
    outcome = outcome_of(reports, find_format(params.model)[1].result, step)
    is_run_in_torch = params.checkpoint and any(report.layers for report in reports)
    used = {"onnxruntime": model.suffix.lower() == ".onnx", "torch": is_run_in_torch}
    return replace(outcome, libraries=[name for name, is_used in used.items() if is_used])


OP = Op(
    summary="Check an exported file, and compare it with the checkpoint that it came from.",
    params=VerifyParams,
    outputs={"report": Output(REPORT, "report.json", "Every check, as `verify --json` gives it.")},
    run=_run,
    version=2,
    variant=_variant,
    readers=_readers,
    check=_check,
    reads=_reads,
    plugins=lambda params: [find_format(params.model)[0].params.__module__],
    headline=("ok", "failures", "warnings", "*_error"),
    highlights=lambda params, metrics: (
        Highlight("failures", "failed checks"),
        Highlight("warnings"),
        Highlight("*_error", form=".1e", notes=("relative L2",)),
        Highlight("evidence"),
    ),
)
