"""Rooms, noise, gain and masks for training crops, drawn from each crop's own generator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import fft

from voxrecipe.ops.corpus import Clip, Corpus, audio
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.corpus.probes import Recording, measure
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.families.speaker_encoder.params import Augment, audio_files, no_audio_in
from voxrecipe.runner.api import Step, UserError

_LONGEST_RESPONSE_SECONDS = 3
_RT60_SECONDS = (0.1, 0.8)
_DIRECT_TO_REVERBERANT_DB = (0.0, 15.0)
_NOISE_FLAT_BELOW_HZ = 100
"""Or brown noise would spend its power on rumble below the voice, and the SNR would mean little."""


class Mask(NamedTuple):
    """A run of frames and a run of mel bands to hide. Both are empty by default."""

    first_frame: int = 0
    frames: int = 0
    first_band: int = 0
    bands: int = 0


@dataclass(frozen=True, kw_only=True)
class Augmenter:
    """Holds only the files' names and lengths, and reads what one crop needs."""

    settings: Augment
    sample_rate: int
    noises: Sequence[Recording] = ()
    responses: Sequence[Recording] = ()

    @property
    def files(self) -> list[str]:
        return [file.clip.audio for file in (*self.noises, *self.responses)]

    @property
    def speaker_speeds(self) -> list[float]:
        """The speeds at which a voice counts as another speaker's."""
        return sorted(set(self.settings.speeds) - {1}) if self.settings.speeds_as_speakers else []

    def draw_speed(self, rng: Generator) -> float:
        return self.settings.speeds[rng.integers(len(self.settings.speeds))]

    def distort(self, samples: Samples, rng: Generator) -> Samples:
        """In the order of a real recording: the room, its noise, then the microphone's gain."""
        settings = self.settings
        if rng.random() < settings.reverb_probability:
            samples = _reverberate(samples, self._response(rng))
        if rng.random() < settings.noise_probability:
            level = _rms(samples) * _amplitude(-rng.uniform(*settings.snr_db))
            samples = samples + _at_level(self._noise(len(samples), rng), level)
        return samples * _amplitude(rng.uniform(*settings.gain_db))

    def draw_mask(self, frames: int, bands: int, rng: Generator) -> Mask:
        if rng.random() >= self.settings.mask_probability:
            return Mask()
        return Mask(
            *_draw_run(frames, self.settings.mask_frames, rng),
            *_draw_run(bands, self.settings.mask_bands, rng),
        )

    def _noise(self, length: int, rng: Generator) -> Samples:
        if not self.noises:
            return _coloured_noise(length, self.sample_rate, rng)
        file = self.noises[int(rng.integers(len(self.noises)))]
        frames = min(file.frames, math.ceil(length * file.sample_rate / self.sample_rate))
        start = int(rng.integers(file.frames - frames, endpoint=True))
        samples = audio.load(file.clip.audio, self.sample_rate, start=start, frames=frames)
        return np.resize(samples, length)

    def _response(self, rng: Generator) -> Samples:
        if not self.responses:
            return _synthetic_response(self.sample_rate, rng)
        file = self.responses[int(rng.integers(len(self.responses)))]
        return _read_response(file, self.sample_rate)


def build_augmenter(settings: Augment, sample_rate: int, on_error: str, step: Step) -> Augmenter:
    """Opens each of the user's files, so that a bad one shows before any rank starts."""

    def usable(name: str, check: Callable[[Recording], None]) -> list[Recording]:
        folder = getattr(settings, name)
        return _usable_files(f"augment.{name}", folder, check, on_error, step) if folder else []

    return Augmenter(
        settings=settings,
        sample_rate=sample_rate,
        noises=usable("noise", _check_noise),
        responses=usable("impulse_responses", _check_response),
    )


def _usable_files(
    name: str, folder: str, check: Callable[[Recording], None], on_error: str, step: Step
) -> list[Recording]:
    def fault(file: Recording) -> str | None:
        try:
            check(file)
        except audio.AudioError as error:
            return error.reason
        return None

    clips = [
        Clip(path, path, origin=path.removeprefix(f"{folder}/")) for path in audio_files(folder)
    ]
    if not clips:
        raise UserError(f"{name}: {no_audio_in(folder)}.")
    rejects = Rejects(Corpus(Path(folder), "plain", clips, []))
    files = measure(clips, rejects, step)
    faults = dict(zip(files, step.map(f"checking {name}", fault, files), strict=True))
    files = rejects.sift(files, faults.get)
    listing = rejects.show(step, f"Unusable {name}")
    if failure := rejects.judge(step, on_error, listing, is_empty=not files):
        raise UserError(f"{name}: {failure}")
    return files


def _check_noise(file: Recording) -> None:
    """A cut-off download shows at its end. Decoding all of MUSAN would take too long."""
    audio.load(file.clip.audio, start=max(0, file.frames - 1024), frames=1024)


def _check_response(file: Recording) -> None:
    if not _read_response(file, file.sample_rate).any():
        raise audio.AudioError(file.clip.audio, "silent", "is silent, so it is no impulse response")


def _read_response(file: Recording, sample_rate: int) -> Samples:
    frames = _LONGEST_RESPONSE_SECONDS * file.sample_rate
    return audio.load(file.clip.audio, sample_rate, frames=frames)


def _reverberate(samples: Samples, response: Samples) -> Samples:
    """Keeps the level, and aligns on the direct sound, so that a delay adds no silence."""
    direct = int(np.abs(response).argmax())
    size = fft.next_fast_len(len(samples) + len(response), real=True)
    wet = fft.irfft(fft.rfft(samples, size) * fft.rfft(response, size), size)
    return _at_level(wet[direct : direct + len(samples)], _rms(samples))


def _synthetic_response(sample_rate: int, rng: Generator) -> Samples:
    """The direct sound, then noise that falls by 60 dB over the room's reverberation time."""
    length = round(rng.uniform(*_RT60_SECONDS) * sample_rate)
    tail = rng.standard_normal(length) * np.logspace(0, -3, length)
    tail *= _amplitude(-rng.uniform(*_DIRECT_TO_REVERBERANT_DB)) / np.sqrt(np.square(tail).sum())
    return np.concatenate([[1.0], tail], dtype=np.float32)


def _coloured_noise(length: int, sample_rate: int, rng: Generator) -> Samples:
    """Its power falls by 0 to 6 dB an octave: from white, through pink, to brown."""
    size = fft.next_fast_len(length, real=True)
    hertz = np.maximum(fft.rfftfreq(size, 1 / sample_rate), _NOISE_FLAT_BELOW_HZ)
    spectrum = fft.rfft(rng.standard_normal(size)) * hertz ** -rng.random()
    return np.asarray(fft.irfft(spectrum, size)[:length], np.float32)


def _draw_run(size: int, widest: int, rng: Generator) -> tuple[int, int]:
    """A start and a width. Half is the most, so that a short crop keeps something to hear."""
    width = int(rng.integers(min(widest, size // 2), endpoint=True))
    return int(rng.integers(size - width, endpoint=True)), width


def _at_level(samples: Samples, rms: float) -> Samples:
    """Digital silence, which noise recordings do hold, stays silent."""
    return samples * (rms / max(_rms(samples), 1e-10))


def _rms(samples: Samples) -> float:
    return math.sqrt(np.square(samples, dtype=np.float64).mean())


def _amplitude(decibels: float) -> float:
    return math.pow(10, decibels / 20)
