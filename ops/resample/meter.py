"""Measure a clip a block at a time."""

import math
import zlib
from collections.abc import Iterable, Iterator

import numpy as np

from voxrecipe.ops.corpus.audio import AudioError, Samples, finite_blocks
from voxrecipe.ops.corpus.cutting import open_audio
from voxrecipe.ops.corpus.decoders import Decoder
from voxrecipe.ops.corpus.mixing import mixer
from voxrecipe.ops.resample.audit import Measurement, Result

_WINDOWS_PER_SECOND = 50
_SILENT = 10 ** (-60 / 20)
_FULL_SCALE = 0.99
"""Low enough for 8-bit audio, whose top is 127/128."""
_SPEECH_DB = 30.0
_NOISE_QUANTILE = 0.05
_BAND_DB = 65.0
"""Below the spectrum's peak. Fricatives lie above that, and what a filter has stopped far below."""
_ROUNDING_NOISE = 10 ** (-93 / 10)
"""A little above the power of 16-bit rounding and dither, which fill every band."""
_WINDOWS_PER_SPECTRUM = 4
_OFFSET_DB = -0.691
_ABSOLUTE_GATE = 10 ** ((-70 - _OFFSET_DB) / 10)
_RELATIVE_GATE = 0.1


class _WindowPowers:
    """The power of a signal in consecutive windows, whatever blocks it arrives in."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._rest: Samples = np.zeros(0, np.float32)
        self._powers: list[Samples] = []

    def add(self, samples: Samples) -> Samples:
        """Returns the windows that `samples` complete."""
        if len(self._rest):
            samples = np.concatenate([self._rest, samples])
        whole = len(samples) - len(samples) % self.size
        windows, self._rest = samples[:whole].reshape(-1, self.size), samples[whole:].copy()
        self._powers.append(np.einsum("ij,ij->i", windows, windows) / self.size)
        return windows

    def whole(self) -> Samples:
        return np.concatenate(self._powers)

    def powers(self) -> Samples:
        """With a short window at the end for what is left over."""
        last = [np.square(self._rest).mean(keepdims=True)] if len(self._rest) else []
        return np.concatenate(self._powers + last)


class _Spectrum:
    """The mean power spectrum of a signal's windows, from a few of them."""

    def __init__(self, size: int) -> None:
        taper = np.blackman(size)
        self._taper = (taper / np.linalg.norm(taper)).astype(np.float32)
        self._total = np.zeros(size // 2 + 1)
        self._seen = 0

    def add(self, windows: Samples) -> None:
        taken = windows[-self._seen % _WINDOWS_PER_SPECTRUM :: _WINDOWS_PER_SPECTRUM]
        self._total += np.square(np.abs(np.fft.rfft(taken * self._taper))).sum(axis=0)
        self._seen += len(windows)

    def bandwidth(self, sample_rate: int) -> int:
        """The highest frequency that holds sound, to 100 Hz."""
        powers = self._total / max(math.ceil(self._seen / _WINDOWS_PER_SPECTRUM), 1)
        # The first bins hold any constant offset.
        floor = max(powers[3:].max() * 10 ** (-_BAND_DB / 10), _ROUNDING_NOISE)
        top = int(np.flatnonzero(powers > floor).max(initial=0))
        return min(round(top * sample_rate / len(self._taper) / 100) * 100, sample_rate // 2)


class ClipMeter:
    def __init__(self, path: str, decoder: Decoder) -> None:
        self._path, self._decoder = path, decoder
        self._windows = _WindowPowers(decoder.sample_rate // _WINDOWS_PER_SECOND)
        self._spectrum = _Spectrum(self._windows.size)
        self._frames = self._clipped = self._checksum = 0
        self._lowest, self._highest, self._channel_peak = math.inf, -math.inf, 0.0

    def mono_blocks(self) -> Iterator[Samples]:
        mix = mixer(self._path, self._decoder)
        for block in finite_blocks(self._path, self._decoder):
            mono = mix(block)
            lowest, highest = float(mono.min()), float(mono.max())
            if block.shape[1] == 1:
                peak = max(-lowest, highest)
            else:
                peak = max(-float(block.min()), float(block.max()))
            if peak >= _FULL_SCALE:
                self._clipped += _count_clipped(block)
            self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, highest)
            self._channel_peak = max(self._channel_peak, peak)
            self._frames += len(mono)
            self._checksum = zlib.crc32(np.ascontiguousarray(mono).data, self._checksum)
            self._spectrum.add(self._windows.add(mono))
            yield mono

    def measurement(self) -> Measurement:
        """Call it after reading all of `mono_blocks`. Raises for a silent clip."""
        rate, channels = self._decoder.sample_rate, self._decoder.channels
        # Peak to peak, so that a constant offset counts as silence too.
        if (self._highest - self._lowest) / 2 < _SILENT:
            raise AudioError(self._path, "silent", "silent: nothing rises above -60 dBFS")
        start, end = self.loud_span(_SPEECH_DB)
        return Measurement(
            sample_rate=rate,
            channels=channels,
            frames=self._frames,
            peak=self._channel_peak,
            clipped=self._clipped / (self._frames * channels),
            speech=end - start,
            checksum=self._checksum,
            noise=self._noise(),
            bandwidth=self._spectrum.bandwidth(rate),
        )

    def _noise(self) -> float:
        """Digital silence is padding, and says nothing of the room."""
        powers = self._windows.powers()
        powers = np.sort(powers[powers > 0])
        return round(10 * math.log10(powers[int(len(powers) * _NOISE_QUANTILE)]), 1)

    def loud_span(self, decibels: float) -> tuple[float, float]:
        """The first and last second at which the clip is within `decibels` of its loudest."""
        powers = self._windows.powers()
        loud = np.flatnonzero(powers >= powers.max() * 10 ** (-decibels / 10))
        size, rate = self._windows.size, self._decoder.sample_rate
        return int(loud[0]) * size / rate, min(int(loud[-1] + 1) * size, self._frames) / rate


def measure(path: str) -> Result:
    """Audit a clip without converting it."""
    try:
        with open_audio(path) as decoder:
            meter = ClipMeter(path, decoder)
            for _ in meter.mono_blocks():
                pass
        source = meter.measurement()
    except AudioError as error:
        return Result(fault=(error.check, error.reason))
    return Result(source, duration=source.frames / source.sample_rate)


def _count_clipped(block: Samples) -> int:
    """Samples inside a flat run at full scale. A clip normalised to 0 dBFS only touches it."""
    stuck = np.abs(block) >= _FULL_SCALE
    return int(np.count_nonzero(stuck[:-2] & stuck[1:-1] & stuck[2:]))


def loudness(blocks: Iterable[Samples], sample_rate: int) -> float | None:
    """Integrated loudness (ITU-R BS.1770) in LUFS, or None if nothing is audible."""
    # Only pyloudnorm's filters, because its meter needs the whole clip in memory.
    from pyloudnorm import IIRfilter
    from scipy.signal import sosfilt

    k_weighting = (
        IIRfilter(4.0, 1 / math.sqrt(2), 1500.0, sample_rate, "high_shelf"),
        IIRfilter(0.0, 0.5, 38.0, sample_rate, "high_pass"),
    )
    sections = np.array([[*stage.b, *stage.a] for stage in k_weighting])
    state = np.zeros((len(sections), 2))
    windows = _WindowPowers(sample_rate // 10)
    for block in blocks:
        weighted, state = sosfilt(sections, block, zi=state)
        windows.add(weighted.astype(np.float32))
    tenths = windows.whole() if len(windows.whole()) else windows.powers()
    # The standard's 400 ms blocks overlap by three quarters. A shorter clip is one block.
    span = min(4, len(tenths))
    powers = np.convolve(tenths, np.full(span, 1 / span), "valid")
    audible = powers[powers > _ABSOLUTE_GATE]
    if not len(audible):
        return None
    return _OFFSET_DB + 10 * math.log10(audible[audible > audible.mean() * _RELATIVE_GATE].mean())
