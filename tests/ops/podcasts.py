"""Podcasts made of LibriSpeech's readers, in which it is known who speaks when."""

from typing import NamedTuple

import numpy as np
import soundfile

RATE = 16000
_FRAME = RATE // 100


class Turn(NamedTuple):
    start: float
    end: float
    speaker: str
    has_music: bool
    is_speech: np.ndarray
    """For each hundredth of a second, by the level of the clean recording."""


def utterances(data, speaker, longest=30):
    """Without the silence at their ends, and at one level."""
    for file in sorted((data / "librispeech" / "test" / speaker).glob("*.flac")):
        samples = soundfile.read(file, dtype="float32")[0][: longest * RATE]
        loud = np.flatnonzero(_is_loud(samples))
        samples = samples[loud[0] * _FRAME : (loud[-1] + 1) * _FRAME]
        yield samples * 0.05 / samples.std()


def _is_loud(samples):
    levels = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)
    return levels > max(np.percentile(levels, 95) / 16, 2 * np.percentile(levels, 5))


def music(length, rng):
    """Plucked chords over a bass and a drum, with a deviation of 1."""
    beat, bars = np.arange(RATE // 2) / RATE, []
    for _ in range(length // len(beat) + 1):
        notes = 220 * 2 ** ((rng.choice([0, 3, 5, 7, 8]) + np.array([-24, 0, 4, 7, 12])) / 12)
        tones = sum(np.sin(2 * np.pi * n * h * beat) / h for n in notes for h in (1, 2, 3, 4))
        bars.append(tones * np.exp(-2 * beat) + 3 * rng.normal(size=len(beat)) * np.exp(-40 * beat))
    tune = np.concatenate(bars)[:length]
    return tune / tune.std()


def write_podcast(file, turns, rng, pauses=(0.1, 0.6), music_share=0.0, overlap_share=0.0):
    """`turns` are pairs of a speaker and samples. Music lies 6 to 15 dB below its turn."""
    truth, tail = [], np.zeros(0)
    with soundfile.SoundFile(file, "w", RATE, 1) as sound:
        for speaker, samples in turns:
            start, has_music = sound.frames / RATE, rng.random() < music_share
            truth.append(
                Turn(start, start + len(samples) / RATE, speaker, has_music, _is_loud(samples))
            )
            level = has_music * 0.05 * 10 ** (-rng.uniform(6, 15) / 20)
            mixed = samples + level * music(len(samples), rng)
            mixed[: len(tail)] += tail
            if rng.random() < overlap_share:
                mixed, tail = mixed[:-RATE], mixed[-RATE:]
            else:
                mixed, tail = np.pad(mixed, (0, int(rng.uniform(*pauses) * RATE))), np.zeros(0)
            sound.write(mixed + rng.normal(0, 0.0003, len(mixed)))
        sound.write(np.pad(tail, (0, RATE // 2)))
    return truth


def score(spans, truth, host):
    """The share of the host's clean speech that the spans hold, and the share of them that is not.

    A moment is clean if the host alone speaks, with no music. Silence counts on neither side.
    """
    size = round(truth[-1].end * 100) + 200
    kept, hosts, others = np.zeros((3, size), bool)
    for start, end in spans:
        kept[round(start * 100) : round(end * 100)] = True
    for turn in truth:
        frames = slice(first := round(turn.start * 100), first + len(turn.is_speech))
        is_clean = turn.speaker == host and not turn.has_music
        (hosts if is_clean else others)[frames] |= turn.is_speech | turn.has_music
    clean = hosts & ~others
    return (kept & clean).sum() / clean.sum(), (kept & others).sum() / max(
        (kept & (clean | others)).sum(), 1
    )
