"""What PyTorch says an encoder computes: the standard that an exported file is held to."""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray

from voxrecipe.ops.models.encoder_weights import EncoderWeights
from voxrecipe.ops.models.mel import MelFrontEnd
from voxrecipe.runner.api import UserError

Floats = NDArray[np.float32]


class ReferenceEncoder:
    """Runs in float64, so that a difference from it is the other side's error alone."""

    def __init__(self, weights: EncoderWeights) -> None:
        self._model = weights.build().double()
        self._front_end = MelFrontEnd(weights.config).double()
        # A window rounded to float32 leaks enough to show in the empty bands of resampled speech.
        self._front_end.window = torch.hann_window(weights.config.win_size, dtype=torch.float64)

    def layers(self, samples: Floats) -> dict[str, Floats]:
        """The mel and every later layer's output, for one clip."""
        with torch.no_grad():
            mel = self._front_end(torch.tensor(samples)[None])
            outputs = {"mel": mel, **self._model.layer_outputs(mel)}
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
