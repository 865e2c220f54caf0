"""Runs the recognizer on each clip that has no hypothesis yet, in batches by length."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.curation import Curation
from voxrecipe.ops.corpus.probes import measure
from voxrecipe.ops.listening import SAMPLE_RATE, voice_activity
from voxrecipe.ops.listening.recognition import BATCH_SIZE, Recognizer
from voxrecipe.ops.models.hub import model_identity
from voxrecipe.runner.api import Step

_LONGEST_SECONDS = 120
_LEAST_SPEECH_SECONDS = 0.1


class Hypothesis(NamedTuple):
    text: str
    confidence: float
    language: str | None
    """What the recognizer takes the clip for, if it can tell."""
    speech_seconds: float
    """By the voice-activity model, which does not hallucinate."""

    @property
    def has_speech(self) -> bool:
        return self.speech_seconds >= _LEAST_SPEECH_SECONDS


class Hypotheses(dict[str, Hypothesis]):
    """By the clips' ids. A clip that cannot be read gets a finding instead."""

    def __init__(self, name: str, language: str | None, curation: Curation, step: Step) -> None:
        self._name, self._language, self._curation, self._step = name, language, curation, step
        self._memo, self._method = step.memo(Hypothesis), (model_identity(name, step), language)
        self.reused = 0

    def add(self, clips: Sequence[Clip]) -> None:
        digests = self._step.digests([clip.audio for clip in clips])
        keys = {c.id: self._memo.key(d, self._method) for c, d in zip(clips, digests, strict=True)}
        known = self._memo.find(list(keys.values()))
        new = [clip for clip in clips if keys[clip.id] not in known]
        self.update({id: known[key] for id, key in keys.items() if key in known})
        self.reused += len(clips) - len(new)
        if not (seconds := self._measure(new)):
            return
        # The longest first, so that too little memory shows at once.
        waiting = sorted((c for c in new if c.id in seconds), key=lambda clip: -seconds[clip.id])
        total = sum(map(round, seconds.values()))
        with self._step.progress("seconds of audio", total) as progress:
            for start in range(0, len(waiting), BATCH_SIZE):
                if self._step.stop_requested:
                    raise KeyboardInterrupt
                found = dict(self._recognise(batch := waiting[start : start + BATCH_SIZE]))
                self._memo.add({keys[id]: each for id, each in found.items()})
                self.update(found)
                progress.advance(sum(round(seconds[clip.id]) for clip in batch))

    @cached_property
    def _recognizer(self) -> Recognizer:
        return Recognizer(self._name, self._language, self._step)

    def _measure(self, clips: Sequence[Clip]) -> dict[str, float]:
        seconds = {}
        for recording in measure(clips, self._curation, self._step):
            if (duration := recording.seconds) <= _LONGEST_SECONDS:
                seconds[recording.clip.id] = duration
            else:
                limit = f"lasts {duration:.0f} s, and transcribe takes {_LONGEST_SECONDS} at most"
                message = f'{limit}. Cut it with the op "segment" first'
                self._curation.add(recording.clip, message, "long-clip")
        return seconds

    def _recognise(self, clips: Sequence[Clip]) -> Iterator[tuple[str, Hypothesis]]:
        waves = {}
        for clip in clips:
            try:
                waves[clip.id] = audio.load(clip.audio, SAMPLE_RATE)
            except audio.AudioError as error:
                self._curation.add(clip, error.reason, error.check)
        results = self._recognizer.recognise(list(waves.values()))
        for (id, wave), result in zip(waves.items(), results, strict=True):
            speech = (
                int(voice_activity.detect([wave]).is_speech.sum()) * voice_activity.FRAME_SECONDS
            )
            yield id, Hypothesis(result.text, result.confidence, result.language, speech)
