"""Runs the recognizer on each clip that has no hypothesis yet, in batches by length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.curation import Curation
from voxrecipe.ops.corpus.probes import measure
from voxrecipe.ops.listening import voice_activity
from voxrecipe.ops.listening.recognition import SAMPLE_RATE, Recognizer, identity
from voxrecipe.runner.api import Step

_LONGEST_SECONDS = 120


class Hypothesis(NamedTuple):
    text: str
    speech_seconds: float
    """By the voice-activity model, which does not hallucinate."""


def recognise_all(
    clips: Sequence[Clip], name: str, language: str | None, curation: Curation, step: Step
) -> tuple[dict[str, Hypothesis], int]:
    """The hypothesis for each clip that can be read, by id, and how many were reused."""
    memo, method = step.memo(Hypothesis), (identity(name, step), language)
    digests = step.digests([clip.audio for clip in clips])
    keys = {clip.id: memo.key(digest, method) for clip, digest in zip(clips, digests, strict=True)}
    known = memo.find(list(keys.values()))
    new = [clip for clip in clips if keys[clip.id] not in known]
    if seconds := _measure(new, curation, step):
        recognizer = Recognizer(name, language, step)
        # The longest first, so that too little memory shows at once.
        waiting = sorted((c for c in new if c.id in seconds), key=lambda clip: -seconds[clip.id])
        with step.progress("seconds of audio", sum(map(round, seconds.values()))) as progress:
            for start in range(0, len(waiting), recognizer.batch_size):
                if step.stop_requested:
                    raise KeyboardInterrupt
                batch = waiting[start : start + recognizer.batch_size]
                results = {keys[id]: each for id, each in _recognise(batch, recognizer, curation)}
                memo.add(results)
                known |= results
                progress.advance(sum(round(seconds[clip.id]) for clip in batch))
    return {id: known[key] for id, key in keys.items() if key in known}, len(clips) - len(new)


def _measure(clips: Sequence[Clip], curation: Curation, step: Step) -> dict[str, float]:
    seconds = {}
    for recording in measure(clips, curation, step):
        if (duration := recording.seconds) <= _LONGEST_SECONDS:
            seconds[recording.clip.id] = duration
        else:
            limit = f"lasts {duration:.0f} s, and transcribe takes {_LONGEST_SECONDS} at most"
            curation.add(
                recording.clip, f'{limit}. Cut it with the op "segment" first', "long-clip"
            )
    return seconds


def _recognise(
    clips: Sequence[Clip], recognizer: Recognizer, curation: Curation
) -> Iterator[tuple[str, Hypothesis]]:
    waves = {}
    for clip in clips:
        try:
            waves[clip.id] = audio.load(clip.audio, SAMPLE_RATE)
        except audio.AudioError as error:
            curation.add(clip, error.reason, error.check)
    texts = recognizer.transcribe(list(waves.values()))
    for (id, wave), text in zip(waves.items(), texts, strict=True):
        frames = int(voice_activity.detect([wave]).is_speech.sum())
        yield id, Hypothesis(text, frames * voice_activity.FRAME_SECONDS)
