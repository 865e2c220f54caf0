"""Measures of a voice, against its base and its new speaker, that need no download."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import librosa
import numpy as np
import soxr
import torch
from TTS.tts.models.vits import Vits

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.families.vits import voice
from voxrecipe.ops.listening import quality

_PITCH_RATE = 8000
_LOWEST, _HIGHEST, _STEP = 0.7, 1.15, 250


@dataclass(frozen=True)
class Sound:
    pitch: float
    level: float
    """The root mean square."""
    quality: float

    @classmethod
    def of(cls, clips: Sequence[Samples], sample_rate: int) -> "Sound":
        level = float(np.concatenate(clips).std())
        return cls(pitch_of(clips, sample_rate), level, quality_of(clips, sample_rate))


def spoken_by(model: Vits, texts: Sequence[Sequence[int]], speaker: int = 0) -> list[Samples]:
    """With the same noise each time, so that two sets of weights compare on few sentences."""
    torch.manual_seed(0)
    return [voice.speak(model, tokens, speaker)[0].numpy() for tokens in texts]


def pitch_of(clips: Sequence[Samples], sample_rate: int) -> float:
    """The median, in Hz, over the loud frames, which are the vowels."""
    samples = soxr.resample(np.concatenate(clips), sample_rate, _PITCH_RATE)
    pitches = librosa.yin(samples, fmin=60, fmax=400, sr=_PITCH_RATE, frame_length=512)
    levels = librosa.feature.rms(y=samples, frame_length=512, hop_length=128)[0]
    return float(np.median(pitches[levels >= np.percentile(levels, 60)]))


def quality_of(clips: Sequence[Samples], sample_rate: int) -> float:
    return fmean(
        quality.p808(soxr.resample(clip, sample_rate, quality.SAMPLE_RATE)) for clip in clips
    )


def mel_cepstral_distance(spoken: Samples, real: Samples, sample_rate: int) -> float:
    """In dB, between two readings of a text, once their frames are aligned."""

    def cepstra(samples: Samples) -> Samples:
        samples = np.pad(soxr.resample(samples, sample_rate, quality.SAMPLE_RATE), 512)
        power = librosa.feature.melspectrogram(
            y=samples, sr=quality.SAMPLE_RATE, n_fft=512, hop_length=256, n_mels=40
        )
        decibels = librosa.power_to_db(power, top_db=60)
        return np.asarray(librosa.feature.mfcc(S=decibels, n_mfcc=20)[1:] / len(power) ** 0.5)

    costs, path = librosa.sequence.dtw(cepstra(spoken), cepstra(real))
    return float(costs[-1, -1] / len(path))


def sample_rate_for(pitch: float, base_pitch: float, base_rate: int) -> int:
    """Played at another rate, a voice changes its pitch and its formants alike.

    People's formants differ less than their pitch, so this goes half the way.
    """
    factor = float(np.clip((pitch / base_pitch) ** 0.5, _LOWEST, _HIGHEST))
    return base_rate if abs(factor - 1) < 0.1 else round(base_rate * factor / _STEP) * _STEP
