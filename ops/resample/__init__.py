"""`resample`: any corpus to mono clips at one rate, with a manifest and an audit."""

from voxrecipe.ops.kinds import DATASET, REPORT
from voxrecipe.ops.resample.params import ResampleParams, check
from voxrecipe.runner.api import Highlight, Op, Outcome, Output, Step


def _run(params: ResampleParams, step: Step) -> Outcome:
    from voxrecipe.ops.resample.work import resample

    return resample(params, step)


OP = Op(
    summary="Convert a corpus to mono at one sample rate, tidy its text, and audit every clip.",
    params=ResampleParams,
    outputs={
        "dataset": Output(DATASET, "dataset", "The converted clips and their manifest.jsonl."),
        "audit": Output(REPORT, "audit.json", "The corpus's figures, and every finding."),
    },
    run=_run,
    check=check,
    reads=lambda params: params.files_named_by(params.input),
    headline=("clips", "failed", "hours", "speakers", "warnings"),
    highlights=lambda params, metrics: (
        Highlight("clips", form=","),
        Highlight("hours", "length"),
        Highlight("speakers", form=","),
        Highlight("failed", "bad clips", ","),
    ),
    libraries=("av", "num2words", "numpy", "pyloudnorm", "soundfile", "soxr"),
)
