"""The audio that `verify` and `embed` are given."""

import os

import numpy as np

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.speaker_encoder.params import audio_files
from voxrecipe.ops.kinds import AUDIO_SUFFIXES
from voxrecipe.runner.api import UsageError


def clips_in(path: str) -> list[str]:
    """A file itself, or the audio files under a folder."""
    if not os.path.isdir(path):
        return [path]
    if not (files := audio_files(path)):
        raise UsageError(f"{path}: holds no audio ({', '.join(sorted(AUDIO_SUFFIXES))}).")
    return files


def read_start(path: str, sample_rate: int, most_samples: int) -> audio.Samples:
    """Mono at `sample_rate`. What lies beyond `most_samples` is not decoded."""
    blocks, length = [np.zeros(0, np.float32)], 0
    for block in audio.stream(path, sample_rate):
        blocks.append(block)
        length += len(block)
        if length >= most_samples:
            break
    return np.concatenate(blocks)[:most_samples]
