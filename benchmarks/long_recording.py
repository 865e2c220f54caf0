"""LJSpeech's clips joined into one MP3, with uneven pauses and light noise."""

from typing import NamedTuple

import numpy as np
import soundfile

from voxrecipe.ops.corpus import audio, read_corpus

RATE = 22050
NOISE = 0.002
"""About 30 dB below the speech."""


class Said(NamedTuple):
    start: float
    end: float
    text: str
    audio: str


def join(data, file, *, seconds=0, preface_seconds=0, seed=0):
    """Writes `file`, and says where each clip is. Past one round, the clips come shuffled."""
    rng = np.random.default_rng(seed)
    clips = read_corpus(data / "ljspeech").clips
    waves = [audio.load(clip.audio, RATE) for clip in clips]
    said, order = [], range(len(clips))
    with soundfile.SoundFile(file, "w", RATE, 1) as sound:

        def add(samples):
            start = sound.frames / RATE
            padded = np.pad(samples, (0, int(rng.uniform(0.15, 1.5) * RATE)))
            sound.write(padded + rng.normal(0, NOISE, len(padded)))
            return start, start + len(samples) / RATE

        for other in sorted((data / "librispeech" / "test" / "1998").glob("*.flac")):
            if sound.frames < preface_seconds * RATE:
                add(audio.load(other, RATE))
        while not said or said[-1].end < seconds:
            for index in order:
                clip = clips[index]
                said.append(Said(*add(waves[index]), clip.original_text or clip.text, clip.audio))
                if 0 < seconds <= said[-1].end:
                    break
            order = rng.permutation(len(clips))
    return said
