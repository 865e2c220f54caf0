"""Scores a model that speaks: it reads sentences aloud, and a recognizer writes them down."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import jiwer
import numpy as np

from voxrecipe.ops import families
from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.evaluate.params import DEFAULT_RECOGNIZER, EvaluateParams, require_encoder
from voxrecipe.ops.families import Family
from voxrecipe.ops.recognition import SAMPLE_RATE, Recognizer, check_recognizer, comparable
from voxrecipe.ops.scoring import Embedder, Scores, ScoringJob, Speaker, SpeakerOptions, read_lines
from voxrecipe.runner.api import Audio, Cell, Metric, Section, Table, UserError, count, did_you_mean

T = TypeVar("T")

_PLAYED, _LONGEST_PLAYED_SECONDS = 3, 15
_AT_ONCE = 8
_UNINTELLIGIBLE = 0.5


@dataclass
class _Reading:
    """One sentence, said by the model or by a person."""

    text: str
    speaker: str | None
    heard: str = ""
    wav: bytes = b""
    voice: Any = field(default=None, repr=False)
    """Its embedding, if there is an encoder."""


def listen(family: Family, params: EvaluateParams, job: ScoringJob) -> Scores:
    assert family.speaker
    corpus, name = job.corpus, params.recognizer or DEFAULT_RECOGNIZER
    clips = (
        _spread(corpus.clips if corpus else [], params.max_sentences)
        if params.texts
        else _transcribed(params, job)
    )
    lines = (
        _lines(params, job) if params.texts else [(str(clip.text), clip.speaker) for clip in clips]
    )
    language = params.language or (
        corpus.text_rules.language if corpus and corpus.text_rules else None
    )
    check_recognizer(name, language, job.step)
    embedder = _embedder(params.speaker_encoder, job) if params.speaker_encoder else None
    speaker = family.speaker(
        SpeakerOptions(params.model, language, params.seed), job.console, job.step
    )
    if language is None and (language := speaker.language):
        job.console.say(
            f"the sentences are taken to be in {language}, as the voice is. Set language if not"
        )
    recognizer = Recognizer(name, language, job.step)

    def hear(readings: Sequence[_Reading], waves: Sequence[Any], rates: Sequence[int]) -> None:
        at_rate = [
            _resampled(wave, rate, SAMPLE_RATE) for wave, rate in zip(waves, rates, strict=True)
        ]
        for reading, wave, rate, heard in zip(
            readings, waves, rates, recognizer.transcribe(at_rate), strict=True
        ):
            reading.heard, reading.voice = heard, embedder and _embed(embedder, wave, rate)

    spoken = [
        _Reading(text, _choose_speaker(speaker, params.speaker, own, n))
        for n, (text, own) in enumerate(lines)
    ]
    if (
        speaker.speakers
        and not params.speaker
        and any(r.speaker != own for r, (_, own) in zip(spoken, lines, strict=True))
    ):
        job.console.say(
            "the voice's speakers read the sentences in turn. Set speaker to choose one"
        )
    busy = seconds = 0.0
    for readings in _batches(spoken, "speaking and listening", job):
        started = time.perf_counter()
        waves = [
            speaker.say(r.text, speaker.speakers.index(r.speaker) if r.speaker else 0)
            for r in readings
        ]
        busy += time.perf_counter() - started
        seconds += sum(map(len, waves)) / speaker.sample_rate
        if not all(np.isfinite(wave).all() for wave in waves):
            raise UserError(f"{params.model}: its samples hold inf or NaN. Its training diverged.")
        hear(readings, waves, [speaker.sample_rate] * len(waves))
        for reading, wave in zip(readings, waves, strict=True):
            reading.wav = audio.wav_bytes(
                wave[: _LONGEST_PLAYED_SECONDS * speaker.sample_rate], speaker.sample_rate
            )
        for reading in _worst_first([r for r in spoken if r.wav], language)[_PLAYED:]:
            reading.wav = b""

    real, faults = [], []
    for batch in _batches(clips, "listening to the recordings", job):
        readings, waves, rates = [], [], []
        for clip in batch:
            try:
                rate = audio.probe(clip.audio).sample_rate
                waves.append(audio.load(clip.audio))
            except audio.AudioError as error:
                faults.append(f"{clip.origin}: {error.reason}")
                continue
            readings.append(_Reading(clip.text or "", clip.speaker))
            rates.append(rate)
        hear(readings, waves, rates)
        real += readings
    job.report_bad_clips(faults)
    return _scores(
        spoken,
        real,
        busy / max(seconds, 1e-9),
        language,
        f"{speaker.runtime}, heard by {Path(name).name}",
        job,
    )


def _transcribed(params: EvaluateParams, job: ScoringJob) -> list[Clip]:
    assert job.corpus
    clips = [clip for clip in job.corpus.clips if comparable(clip.text or "", None)]
    if not clips:
        raise UserError(
            f"{job.corpus.root}: has no transcripts. Give a file of sentences as texts."
        )
    if left_out := len(job.corpus.clips) - len(clips):
        job.console.warn(f"{count(left_out, 'clip')} without a transcript left out")
    return _announced(clips, params.max_sentences, job)


def _lines(params: EvaluateParams, job: ScoringJob) -> list[tuple[str, str | None]]:
    lines = [line.strip() for line in read_lines(str(params.texts), params.encoding)]
    for number, line in enumerate(lines, 1):
        if line and not comparable(line, None):
            raise UserError(f"{params.texts}:{number}: holds no word to speak.")
    if not any(lines):
        raise UserError(f"{params.texts}: is empty. Write a sentence on each line.")
    return [
        (line, None)
        for line in _announced([line for line in lines if line], params.max_sentences, job)
    ]


def _announced(items: list[T], most: int, job: ScoringJob) -> list[T]:
    if len(items) > most:
        job.console.say(
            f"{most} of {len(items):,} sentences are spoken. Raise max_sentences for more"
        )
    return _spread(items, most)


def _spread(items: list[T], most: int) -> list[T]:
    return items if len(items) <= most else [items[n * len(items) // most] for n in range(most)]


def _batches(items: Sequence[T], label: str, job: ScoringJob) -> Iterator[Sequence[T]]:
    if not items:
        return
    with job.console.progress(label, len(items)) as progress:
        for start in range(0, len(items), _AT_ONCE):
            job.stop_if_asked()
            yield (batch := items[start : start + _AT_ONCE])
            progress.advance(len(batch))


def _choose_speaker(speaker: Speaker, wanted: str | None, own: str | None, turn: int) -> str | None:
    names = speaker.speakers
    if wanted and wanted not in names:
        raise UserError(f'this voice has no speaker "{wanted}".{did_you_mean(wanted, names)}')
    return wanted or (own if own in names else names[turn % len(names)] if names else None)


def _embedder(model: str, job: ScoringJob) -> Embedder:
    family = families.family_of(model, job.step) or families.installed()[0]
    require_encoder(family)
    assert family.embedder
    return family.embedder(model, job.step)


def _resampled(wave: Any, rate: int, wanted: int) -> Any:
    return np.concatenate([np.zeros(0, np.float32), *audio.resample([wave], rate, wanted)])


def _embed(embedder: Embedder, wave: Any, rate: int) -> Any:
    samples = _resampled(wave, rate, embedder.sample_rate)
    vector, _ = embedder.embed(np.resize(samples, max(len(samples), embedder.min_samples)))
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


def _error_rates(readings: Sequence[_Reading], language: str | None) -> tuple[float, float]:
    texts, heard = (
        [comparable(getattr(r, side), language) for r in readings] for side in ("text", "heard")
    )
    return float(jiwer.wer(texts, heard)), float(jiwer.cer(texts, heard))


def _worst_first(readings: Sequence[_Reading], language: str | None) -> list[_Reading]:
    return sorted(readings, key=lambda reading: _error_rates([reading], language), reverse=True)


def _likeness(readings: Sequence[_Reading], real: Sequence[_Reading]) -> float | None:
    """The mean cosine to the mean of the same speaker's other recordings."""
    cosines = []
    for reading in readings:
        others = [each for each in real if each is not reading]
        own = [each for each in others if each.speaker == reading.speaker]
        if (
            voices := own
            if reading.speaker and any(r.speaker == reading.speaker for r in real)
            else others
        ):
            mean = np.mean([each.voice for each in voices], axis=0)
            cosines.append(float(reading.voice @ mean / max(float(np.linalg.norm(mean)), 1e-12)))
    return math.fsum(cosines) / len(cosines) if cosines else None


