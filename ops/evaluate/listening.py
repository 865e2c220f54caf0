"""Scores a model that speaks, beside the one that it was tuned from and the real speaker."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from voxrecipe.ops import families
from voxrecipe.ops.evaluate import sections
from voxrecipe.ops.evaluate.judges import Judgement, Judges
from voxrecipe.ops.evaluate.metrics import Results, estimate
from voxrecipe.ops.evaluate.params import EvaluateParams, require_speaker
from voxrecipe.ops.evaluate.readings import Reading, judge_recordings, read_aloud, recording_of
from voxrecipe.ops.evaluate.sentences import (
    Sentence,
    assign_speakers,
    choose_recordings,
    given_sentences,
    is_written_by,
    unseen_sentences,
)
from voxrecipe.ops.evaluate.standards import default_bounds
from voxrecipe.ops.evaluate.verdict import Verdict
from voxrecipe.ops.families import Family
from voxrecipe.ops.families.embedders import Unfetchable, choose_encoder
from voxrecipe.ops.families.scoring import Scores, ScoringJob, Speaker, SpeakerOptions
from voxrecipe.ops.listening import DEFAULT_RECOGNIZER
from voxrecipe.ops.listening.recognition import check_recognizer
from voxrecipe.ops.training.provenance import locate_base
from voxrecipe.runner.api import Console, Metric, Progress, Section, UserError, count

_WORST = ("The worst sentence", "The second worst")


@dataclass
class _Notes:
    """What the reader of the scores must know of how they were made."""

    console: Console
    lines: list[str] = field(default_factory=list)
    is_complete: bool = True

    def add(self, line: str) -> None:
        self.lines.append(f"{line[0].upper()}{line[1:].rstrip('.')}.")

    def missing(self, line: str) -> None:
        """Something that a later run may be able to measure."""
        self.console.warn(line)
        self.add(line)
        self.is_complete = False


def listen(family: Family, params: EvaluateParams, job: ScoringJob) -> Verdict:
    assert family.speaker
    console, most, notes = job.console, params.max_sentences, _Notes(job.console)
    recognizer = params.recognizer or DEFAULT_RECOGNIZER
    rules = job.corpus.text_rules if job.corpus else None
    language = params.language or (rules.language if rules else None)
    sentences = (
        given_sentences(params.texts, params.encoding, most, console) if params.texts else []
    )
    if language:
        check_recognizer(recognizer, language, job.step)

    speaker = family.speaker(SpeakerOptions(params.model, language, params.seed), console, job.step)
    if language is None and (language := speaker.language):
        console.say(f"listening in {language}, the voice's language. Set language if it is not")
    source = f"{count(len(sentences), 'sentence')} of texts"
    if not sentences:
        sentences, source = unseen_sentences(speaker.trained_on, language, most, job)
    notes.add(f"it read {source}, and {Path(recognizer).name} listened")
    check_recognizer(recognizer, language, job.step, [each.text for each in sentences])
    sentences = assign_speakers(sentences, speaker.speakers, params.speaker, console)
    recordings = choose_recordings(sentences, recognizer, most, job)
    if any(each.clip and is_written_by(each.clip, recognizer) for each in recordings):
        notes.add("transcripts that this recognizer wrote do not count for the real speaker's WER")

    judges = Judges(recognizer, language, _encoder(params, job, notes), job.step)
    given = _load(params.baseline, speaker, language, params, job) if params.baseline else None
    real = judge_recordings(recordings, judges, job)
    usual = sorted(range(len(sentences)), key=lambda at: _unusualness(sentences[at]))[0]
    voice = read_aloud(
        speaker, "the voice", sentences, judges, job, keep=[usual], keep_worst=len(_WORST)
    )
    baseline = Reading()
    try:
        if base := given or _base_of(speaker, language, params, job, notes):
            baseline = read_aloud(base, "the baseline", sentences, judges, job, keep=voice.kept)
    except UserError as error:
        if given:
            raise
        notes.missing(f"there is no baseline, so set baseline. Its own base failed: {error}")
    if params.baseline:
        notes.add(f"the baseline is {Path(params.baseline).name}")

    results = Results(
        *(estimate(each, real) for each in (voice.judgements, baseline.judgements, real))
    )
    worst_first = [voice.judgements[at] for at in voice.worst(len(sentences))]
    metrics = _metrics(results, voice, real)
    scores = Scores(
        metrics=metrics,
        summary=(
            f"{sections.summary(results)}, on {metrics['words']:,} words in {source}, "
            f"through {speaker.runtime}, heard by {Path(recognizer).name}"
        ),
        sections=[
            sections.scores(results, notes.lines),
            *_samples(usual, voice, baseline, real),
            sections.sentences(worst_first),
            *([job.corpus.reading.table()] if job.corpus else []),
        ],
        details={
            "intervals": {name: each.interval for name, each in results.by_metric().items()},
            "sentences": list(map(_row, worst_first)),
        },
    )
    return Verdict(scores, default_bounds(results, console.warn), notes.is_complete)


def _encoder(params: EvaluateParams, job: ScoringJob, notes: _Notes) -> str | None:
    if not job.corpus:
        notes.add("likeness needs the real speaker's recordings as data")
        return None
    try:
        return choose_encoder(params.speaker_encoder, job.step)
    except Unfetchable as error:
        notes.missing(f"likeness is not measured, as {error}")
        return None


def _base_of(
    speaker: Speaker, language: str | None, params: EvaluateParams, job: ScoringJob, notes: _Notes
) -> Speaker | None:
    if speaker.base is None:
        notes.add("it names no model that it was tuned from, so it has no baseline")
        return None
    if (model := locate_base(speaker.base)) is None:
        notes.missing(
            "there is no baseline, as the local model that it was tuned from has moved or "
            "changed, or is on another machine. Set baseline"
        )
        return None
    base = _load(model, speaker, language, params, job)
    notes.add(f"the baseline is {Path(model).name}, which it was tuned from")
    return base


def _load(
    baseline: str, voice: Speaker, language: str | None, params: EvaluateParams, job: ScoringJob
) -> Speaker:
    able = [family for family in families.installed() if family.speaker]
    family = families.family_of(baseline, job.step, able) or families.fallback(able)
    require_speaker(family)
    assert family.speaker
    options = SpeakerOptions(baseline, language, params.seed, voice.references)
    return family.speaker(options, _AboutBaseline(job.console), job.step)


@dataclass(frozen=True)
class _AboutBaseline:
    """A console on which what the baseline lacks is not taken for a fault of the voice."""

    console: Console

    def say(self, message: str) -> None:
        self.console.say(f"baseline: {message}")

    warn = say

    def progress(self, label: str, total: int, done: int = 0) -> AbstractContextManager[Progress]:
        return self.console.progress(label, total, done)


def _unusualness(sentence: Sentence) -> tuple[bool, int]:
    """The sample to play is chosen before any score is known: recorded, and of a fair length."""
    return sentence.clip is None, abs(len(sentence.text) - 90)


def _samples(
    usual: int, voice: Reading, baseline: Reading, real: Sequence[Judgement]
) -> Iterator[Section]:
    worst = dict(zip(voice.worst(len(_WORST)), _WORST, strict=False))
    for turn, (at, title) in enumerate(({usual: "A sample"} | worst).items()):
        readers = zip(sections.READERS, (voice, baseline), strict=False)
        readings = {name: (r.judgements[at], r.kept[at]) for name, r in readers if r.judgements}
        if recording := _recording_for(voice.judgements[at].sentence, real, turn):
            readings[sections.READERS[-1]] = recording, recording_of(recording.sentence)
        yield from sections.side_by_side(title, readings)


def _recording_for(sentence: Sentence, real: Sequence[Judgement], turn: int) -> Judgement | None:
    """Of the same sentence if there is one, or else of the same speaker."""
    own = [each for each in real if each.sentence.speaker == sentence.speaker] or real
    fitting = [each for each in own if each.sentence.clip == sentence.clip] or own
    return fitting[turn % len(fitting)] if fitting else None


def _metrics(results: Results, voice: Reading, real: Sequence[Judgement]) -> dict[str, Metric]:
    return {
        **{name: each.value for name, each in results.by_metric().items()},
        "real_time_factor": voice.real_time_factor,
        "sentences": len(voice.judgements),
        "words": sum(each.errors.words for each in voice.judgements),
        **({"recordings": len(real)} if real else {}),
    }


def _row(judgement: Judgement) -> dict[str, object]:
    text, speaker, _ = judgement.sentence
    scores = {"wer": judgement.errors.wer, "quality": judgement.quality}
    return {"text": text, "heard": judgement.heard, "speaker": speaker, **scores}
