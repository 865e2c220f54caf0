"""The `export` op: a checkpoint to the file that a runtime loads."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from voxrecipe.ops import families
from voxrecipe.ops.families import ExportOptions, Family
from voxrecipe.ops.kinds import CHECKPOINT, MODEL
from voxrecipe.runner.api import (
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
_FORMATS = [pair for family in _ABLE for pair in family.formats.items()]
FormatName: Any = Literal[tuple(dict.fromkeys(name for name, _ in _FORMATS))]
DType: Any = Literal[
    tuple(dict.fromkeys(dtype for _, format in _FORMATS for dtype in format.dtypes))
]


class ExportParams(Params, kw_only=True, frozen=True):
    checkpoint: Annotated[
        str, source("A step's checkpoint, or a published encoder or voice.", CHECKPOINT, hub=True)
    ]
    format: Annotated[
        FormatName | None, param("If null, `gguf` for a speaker encoder and `onnx` for a voice.")
    ] = None
    dtype: Annotated[
        DType | None,
        param(
            "How the weights are stored. GGUF takes f16 (its default), f32, bf16 and q8_0, a voice "
            "f32 (its default), f16 and int8, and an encoder in ONNX f32. Biases and small "
            "tensors stay f32."
        ),
    ] = None
    name: Annotated[
        str, Meta(pattern=r"^\w[\w.-]{0,99}(?!\n)$"), param("The file's name, without its suffix.")
    ] = "model"
    language: Annotated[
        str | None, param("For a voice that has several languages: the one to export.")
    ] = None
    layout: Annotated[
        Literal["voxrecipe", "spk_enc"],
        param("For GGUF: the names and keys. `spk_enc` is what qwen3-tts.cpp's family loads."),
    ] = "voxrecipe"


def _choose(params: ExportParams, family: Family) -> tuple[str, str]:
    """The format and the dtype, once it is sure that they suit this family."""
    families.require(family, _ABLE, "export", "checkpoint")
    name = params.format or next(iter(family.formats))
    offering = [each for each in _ABLE if name in each.formats]
    families.require(family, offering, f"format {name}", "checkpoint")
    format = family.formats[name]
    if params.dtype not in (None, *format.dtypes):
        raise WiringError(
            f"a {family.noun} in {name} takes dtype {' or '.join(format.dtypes)}.", "dtype"
        )
    if params.language and "language" not in format.takes:
        raise WiringError(f"language does not apply to a {family.noun}.", "language")
    if params.layout != "voxrecipe" and "layout" not in format.takes:
        raise WiringError(f"layout does not apply to a {family.noun} in {name}.", "layout")
    if params.layout == "spk_enc" and params.dtype == "q8_0":
        raise WiringError("readers of spk_enc cannot run a quantised kernel. Use f16.", "dtype")
    return name, params.dtype or format.dtypes[0]


def _default(params: ExportParams) -> Family:
    """For a checkpoint that no family recognises, so that its loader can say what is wrong."""
    if not (name := params.format):
        return _ABLE[0]
    offering = (family for family in _ABLE if name in family.formats)
    return min(offering, key=lambda family: list(family.formats).index(name))


def _variant(params: ExportParams) -> str | None:
    if family := families.expected_family(params.checkpoint, _default(params)):
        _choose(params, family)
    return family.name if family else None


def _check(params: ExportParams) -> Iterable[Problem]:
    family = families.expected_family(params.checkpoint, _default(params))
    return family.formats[_choose(params, family)[0]].export_problems() if family else ()


def _run(params: ExportParams, step: Step) -> Outcome:
    family = families.family_of(params.checkpoint, step) or _default(params)
    format, dtype = _choose(params, family)
    for problem in family.formats[format].export_problems():
        return Outcome(error=f"export {problem.message}")
    options = ExportOptions(
        checkpoint=params.checkpoint, dtype=dtype, name=params.name, language=params.language
    )
    # Only a format that takes a layout is told of it.
    layout = {"layout": params.layout} if "layout" in family.formats[format].takes else {}
    export: Callable[..., Outcome] = family.formats[format].export
    outcome = export(options, step, **layout)
    return replace(outcome, chosen={"format": format, "dtype": dtype})


def _upgrade(recorded: Mapping[str, Any], current: Mapping[str, Any]) -> Mapping[str, Any]:
    """Before there was `format`, a dtype that was left out was recorded as f16."""
    was_default = "format" not in recorded and recorded.get("dtype") == "f16"
    return {**recorded, "dtype": None} if was_default and not current["dtype"] else recorded


OP = Op(
    summary="Write a speaker encoder as GGUF or ONNX, or a voice for Piper and sherpa-onnx.",
    params=ExportParams,
    outputs={"model": Output(MODEL, "model.gguf", "The file. A voice's side files lie beside it.")},
    run=_run,
    variant=_variant,
    check=_check,
    upgrade=_upgrade,
    reads=lambda params: families.files_beside(params.checkpoint),
    libraries=families.libraries(),
)
