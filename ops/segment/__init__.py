"""`segment`: long recordings to clips, with their part of the script or the subtitles."""

import os
from collections.abc import Iterator

from voxrecipe.ops import families
from voxrecipe.ops.families.embedders import encoder_problems
from voxrecipe.ops.kinds import DATASET, REPORT
from voxrecipe.ops.segment.beside import subtitles_beside
from voxrecipe.ops.segment.params import SegmentParams
from voxrecipe.runner.api import Highlight, Op, Outcome, Output, Problem, Step


def _check(params: SegmentParams) -> Iterator[Problem]:
    yield from params.corpus_problems()
    yield from encoder_problems(params.speaker_encoder)
    if params.min_duration >= params.max_duration:
        yield Problem('"min_duration" must be below "max_duration".', "min_duration")


def _reads(params: SegmentParams) -> list[str]:
    named = params.files_named_by(params.input)
    subtitles = subtitles_beside(filter(os.path.isfile, named))
    beside = [file for files in subtitles.values() for file in files]
    return [*named, *beside, *families.files_beside(params.speaker_encoder)]


def _run(params: SegmentParams, step: Step) -> Outcome:
    from voxrecipe.ops.models.devices import freeing_gpu_memory
    from voxrecipe.ops.segment.work import segment

    with freeing_gpu_memory():
        return segment(params, step)


OP = Op(
    summary="Cut long recordings into clips, and give each its speaker and its part of the text.",
    params=SegmentParams,
    outputs={
        "dataset": Output(DATASET, "dataset", "The clips, in the order spoken."),
        "findings": Output(REPORT, "findings.json", "The speech and the text that were left out."),
    },
    run=_run,
    version=2,
    check=_check,
    plugins=lambda params: families.modules_of(params.speaker_encoder),
    reads=_reads,
    headline=("clips", "failed", "hours", "speakers", "left_out_seconds", "unread_words"),
    highlights=lambda params, metrics: (
        Highlight("clips", form=","),
        Highlight("hours", "length"),
        Highlight("speakers"),
        Highlight("left_out_seconds", "speech left out"),
        Highlight("failed", "bad clips", ","),
    ),
    libraries=("av", "onnxruntime", "pysubs2", "silero-vad", "soundfile"),
)
