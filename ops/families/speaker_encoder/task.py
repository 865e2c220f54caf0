"""The speaker encoder on the loop."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from voxrecipe.ops import checkpoint
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.speaker_encoder import scores
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn, MelFrontEnd
from voxrecipe.ops.families.speaker_encoder.prepare import CropRange, EncoderSetup
from voxrecipe.ops.families.speaker_encoder.weights import load_encoder
from voxrecipe.ops.tensor_files import read_tensors
from voxrecipe.ops.training.task import Batch, Evaluation, MapAcrossRanks, Part, Task

_FIRST_BIAS = "encoder.blocks.0.conv.bias"
_MOST_VOICES_IN_CENTRE = 256


class SpeakerEncoderTask(Task):
    """The encoder trains on mels less their mean, which is folded into its first bias on saving.

    It has no normalisation layer, and the offset of log mels swamps every update: 200 steps on
    80 speakers reach an accuracy of 8% with the offset left in.
    """

    def __init__(self, setup: EncoderSetup, device: torch.device) -> None:
        super().__init__(setup, device)
        self._setup = setup
        self._labels = {speaker: label for label, speaker in enumerate(setup.speakers)}
        self._mel = MelFrontEnd(setup.config).to(device)
        self._encoder = (
            load_encoder(setup.start).build() if setup.start else EcapaTdnn(setup.config)
        )
        self._head = nn.Linear(setup.config.embedding_dim, len(self._labels), bias=False)
        self.model = nn.ModuleDict({"encoder": self._encoder, "head": self._head}).to(device)
        self._centre = torch.zeros(setup.config.n_mels, 1, device=device)
        self.model.register_buffer("centre", self._centre)
        self.parts = {"encoder": Part(self.model, self._losses)}

    @torch.no_grad()
    def initialise(self, map_across_ranks: MapAcrossRanks) -> None:
        voices = list(self._setup.speakers.values())[:_MOST_VOICES_IN_CENTRE]
        self._centre.copy_(
            torch.from_numpy(np.mean(map_across_ranks(self._mean_mel, voices), axis=0))[:, None]
        )
        if self._setup.start:
            self.model.get_parameter(_FIRST_BIAS).add_(self._shift())
            self._fit_head(_trained_rows(Path(self._setup.start)), map_across_ranks)

    def load(self, example: CropRange, rng: np.random.Generator) -> tuple[Tensor, int]:
        start = int(rng.integers(example.earliest, example.latest, endpoint=True))
        return self._read(example, start), self._labels[example.speaker]

    def collate(self, samples: Sequence[tuple[Tensor, int]]) -> Batch:
        waves, labels = zip(*samples, strict=True)
        return {
            "waves": pad_sequence(list(waves), batch_first=True),
            "lengths": torch.tensor([len(wave) for wave in waves]),
            "labels": torch.tensor(labels),
        }

    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        # One at a time, since the encoder has no mask and would hear the padding.
        clips = zip(batch["waves"], batch["lengths"], strict=True)
        cosines = torch.cat([self._cosines(wave[None, :length]) for wave, length in clips])
        labels = batch["labels"]
        return {
            "held_out_loss": (float(self._loss(cosines, labels)) * len(labels), len(labels)),
            "accuracy": (float((cosines.argmax(dim=1) == labels).sum()), len(labels)),
        }

    def review(self, means: Mapping[str, float], map_across_ranks: MapAcrossRanks) -> Evaluation:
        if not (benchmark := self._setup.benchmark):
            return Evaluation()
        speakers = [crop.speaker for crop in benchmark]
        same, different = scores.pair_scores(
            map_across_ranks(self._embed_whole, benchmark), speakers
        )
        mel_scores = scores.pair_scores(map_across_ranks(self._mean_mel, benchmark), speakers)
        metrics = {
            "eer": scores.equal_error_rate(same, different),
            # Where each speaker has one recording setup, this alone tells them apart.
            "mean_mel_eer": scores.equal_error_rate(*mel_scores),
        }
        return Evaluation(metrics, [scores.distributions("Speaker scores", same, different)])

    def save(self, folder: Path) -> None:
        tensors = self.model.state_dict()
        # Kept as well, since unfolding would not give back the same bits.
        tensors["centred_bias"] = tensors[_FIRST_BIAS]
        tensors[_FIRST_BIAS] = tensors[_FIRST_BIAS] - self._shift()
        (folder / checkpoint.WEIGHTS_FILE).write_bytes(save(tensors))
        info = checkpoint.CheckpointInfo(
            task="speaker-encoder",
            model=msgspec.to_builtins(self._setup.config),
            extras={"speakers": list(self._labels)},
        )
        checkpoint.write_info(folder, info)

    def restore(self, folder: Path) -> None:
        tensors = load_file(folder / checkpoint.WEIGHTS_FILE)
        tensors[_FIRST_BIAS] = tensors.pop("centred_bias")
        self.model.load_state_dict(tensors)

    def _fit_head(self, known: dict[str, Tensor], map_across_ranks: MapAcrossRanks) -> None:
        """A random head would pull a trained encoder apart."""
        new = [speaker for speaker in self._labels if speaker not in known]
        voices = map_across_ranks(
            self._embed_whole, [self._setup.speakers[speaker] for speaker in new]
        )
        for speaker, voice in zip(new, voices, strict=True):
            known[speaker] = functional.normalize(torch.from_numpy(voice), dim=0)
        self._head.weight.copy_(torch.stack([known[speaker] for speaker in self._labels]))

    def _shift(self) -> Tensor:
        """What the first layer makes of the centre. Reflect padding keeps it constant in time."""
        weight = self.model.get_parameter("encoder.blocks.0.conv.weight").detach()
        return (weight.double() * self._centre).sum(dim=(1, 2)).float()

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": self._loss(self._cosines(batch["waves"]), batch["labels"])}

    def _cosines(self, waves: Tensor) -> Tensor:
        voices = self._encoder(self._mel(waves) - self._centre).float()
        # The scale would blow up half precision's rounding of a cosine.
        with torch.autocast(self.device.type, enabled=False):
            return functional.normalize(voices) @ functional.normalize(self._head.weight).T

    def _loss(self, cosines: Tensor, labels: Tensor) -> Tensor:
        margins = self._setup.margin * functional.one_hot(labels, len(self._labels))
        return functional.cross_entropy(self._setup.scale * (cosines - margins), labels)

    def _read(self, crop: CropRange, start: int) -> Tensor:
        """A clip shorter than its crop is repeated, so that silence tells nothing of a speaker."""
        rate = self._setup.config.sample_rate
        samples = audio.load(crop.audio, rate, start=start, frames=crop.frames)
        return torch.from_numpy(np.resize(samples, crop.length))

    def _mel_of(self, crop: CropRange) -> Tensor:
        return self._mel.forward(self._read(crop, crop.earliest).to(self.device))

    def _embed_whole(self, crop: CropRange) -> scores.Floats:
        return self._encoder.forward(self._mel_of(crop)[None] - self._centre)[0].cpu().numpy()

    def _mean_mel(self, crop: CropRange) -> scores.Floats:
        return self._mel_of(crop).mean(dim=1).cpu().numpy()


def _trained_rows(start: Path) -> dict[str, Tensor]:
    """Each speaker's row of the head, if the checkpoint is ours."""
    info = checkpoint.read_info(start)
    if info is None or "speakers" not in info.extras:
        return {}
    file = checkpoint.folder_of(start) / checkpoint.WEIGHTS_FILE
    head = read_tensors(file, lambda name: name == "head.weight")["head.weight"]
    return dict(zip(info.extras["speakers"], head, strict=True))
