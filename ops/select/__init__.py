"""`select`: joins corpora, corrects and filters their clips, and holds some out."""

from collections.abc import Iterator

from voxrecipe.ops import families
from voxrecipe.ops.corpus.corrections import read_table
from voxrecipe.ops.families.embedders import encoder_problems
from voxrecipe.ops.kinds import DATASET, REPORT
from voxrecipe.ops.select.params import SelectParams
from voxrecipe.runner.api import Highlight, Op, Outcome, Output, Problem, Step, UserError


def _check(params: SelectParams) -> Iterator[Problem]:
    yield from params.corpus_problems()
    yield from encoder_problems(params.speaker_encoder)
    if params.max_duration is not None and (params.min_duration or 0) >= params.max_duration:
        yield Problem('"min_duration" must be below "max_duration".', "min_duration")
    try:
        if params.corrections:
            read_table(params.corrections)
    except UserError as error:
        yield Problem(str(error), "corrections")


def _reads(params: SelectParams) -> list[str]:
    corpora = [*params.inputs, *filter(None, [params.like])]
    named = [file for corpus in corpora for file in params.files_named_by(corpus)]
    return [*named, *families.files_beside(params.speaker_encoder)]


def _run(params: SelectParams, step: Step) -> Outcome:
    from voxrecipe.ops.select.work import select

    return select(params, step)


OP = Op(
    summary="Join and correct corpora, filter by speaker, length or quality, and hold clips out.",
    params=SelectParams,
    outputs={
        "dataset": Output(DATASET, "dataset", "The clips that are kept. Their audio stays put."),
        "held_out": Output(DATASET, "held_out", "Those of them that are split off."),
        "findings": Output(REPORT, "findings.json", "Bad clips, and corrections that found none."),
    },
    run=_run,
    check=_check,
    reads=_reads,
    plugins=lambda params: families.modules_of(params.speaker_encoder),
    headline=("clips", "failed", "hours", "speakers", "held_out", "corrected", "filtered"),
    highlights=lambda params, metrics: (
        Highlight("clips", form=","),
        Highlight("hours", "length"),
        Highlight("held_out", form=","),
        Highlight("filtered", "left out", ","),
        Highlight("failed", "bad clips", ","),
    ),
)
