"""The `evaluate` op: says how good a model is, and can fail a step on it."""

from collections.abc import Iterable
from pathlib import Path

from voxrecipe.ops import families, junit
from voxrecipe.ops.evaluate.params import EvaluateParams, require_fit, require_speaker
from voxrecipe.ops.families.embedders import require_encoder
from voxrecipe.ops.kinds import REPORT
from voxrecipe.runner.api import Highlight, Op, Outcome, Output, Step

_TRIAL_SCORES = (
    Highlight(
        "eer",
        "EER",
        ".2%",
        ("95% interval {eer_low:.1%} to {eer_high:.1%}", "mean mel {mean_mel_eer:.1%}"),
    ),
    Highlight("min_dcf", "minDCF", ".3f", ("with AS-norm {as_norm_min_dcf:.3f}",)),
    Highlight("trials", form=",", notes=("of {speakers:,} speakers",)),
)
"""A voice has none, since its card leads with its table of scores."""


def _variant(params: EvaluateParams) -> None:
    if family := families.expected_family(params.model):
        require_fit(params, family)
    if params.speaker_encoder:
        require_encoder(families.expected_family(params.speaker_encoder), "likeness")
    if params.baseline:
        able = [family for family in families.installed() if family.speaker]
        require_speaker(families.expected_family(params.baseline, asked=able))


def _reads(params: EvaluateParams) -> Iterable[str]:
    yield from families.files_beside(params.speaker_encoder)
    for model in filter(None, [params.model, params.baseline]):
        yield from families.files_beside(model)
        if family := families.expected_family(model):
            yield from map(str, family.speaker_files(Path(model)))
    for corpus in filter(None, [params.data, params.cohort]):
        yield from params.files_named_by(corpus)


def _discard_junit(params: EvaluateParams) -> None:
    if params.junit:
        junit.discard(Path(params.junit))


def _run(params: EvaluateParams, step: Step) -> Outcome:
    _discard_junit(params)
    from voxrecipe.ops.evaluate.work import evaluate
    from voxrecipe.ops.models.devices import freeing_gpu_memory

    with freeing_gpu_memory():
        verdict = evaluate(params, step, step)
    scores = verdict.scores
    step.show(*verdict.sections)
    step.output("report").write_bytes(verdict.to_json())
    step.track([params.junit] if params.junit else [])
    family = families.family_of(params.model, step)
    libraries = [
        *(family.libraries if family else ()),
        *scores.libraries,
        *["jiwer", "onnxruntime", "speechmos", "transformers"] * ("wer" in scores.metrics),
    ]
    if params.model.endswith(".onnx"):
        libraries.append("onnxruntime")
    return Outcome(
        scores.metrics,
        scores.summary,
        error=verdict.failure,
        finished=verdict.is_complete,
        libraries=libraries,
    )


OP = Op(
    summary="Score an encoder on trials, or a voice beside its base, and hold it to bounds.",
    params=EvaluateParams,
    outputs={
        "report": Output(REPORT, "report.json", "The scores, as `evaluate --json` gives them.")
    },
    run=_run,
    version=2,
    variant=_variant,
    check=lambda params: params.corpus_problems(),
    reads=_reads,
    on_skip=_discard_junit,
    plugins=lambda params: families.modules_of(
        params.model, params.speaker_encoder, params.baseline
    ),
    libraries=("numpy", "torch"),
    headline=("*eer*", "min_dcf", "trials", "*wer", "*cer", "*likeness", "*quality", "sentences"),
    highlights=lambda params, metrics: _TRIAL_SCORES,
)
