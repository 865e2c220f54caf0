"""The `export` op: a checkpoint to the file that a runtime loads."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from voxrecipe.ops import families
from voxrecipe.ops.families import Family
from voxrecipe.ops.families.formats import ExportOptions, options_from, with_fields_of
from voxrecipe.ops.kinds import CHECKPOINT, MODEL
from voxrecipe.runner.api import (
    Highlight,
    Op,
    Outcome,
    Output,
    Params,
    Problem,
    Step,
    WiringError,
    param,
    source,
)

_ABLE = [family for family in families.installed() if family.formats]
_OFFERS = [(family, *pair) for family in _ABLE for pair in family.formats.items()]
_FormatName: Any = Literal[tuple(name for _, name, _ in _OFFERS)]
_DType: Any = Literal[tuple(dtype for *_, format in _OFFERS for dtype in format.dtypes)]
_DEFAULTS = ", ".join(f"`{next(iter(each.formats))}` for a {each.noun}" for each in _ABLE)
_DTYPES = " ".join(
    f"A {family.noun} in {name}: {', '.join(format.dtypes)}." for family, name, format in _OFFERS
)


class _ExportParams(Params, kw_only=True, frozen=True):
    checkpoint: Annotated[
        str, source("A trained model, or a published encoder or voice.", CHECKPOINT, hub=True)
    ]
    format: Annotated[_FormatName | None, param(f"If null, {_DEFAULTS}.")] = None
    dtype: Annotated[
        _DType | None,
        param(
            "How the weights are stored. Biases and small tensors stay f32. "
            f"If null, the format's first. {_DTYPES}"
        ),
    ] = None
    name: Annotated[
        str, Meta(pattern=r"^\w[\w.-]{0,99}(?!\n)$"), param("The file's name, without its suffix.")
    ] = "model"


def _choose(params: _ExportParams, family: Family) -> tuple[str, ExportOptions]:
    """The format's name and its options, once it is sure that they suit this family."""
    families.require(family, _ABLE, "export", "checkpoint")
    name = params.format or next(iter(family.formats))
    offering = [each for each in _ABLE if name in each.formats]
    families.require(family, offering, f"format {name}", "checkpoint")
    format, subject = family.formats[name], f"a {family.noun} in {name}"
    if (dtype := params.dtype or format.dtypes[0]) not in format.dtypes:
        raise WiringError(f"{subject} takes dtype {' or '.join(format.dtypes)}.", "dtype")
    decided = {"checkpoint": params.checkpoint, "format": name, "dtype": dtype, "name": params.name}
    options = options_from(params, format.export_options, subject, decided)
    for problem in options.problems():
        raise WiringError(problem.message, problem.parameter or "format")
    return name, options


def _fallback(params: _ExportParams) -> Family:
    if not (name := params.format):
        return families.fallback(_ABLE)
    offering = [family for family in _ABLE if name in family.formats]
    return families.fallback(sorted(offering, key=lambda each: list(each.formats).index(name)))


def _variant(params: _ExportParams) -> str | None:
    if family := families.expected_family(params.checkpoint, _fallback(params)):
        _choose(params, family)
    return family.name if family else None


def _check(params: _ExportParams) -> Iterable[Problem]:
    family = families.expected_family(params.checkpoint, _fallback(params))
    yield from family.formats[_choose(params, family)[0]].export_problems() if family else ()
    yield from families.needs_of(params.checkpoint)


def _command(file: Path) -> str | None:
    return next(filter(None, (format.command(file) for *_, format in _OFFERS)), None)


def _run(params: _ExportParams, step: Step) -> Outcome:
    family = families.family_of(params.checkpoint, step) or _fallback(params)
    name, options = _choose(params, family)
    for problem in family.formats[name].export_problems():
        return Outcome(error=f"export {problem.message}")
    outcome = family.formats[name].export(options, step)
    return replace(
        outcome, chosen={"format": name, "dtype": options.dtype}, libraries=family.libraries
    )


OP = Op(
    summary="Write a model as GGUF or ONNX, for llama.cpp, Piper, sherpa-onnx and others.",
    params=with_fields_of(_ExportParams, (format.export_options for *_, format in _OFFERS)),
    outputs={
        "model": Output(
            MODEL, "model.gguf", "The file. A voice's side files lie beside it.", command=_command
        )
    },
    run=_run,
    variant=_variant,
    readers=lambda params: families.versions_for(params.checkpoint),
    check=_check,
    reads=lambda params: families.files_beside(params.checkpoint),
    plugins=lambda params: families.modules_of(params.checkpoint),
    libraries=("numpy", "torch"),
    headline=("bytes", "parameters"),
    highlights=lambda params, metrics: (
        Highlight("bytes", "size"),
        Highlight("parameters", form=","),
        Highlight("speakers"),
    ),
)