def _scores(
    spoken: list[_Reading],
    real: list[_Reading],
    speed: float,
    language: str | None,
    how: str,
    job: ScoringJob,
) -> Scores:
    wer, cer = _error_rates(spoken, language)
    words = sum(len(comparable(reading.text, language).split()) for reading in spoken)
    metrics: dict[str, Metric] = {
        "wer": wer,
        "cer": cer,
        "real_time_factor": speed,
        "sentences": len(spoken),
        "words": words,
    }
    summary, baseline = f"WER {wer:.1%}", 0.0
    if transcribed := [reading for reading in real if comparable(reading.text, language)]:
        baseline, metrics["recordings_cer"] = _error_rates(transcribed, language)
        metrics |= {"recordings_wer": baseline, "recordings": len(transcribed)}
        summary += f" ({baseline:.1%} on {count(len(transcribed), 'real recording')})"
    summary += f", CER {cer:.1%}"
    if spoken[0].voice is not None and real:
        likeness, among_real = _likeness(spoken, real), _likeness(real, real)
        metrics |= {"likeness": likeness, "recordings_likeness": among_real}
        summary += f", likeness {likeness:.2f}" + (
            f" ({among_real:.2f} among the real ones)" if among_real else ""
        )
    size = f"{count(words, 'word')} in {count(len(spoken), 'sentence')}"
    summary += f", real-time factor {speed:.3g}, on {size}, through {how}"
    if baseline > _UNINTELLIGIBLE:
        job.console.warn(
            f"the recognizer gets {baseline:.0%} of the real words wrong, "
            "so its score says little. Choose another"
        )
    elif wer > _UNINTELLIGIBLE:
        job.console.warn(
            f"the speech is hardly intelligible: the recognizer gets {wer:.0%} of the words wrong"
        )

    worst = _worst_first(spoken, language)
    rows = [
        {
            "text": r.text,
            "heard": r.heard,
            "speaker": r.speaker,
            "wer": _error_rates([r], language)[0],
        }
        for r in worst
    ]
    sections: list[Section] = [
        Audio(
            title=f"Worst sentence {number}",
            caption=f'"{r.text}" was heard as "{r.heard}"',
            data=r.wav,
        )
        for number, r in enumerate((r for r in worst if r.wav), 1)
    ]
    table: list[list[Cell]] = [
        [round(_error_rates([r], language)[0], 3), r.text, r.heard] for r in worst
    ]
    sections.append(Table(title="Sentences", columns=["wer", "text", "heard"], rows=table))
    return Scores(metrics=metrics, summary=summary, sections=sections, details={"sentences": rows})
