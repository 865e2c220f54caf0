"""Has a model read the sentences, or loads the real recordings, and has each clip judged."""

import heapq
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.evaluate.judges import Judgement, Judges, Utterance
from voxrecipe.ops.evaluate.sentences import Sentence
from voxrecipe.ops.families.scoring import ScoringJob, Speaker
from voxrecipe.runner.api import UserError

T = TypeVar("T")

_BATCH_SIZE = 8


@dataclass
class Reading:
    """All that one reader said."""

    judgements: list[Judgement] = field(default_factory=list)
    kept: dict[int, Utterance] = field(default_factory=dict)
    """The audio of the few that the report plays, by their place."""
    real_time_factor: float = 0

    def worst(self, most: int) -> list[int]:
        def badness(at: int) -> tuple[float, float]:
            return self.judgements[at].errors.wer, -self.judgements[at].quality

        return heapq.nlargest(most, range(len(self.judgements)), key=badness)


def read_aloud(
    speaker: Speaker,
    name: str,
    sentences: Sequence[Sentence],
    judges: Judges,
    job: ScoringJob,
    *,
    keep: Collection[int],
    keep_worst: int = 0,
) -> Reading:
    """A sentence whose speaker the model lacks goes to its first."""
    indices = {speaker: index for index, speaker in enumerate(speaker.speakers)}
    reading, rate, busy, seconds = Reading(), speaker.sample_rate, 0.0, 0.0
    for batch in _batches(sentences, f"listening to {name}", job):
        started = time.perf_counter()
        waves = [speaker.say(each.text, indices.get(each.speaker or "", 0)) for each in batch]
        busy += time.perf_counter() - started
        seconds += sum(map(len, waves)) / rate
        if not all(np.isfinite(wave).all() for wave in waves):
            raise UserError(f"the samples of {name} hold inf or NaN. Its training diverged.")
        utterances = [Utterance(each, wave, rate) for each, wave in zip(batch, waves, strict=True)]
        reading.kept.update(enumerate(utterances, len(reading.judgements)))
        reading.judgements += judges.judge(utterances)
        wanted = {*keep, *reading.worst(keep_worst)}
        reading.kept = {at: each for at, each in reading.kept.items() if at in wanted}
    reading.real_time_factor = busy / max(seconds, 1e-9)
    return reading


def judge_recordings(
    recordings: Sequence[Sentence], judges: Judges, job: ScoringJob
) -> list[Judgement]:
    judgements, faults = [], []
    for batch in _batches(recordings, "listening to the recordings", job):
        utterances = []
        for sentence in batch:
            try:
                utterances.append(recording_of(sentence))
            except audio.AudioError as error:
                assert sentence.clip
                faults.append((sentence.clip, error.reason))
        judgements += judges.judge(utterances)
    job.report_bad_clips(faults)
    return judgements


def recording_of(sentence: Sentence) -> Utterance:
    assert sentence.clip
    file = sentence.clip.audio
    return Utterance(sentence, audio.load(file), audio.probe(file).sample_rate)


def _batches(items: Sequence[T], label: str, job: ScoringJob) -> Iterator[Sequence[T]]:
    if not items:
        return
    with job.console.progress(label, len(items)) as progress:
        for start in range(0, len(items), _BATCH_SIZE):
            job.stop_if_asked()
            yield (batch := items[start : start + _BATCH_SIZE])
            progress.advance(len(batch))
