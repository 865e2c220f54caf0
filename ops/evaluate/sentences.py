"""What a model is given to read, in whose voice, and the recordings to compare it with."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.evaluate.params import EvaluateParams
from voxrecipe.ops.families.scoring import ScoringJob, read_lines
from voxrecipe.ops.listening.recognition import comparable
from voxrecipe.runner.api import Console, UserError, count, did_you_mean

T = TypeVar("T")


class Sentence(NamedTuple):
    text: str
    speaker: str | None


def choose_sentences(params: EvaluateParams, job: ScoringJob) -> tuple[list[Sentence], list[Clip]]:
    """Without `texts`, the sentences are the transcripts of the clips that come with them."""
    if params.texts:
        clips = job.corpus.clips if job.corpus else []
        sentences = [Sentence(line, None) for line in _lines(params.texts, params.encoding)]
    else:
        clips = _transcribed(job)
        sentences = [Sentence(str(clip.text), clip.speaker) for clip in clips]
    if len(sentences) > (most := params.max_sentences):
        job.console.say(f"speaking {most} of {len(sentences):,} sentences; see max_sentences")
    return _sample(sentences, most), _sample(clips, most)


def assign_speakers(
    sentences: Sequence[Sentence], speakers: Sequence[str], wanted: str | None, console: Console
) -> list[Sentence]:
    """Give each sentence to one of the model's `speakers`: its own, if the model has it."""
    if wanted and wanted not in speakers:
        raise UserError(f'this voice has no speaker "{wanted}".{did_you_mean(wanted, speakers)}')
    if wanted or not speakers:
        return [Sentence(text, wanted) for text, _ in sentences]
    if len(speakers) > 1 and any(own not in speakers for _, own in sentences):
        console.say("the voice's speakers read the sentences in turn. Set speaker to choose one")
    return [
        Sentence(text, own if own in speakers else speakers[turn % len(speakers)])
        for turn, (text, own) in enumerate(sentences)
    ]


def _lines(file: str, encoding: str) -> list[str]:
    lines = [line.strip() for line in read_lines(file, encoding)]
    for number, line in enumerate(lines, 1):
        if line and not comparable(line, None):
            raise UserError(f"{file}:{number}: holds no word to speak.")
    if not any(lines):
        raise UserError(f"{file}: is empty. Write a sentence on each line.")
    return [line for line in lines if line]


def _transcribed(job: ScoringJob) -> list[Clip]:
    corpus = job.corpus
    assert corpus
    clips = [clip for clip in corpus.clips if comparable(clip.text or "", None)]
    if not clips:
        raise UserError(f"{corpus.root}: has no transcripts. Give a file of sentences as texts.")
    if left_out := len(corpus.clips) - len(clips):
        job.console.warn(f"{count(left_out, 'clip')} without a transcript left out")
    return clips


def _sample(items: list[T], most: int) -> list[T]:
    """Evenly spaced, since a corpus is sorted by speaker or by chapter."""
    return items if len(items) <= most else [items[n * len(items) // most] for n in range(most)]
