"""Loading any speaker encoder, and embedding many clips with it."""

from collections.abc import Generator, Sequence

import numpy as np

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.scoring import Embedder
from voxrecipe.ops.families.speaker_encoder.clips import read_start
from voxrecipe.ops.families.speaker_encoder.exported import (
    ExportedEncoder,
    is_exported,
    load_exported,
    open_encoder,
)
from voxrecipe.ops.families.speaker_encoder.scores import Floats
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.runner.api import Console, ItemError, Step, UserError

_LONGEST_SECONDS = 180
"""Above VoxCeleb's longest clip. The rest of a longer one is not read."""
_LONGEST_SECONDS_IN_TORCH = 600


class _TorchEncoder:
    """A checkpoint, with the interface of an exported file."""

    def __init__(self, model: str, step: Step | None) -> None:
        from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
        from voxrecipe.ops.families.speaker_encoder.weights import load_encoder
        from voxrecipe.ops.models.devices import best_device

        weights, self._device, self._name = load_encoder(model, step), best_device(step), model
        self._network = weights.build().to(self._device)
        self._front_end = MelFrontEnd(weights.config).to(self._device)
        self.sample_rate, self.min_samples = weights.config.sample_rate, weights.config.min_samples
        self.max_samples = _LONGEST_SECONDS_IN_TORCH * self.sample_rate

    def embed(self, samples: Floats) -> Floats:
        if len(samples) > self.max_samples:
            raise ValueError(
                f"the audio is over the limit of {_LONGEST_SECONDS_IN_TORCH} s. Split it"
            )
        return self.with_mean_mel(samples)[0]

    def with_mean_mel(self, samples: Floats) -> tuple[Floats, Floats]:
        import torch

        from voxrecipe.ops.models.torch_settings import exact_float32

        with torch.inference_mode(), exact_float32:
            mel = self._front_end.log_mel(torch.from_numpy(samples).to(self._device))
            vector = self._network(self._front_end.normalise(mel)[None])[0].cpu().numpy()
        if not np.isfinite(vector).all():
            raise UserError(f"{self._name}: its embeddings hold inf or NaN. Its training diverged.")
        return vector, mel.mean(dim=1).cpu().numpy()


def open_any(model: str, threads: int) -> "ExportedEncoder | _TorchEncoder":
    if is_exported(model):
        return open_encoder(locate_model(model, []), threads)
    return _TorchEncoder(model, None)


def load_embedder(model: str, step: Step | None) -> Embedder:
    if is_exported(model):
        return load_exported(locate_model(model, [], step=step))
    encoder = _TorchEncoder(model, step)
    return Embedder(
        embed=encoder.with_mean_mel,
        sample_rate=encoder.sample_rate,
        min_samples=encoder.min_samples,
        runtime="PyTorch",
    )


def embed_file(encoder: "ExportedEncoder | _TorchEncoder", path: str) -> list[float]:
    samples = read_start(path, encoder.sample_rate, encoder.max_samples + 1)
    try:
        # By way of str, each number has the fewest digits that give the same float32.
        return [float(str(value)) for value in encoder.embed(samples)]
    except ValueError as error:
        raise ItemError(f"{path}: {error}") from error


def embed_files(
    files: Sequence[str], embedder: Embedder, console: Console
) -> Generator[tuple[Floats, Floats] | str, None, None]:
    """What `Embedder.embed` gives for each, or why it cannot be used."""
    from voxrecipe.ops.training.batches import prefetched

    def embed(file: str) -> tuple[Floats, Floats] | str:
        rate = embedder.sample_rate
        try:
            samples = read_start(file, rate, _LONGEST_SECONDS * rate)
        except audio.AudioError as error:
            return error.reason
        is_too_short = len(samples) < embedder.min_samples
        return "too short for the encoder" if is_too_short else embedder.embed(samples)

    with console.progress("embedding", len(files)) as progress:
        for result in prefetched(embed, files, embedder.workers):
            yield result
            progress.advance()
