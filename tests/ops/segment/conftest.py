"""A short audiobook, whose every word has a known time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import soundfile

from voxrecipe.ops.corpus import audio, read_corpus

RATE = 22050
CHAPTER = [1, 3, 7, 12, 16, 28]
PAUSES = [0.9, 0.35, 1.4, 0.6, 0.5, 0.8]


class Said(NamedTuple):
    start: float
    end: float
    text: str


class Book(NamedTuple):
    file: Path
    preface_end: float
    said: list[Said]


@pytest.fixture(scope="session")
def book(data, tmp_path_factory):
    clips = read_corpus(data / "ljspeech").clips
    preface = audio.load(min((data / "librispeech" / "test" / "1998").glob("*.flac")), RATE)
    waves, said = [preface[: 4 * RATE], np.zeros(RATE)], []
    for index, pause in zip(CHAPTER, PAUSES, strict=True):
        start, wave = sum(map(len, waves)) / RATE, audio.load(clips[index].audio)
        said.append(Said(start, start + len(wave) / RATE, clips[index].text))
        waves += [wave, np.zeros(int(pause * RATE))]
    samples = np.concatenate(waves)
    file = tmp_path_factory.mktemp("book") / "book.mp3"
    soundfile.write(file, samples + np.random.default_rng(0).normal(0, 0.002, len(samples)), RATE)
    return Book(file, 4.0, said)
