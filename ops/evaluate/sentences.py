"""What a model is given to read, in whose voice, and the recordings to compare it with."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.corpus.language import base_code
from voxrecipe.ops.corpus.records import spread
from voxrecipe.ops.corpus.text import TextRules, has_words, normaliser
from voxrecipe.ops.families.scoring import ScoringJob, read_lines
from voxrecipe.ops.training.provenance import Sentences
from voxrecipe.runner.api import Console, UserError, count, did_you_mean

_BUILT_IN = Path(__file__).with_name("texts")
_ENOUGH_WORDS = 200
"""With fewer, a WER cannot be told from one that is five points higher."""


class Sentence(NamedTuple):
    text: str
    speaker: str | None = None
    clip: Clip | None = None
    """A real recording of it."""


def given_sentences(file: str, encoding: str, most: int, console: Console) -> list[Sentence]:
    lines = [line.strip() for line in read_lines(file, encoding)]
    for number, line in enumerate(lines, 1):
        if line and not has_words(line):
            raise UserError(f"{file}:{number}: holds no word to speak.")
    if not any(lines):
        raise UserError(f"{file}: is empty. Write a sentence on each line.")
    return _at_most([Sentence(line) for line in lines if line], most, console)


def unseen_sentences(
    trained_on: Sentences | None, language: str | None, most: int, job: ScoringJob
) -> tuple[list[Sentence], str]:
    """Held-out transcripts, and built-in sentences if those are few. With a note of which."""
    clips = [c for c in (job.corpus.clips if job.corpus else ()) if has_words(c.text or "")]
    file = _BUILT_IN / f"{base_code(language or '')}.txt"
    built_in = file.read_text("utf-8").splitlines() if file in _BUILT_IN.iterdir() else []
    if trained_on is None and clips and not built_in:
        doubt = "the model does not say what it was trained on, so it may know these transcripts"
        job.console.warn(f"{doubt}. Give sentences that are new to it as texts")
        return _at_most(list(map(_sentence_of, clips)), most, job.console), "the transcripts"

    held_out = []
    if trained_on and trained_on.is_complete:
        rewrite = normaliser(TextRules(language=language))

        def is_new(*forms: str | None) -> bool:
            return not any(f in trained_on or rewrite(f) in trained_on for f in forms if f)

        held_out = [_sentence_of(clip) for clip in clips if is_new(clip.text, clip.original_text)]
        built_in = list(filter(is_new, built_in))
    held_out = _at_most(held_out, most, job.console)
    is_enough = sum(len(each.text.split()) for each in held_out) >= _ENOUGH_WORDS
    built_in = [] if is_enough else built_in[: most - len(held_out)]
    if not held_out and not built_in:
        codes = " or ".join(sorted(file.stem for file in _BUILT_IN.iterdir()))
        can_tell = trained_on and trained_on.is_complete
        raise UserError(
            f"{job.model}: no sentence is sure to be new to it. Give a file of sentences as texts"
            f"{', or held-out clips as data' if can_tell else ''}. "
            f"There are built-in sentences where language is {codes}."
        )
    sizes = {"held-out transcript": len(held_out), "built-in sentence": len(built_in)}
    note = " and ".join(count(size, noun) for noun, size in sizes.items() if size)
    return [*held_out, *map(Sentence, built_in)], note


def choose_recordings(
    sentences: Sequence[Sentence], recognizer: str, most: int, job: ScoringJob
) -> list[Sentence]:
    """The clips of the sentences, and others up to `most`. Those with a fair transcript keep it."""
    clips, speakers = job.corpus.clips if job.corpus else [], {each.speaker for each in sentences}
    clips = [clip for clip in clips if clip.speaker and clip.speaker in speakers] or clips
    ids = {each.clip.id for each in sentences if each.clip}
    own, others = [c for c in clips if c.id in ids], [c for c in clips if c.id not in ids]

    def fair(clip: Clip) -> Sentence:
        """A recognizer agrees with its own transcripts, whatever was said."""
        is_fair = has_words(clip.text or "") and not is_written_by(clip, recognizer)
        return Sentence(str(clip.text) if is_fair else "", clip.speaker, clip)

    return list(map(fair, [*own, *spread(others, most - len(own))]))


def is_written_by(clip: Clip, recognizer: str) -> bool:
    return bool(clip.text_by) and Path(str(clip.text_by)).name == Path(recognizer).name


def assign_speakers(
    sentences: Sequence[Sentence], speakers: Sequence[str], wanted: str | None, console: Console
) -> list[Sentence]:
    """Give each sentence to one of the model's `speakers`: its own, if the model has it."""
    if wanted and wanted not in speakers:
        raise UserError(f'this voice has no speaker "{wanted}".{did_you_mean(wanted, speakers)}')
    if wanted or not speakers:
        return [each._replace(speaker=wanted) for each in sentences]
    if len(speakers) > 1 and any(each.speaker not in speakers for each in sentences):
        console.say("the voice's speakers read the sentences in turn. Set speaker to choose one")
    return [
        each if each.speaker in speakers else each._replace(speaker=speakers[turn % len(speakers)])
        for turn, each in enumerate(sentences)
    ]


def _sentence_of(clip: Clip) -> Sentence:
    return Sentence(str(clip.text), clip.speaker, clip)


def _at_most(sentences: list[Sentence], most: int, console: Console) -> list[Sentence]:
    if len(sentences) > most:
        console.say(f"speaking {most} of {len(sentences):,} sentences; see max_sentences")
    return spread(sentences, most)
