"""Runs a checkpoint in PyTorch, and hands `cpp_check` the plain arrays to compare a file with."""

import math
from pathlib import Path

import numpy as np

from voxrecipe.cpp_check import Probe, Reference
from voxrecipe.ops.models.config import EcapaConfig
from voxrecipe.ops.models.encoder_weights import load_encoder
from voxrecipe.ops.models.reference import Floats, ReferenceEncoder, probe_audio, weights_sha256
from voxrecipe.ops.verify.clips import clips_in, read_start
from voxrecipe.runner.api import Step, UserError, printable

# More audio shows no more faults, and every layer's output is held in memory twice.
_MOST_CLIPS = 4
_MOST_SECONDS = 20


def load_reference(checkpoint: str, audio: str | None, step: Step | None = None) -> Reference:
    weights = load_encoder(checkpoint, step)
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
