"""`transcribe`: text for the clips that have none, and a check of those that have."""

from voxrecipe.ops.kinds import DATASET, REPORT
from voxrecipe.ops.transcribe.params import TranscribeParams
from voxrecipe.runner.api import Highlight, Op, Outcome, Output, Step


def _run(params: TranscribeParams, step: Step) -> Outcome:
    from voxrecipe.ops.models.devices import freeing_gpu_memory
    from voxrecipe.ops.transcribe.work import transcribe

    with freeing_gpu_memory():
        return transcribe(params, step)


OP = Op(
    summary="Have a recognizer write the missing transcripts, and check the others.",
    params=TranscribeParams,
    outputs={
        "dataset": Output(DATASET, "dataset", "The clips that passed, in the same order."),
        "findings": Output(REPORT, "findings.json", "The clips that were left out, and why."),
        "corrections": Output(
            REPORT, "corrections.csv", "A table to copy and correct, the most doubtful clips first."
        ),
    },
    run=_run,
    version=2,
    check=lambda params: params.corpus_problems(),
    reads=lambda params: params.files_named_by(params.data),
    headline=("clips", "failed", "hours", "left_out", "median_cer", "transcribed"),
    highlights=lambda params, metrics: (
        Highlight("clips", "clips kept", ","),
        Highlight("transcribed", "transcripts written", ","),
        Highlight("left_out", form=","),
        Highlight("median_cer", "median CER", ".1%", ("of {checked:,} checked",)),
        Highlight("failed", "bad clips", ","),
    ),
    libraries=("jiwer", "onnxruntime", "silero-vad", "torch", "transformers"),
)
