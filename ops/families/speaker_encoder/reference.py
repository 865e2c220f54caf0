"""What PyTorch says an encoder computes: the standard that an exported file is held to."""

import hashlib
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from voxrecipe.cpp_check import Probe, Reference
from voxrecipe.ops.families.speaker_encoder.clips import clips_in, read_start
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
from voxrecipe.ops.families.speaker_encoder.weights import EncoderWeights, load_encoder
from voxrecipe.runner.api import Step, UserError, printable

Floats = NDArray[np.float32]
# More audio shows no more faults, and every layer's output is held in memory twice.
_MOST_CLIPS = 4
_MOST_SECONDS = 20
_STORED_FRAMES = 16
_VALUES_PER_LAYER = 512
_SAMPLING_STRIDE = 7919


class ReferenceEncoder:
    """Runs in float64, so that a difference from it is the other side's error alone."""

    def __init__(self, weights: EncoderWeights) -> None:
        self._model = weights.build().double()
        self._front_end = MelFrontEnd(weights.config, torch.float64)

    def layers(self, samples: Floats) -> dict[str, Floats]:
        """The mel and every later layer's output, for one clip."""
        with torch.no_grad():
            mel = self._front_end.log_mel(torch.tensor(samples)[None])
            outputs = {"mel": mel, **self._model.layer_outputs(self._front_end.normalise(mel))}
        layers = {name: output[0].float().numpy() for name, output in outputs.items()}
        for name, values in layers.items():
            if not np.isfinite(values).all():
                raise UserError(
                    f"{name}: the checkpoint's output overflows float32 here, in PyTorch too. "
                    "Its training diverged; use an earlier checkpoint."
                )
        return layers


def weights_sha256(weights: EncoderWeights) -> str:
    """The same for the same encoder, whatever file, prefix or other tensors it came with."""
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.tensors.items()):
        digest.update(name.encode() + b"\0" + tensor.numpy().astype("<f4").tobytes())
    return digest.hexdigest()


def probe_audio(length: int, sample_rate: int) -> Floats:
    """A gliding buzz under bursts of noise.

    It fills every mel band and changes from frame to frame. On a steady sound, a wrong dilation
    or a reversed kernel would give nearly the right answer.
    """
    seconds = np.arange(length) / sample_rate
    cycles = 170 * seconds - 3 * np.cos(2 * np.pi * 4 * seconds)
    buzz = (2 * (cycles % 1) - 1) * (0.55 + 0.45 * np.sin(2 * np.pi * 13 * seconds))
    bursts = np.random.RandomState(0).uniform(-1, 1, length) * np.sin(2 * np.pi * 9 * seconds) ** 8
    samples: Floats = (0.1 * buzz + 0.2 * bursts).astype(np.float32)
    return samples


def stored_probe_audio(config: EcapaConfig) -> Floats:
    length = max(_STORED_FRAMES * config.hop_size, config.min_samples)
    return probe_audio(length, config.sample_rate)


def sampled_layers(weights: EncoderWeights, audio: Floats) -> dict[str, list[float]]:
    """What a file stores of each layer's output: a sample, and of the embedding all."""
    kept = {}
    for name, output in ReferenceEncoder(weights).layers(audio).items():
        values = output.ravel()
        if name != "embedding" and len(values) > _VALUES_PER_LAYER:
            values = values[np.arange(_VALUES_PER_LAYER) * _SAMPLING_STRIDE % len(values)]
        kept[name] = values.tolist()
    return kept


def load_reference(checkpoint: str, audio: str | None, step: Step | None = None) -> Reference:
    return _reference(load_encoder(checkpoint, step), audio)


def load_references(
    checkpoint: str, audio: str | None, step: Step | None = None
) -> Callable[[bool], Reference]:
    """The checkpoint on its own features or, given True, on sherpa-onnx's."""
    weights = load_encoder(checkpoint, step)
    return cache(
        lambda moved: _reference(weights.on_sherpas_features() if moved else weights, audio)
    )


def _reference(weights: EncoderWeights, audio: str | None) -> Reference:
    config, encoder = weights.config, ReferenceEncoder(weights)
    clips = _given_clips(audio, config) if audio else _built_in_clips(config)
    return Reference(
        tensors={name: tensor.numpy() for name, tensor in weights.tensors.items()},
        sha256=weights_sha256(weights),
        probes=[Probe(name, samples, encoder.layers(samples)) for name, samples in clips],
        sample_rate=config.sample_rate,
        n_fft=config.n_fft,
        hop_size=config.hop_size,
        win_size=config.win_size,
        fmin=config.fmin,
        fmax=config.fmax,
        dilations=config.dilations,
        architecture=config.architecture,
        features=config.features,
    )


def _built_in_clips(config: EcapaConfig) -> list[tuple[str, Floats]]:
    # Neither length is a multiple of the hop, and the silence reaches the floor of the logarithm.
    sound = probe_audio(config.min_samples + config.sample_rate + 1, config.sample_rate)
    silence = np.zeros(config.sample_rate // 4, np.float32)
    return [
        ("the shortest legal clip", sound[: config.min_samples]),
        ("the built-in probe", sound),
        ("the quiet probe", np.concatenate([silence, sound[::-1] / np.float32(30)])),
    ]


def _given_clips(audio: str, config: EcapaConfig) -> list[tuple[str, Floats]]:
    paths, clips = clips_in(audio), []
    for path in paths[:: math.ceil(len(paths) / _MOST_CLIPS)]:
        samples = read_start(path, config.sample_rate, _MOST_SECONDS * config.sample_rate)
        if len(samples) < config.min_samples:
            raise UserError(
                f"{path}: has {len(samples)} samples at {config.sample_rate} Hz, and the encoder "
                f"needs at least {config.min_samples}. Give a longer clip."
            )
        clips.append((printable(Path(path).name), samples))
    return clips
