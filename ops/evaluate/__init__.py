"""The `evaluate` op: says how good a model is, and can fail a step on it."""

from collections.abc import Iterable
from pathlib import Path

from voxrecipe.ops import families, junit
from voxrecipe.ops.evaluate.params import EvaluateParams, require_encoder, require_fit
from voxrecipe.ops.kinds import REPORT
from voxrecipe.runner.api import Op, Outcome, Output, Step


def _variant(params: EvaluateParams) -> None:
    if family := families.expected_family(params.model):
        require_fit(params, family)
    if params.speaker_encoder:
        require_encoder(families.expected_family(params.speaker_encoder))


def _reads(params: EvaluateParams) -> Iterable[str]:
    yield from families.files_beside(params.model)
    yield from families.files_beside(params.speaker_encoder)
    if family := families.expected_family(params.model):
        yield from map(str, family.speaker_files(Path(params.model)))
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
        *["jiwer", "transformers"] * ("wer" in scores.metrics),
    ]
    if any(str(model).endswith(".onnx") for model in (params.model, params.speaker_encoder)):
        libraries.append("onnxruntime")
    return Outcome(scores.metrics, scores.summary, error=verdict.failure, libraries=libraries)


OP = Op(
    summary="Score an encoder on trials, or a voice through a recognizer, and hold it to bounds.",
    params=EvaluateParams,
    outputs={
        "report": Output(REPORT, "report.json", "The scores, as `evaluate --json` gives them.")
    },
    run=_run,
    variant=_variant,
    check=lambda params: params.corpus_problems(),
    reads=_reads,
    on_skip=_discard_junit,
    plugins=lambda params: families.modules_of(params.model, params.speaker_encoder),
    libraries=("numpy", "torch"),
    headline=("*eer*", "min_dcf", "trials", "*wer", "*cer", "likeness", "sentences"),
)
