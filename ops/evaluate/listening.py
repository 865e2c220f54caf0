"""Scores a model that speaks: it reads sentences aloud, and a recognizer writes them down."""

import heapq
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from voxrecipe.ops import families
from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.evaluate.metrics import Speech, Transcription, score_speech
from voxrecipe.ops.evaluate.params import EvaluateParams, require_encoder
from voxrecipe.ops.evaluate.sentences import Sentence, assign_speakers, choose_sentences
from voxrecipe.ops.families import Family
from voxrecipe.ops.families.scoring import Embedder, Scores, ScoringJob, Speaker, SpeakerOptions
from voxrecipe.ops.listening import DEFAULT_RECOGNIZER
from voxrecipe.ops.listening.recognition import SAMPLE_RATE, Recognizer, check_recognizer
from voxrecipe.runner.api import UserError

T = TypeVar("T")

_PLAYED, _LONGEST_PLAYED_SECONDS = 3, 15
_BATCH_SIZE = 8


def listen(family: Family, params: EvaluateParams, job: ScoringJob) -> Scores:
    assert family.speaker
    sentences, clips = choose_sentences(params, job)
    recognizer = params.recognizer or DEFAULT_RECOGNIZER
    rules = job.corpus.text_rules if job.corpus else None
    language = params.language or (rules.language if rules else None)
    check_recognizer(recognizer, language, job.step, [sentence.text for sentence in sentences])

    embedder = _load_embedder(params.speaker_encoder, job) if params.speaker_encoder else None
    options = SpeakerOptions(params.model, language, params.seed)
    speaker = family.speaker(options, job.console, job.step)
    sentences = assign_speakers(sentences, speaker.speakers, params.speaker, job.console)
    if language is None and (language := speaker.language):
        job.console.say(f"listening in {language}, the voice's language. Set language if it is not")
    transcriber = _Transcriber(Recognizer(recognizer, language, job.step), embedder, language)

    real = _transcribe_recordings(clips, transcriber, job)
    speech = _transcribe_speech(speaker, sentences, transcriber, job)
    method = f"{speaker.runtime}, heard by {Path(recognizer).name}"
    return score_speech(speech, real, method, job.console)


@dataclass(frozen=True)
class _Transcriber:
    recognizer: Recognizer
    embedder: Embedder | None
    language: str | None

    def transcribe(
        self, utterances: Sequence[tuple[Sentence, Samples, int]]
    ) -> list[Transcription]:
        """Each sentence comes with its samples and their rate."""
        waves = [_resampled(wave, rate, SAMPLE_RATE) for _, wave, rate in utterances]
        return [
            Transcription(*sentence, recognised, self.language, self._embed(wave, rate))
            for (sentence, wave, rate), recognised in zip(
                utterances, self.recognizer.transcribe(waves), strict=True
            )
        ]

    def _embed(self, wave: Samples, rate: int) -> Samples | None:
        if (embedder := self.embedder) is None:
            return None
        samples = _resampled(wave, rate, embedder.sample_rate)
        vector: Samples = embedder.embed(
            np.resize(samples, max(len(samples), embedder.min_samples))
        )[0]
        return vector / max(float(np.linalg.norm(vector)), 1e-12)


def _transcribe_recordings(
    clips: Sequence[Clip], transcriber: _Transcriber, job: ScoringJob
) -> list[Transcription]:
    transcriptions, faults = [], []
    for batch in _batches(clips, "listening to the recordings", job):
        utterances = []
        for clip in batch:
            try:
                wave, rate = audio.load(clip.audio), audio.probe(clip.audio).sample_rate
                utterances.append((Sentence(clip.text or "", clip.speaker), wave, rate))
            except audio.AudioError as error:
                faults.append((clip, error.reason))
        transcriptions += transcriber.transcribe(utterances)
    job.report_bad_clips(faults)
    return transcriptions


def _transcribe_speech(
    speaker: Speaker, sentences: Sequence[Sentence], transcriber: _Transcriber, job: ScoringJob
) -> Speech:
    rate, indices = speaker.sample_rate, {name: n for n, name in enumerate(speaker.speakers)}
    transcriptions: list[Transcription] = []
    worst: list[tuple[Transcription, Samples]] = []
    busy = seconds = 0.0
    for batch in _batches(sentences, "speaking and listening", job):
        started = time.perf_counter()
        waves = [speaker.say(text, indices[name] if name else 0) for text, name in batch]
        busy += time.perf_counter() - started
        seconds += sum(map(len, waves)) / rate
        if not all(np.isfinite(wave).all() for wave in waves):
            raise UserError(f"{job.model}: its samples hold inf or NaN. Its training diverged.")
        transcribed = transcriber.transcribe(
            [(s, wave, rate) for s, wave in zip(batch, waves, strict=True)]
        )
        transcriptions += transcribed
        candidates = [*worst, *zip(transcribed, waves, strict=True)]
        worst = heapq.nlargest(_PLAYED, candidates, key=lambda pair: pair[0].wer)
    longest = _LONGEST_PLAYED_SECONDS * rate
    played = [(each, audio.wav_bytes(wave[:longest], rate)) for each, wave in worst]
    return Speech(transcriptions, played, real_time_factor=busy / max(seconds, 1e-9))


def _batches(items: Sequence[T], label: str, job: ScoringJob) -> Iterator[Sequence[T]]:
    if not items:
        return
    with job.console.progress(label, len(items)) as progress:
        for start in range(0, len(items), _BATCH_SIZE):
            job.stop_if_asked()
            yield (batch := items[start : start + _BATCH_SIZE])
            progress.advance(len(batch))


def _load_embedder(model: str, job: ScoringJob) -> Embedder:
    able = [family for family in families.installed() if family.embedder]
    family = families.family_of(model, job.step) or families.fallback(able)
    require_encoder(family)
    assert family.embedder
    return family.embedder(model, job.step)


def _resampled(wave: Samples, rate: int, wanted: int) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *audio.resample([wave], rate, wanted)])
