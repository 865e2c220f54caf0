"""The speaker encoder on the loop."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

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
from voxrecipe.ops.families.speaker_encoder.augment import Mask
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
from voxrecipe.ops.families.speaker_encoder.prepare import CropRange, EncoderSetup, TrainingCrop
from voxrecipe.ops.families.speaker_encoder.weights import load_encoder
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.ops.training.task import Batch, Evaluation, MapAcrossRanks, Part, Task

_FIRST_BIAS = "encoder.blocks.0.conv.bias"
_MOST_VOICES_IN_CENTRE = 256
_HEAD = "head.weight"
_SPEED_HEAD = "speed_head.weight"
"""The head's rows for the speakers at other speeds. Stored apart, so `_HEAD` is the real ones."""

_Voice = tuple[str, float]
"""One class of the head: a speaker at a speed."""


class _Sample(NamedTuple):
    wave: Tensor
    label: int
    mask: Mask = Mask()


class SpeakerEncoderTask(Task):
    """Qwen3-TTS's trains on mels less a fixed centre, which saving folds into its first bias.

    It has no normalisation layer, and the offset of log mels swamps every update: 200 steps on
    80 speakers reach an accuracy of 8% with the offset left in. The others' centre is zero.
    """

    higher_is_better = ("accuracy",)
    baseline_of: ClassVar[Mapping[str, str]] = {"eer": "mean_mel_eer"}

    def __init__(self, setup: EncoderSetup, device: torch.device) -> None:
        super().__init__(setup, device)
        self._setup = setup
        self._speeds = setup.augmenter.speaker_speeds if setup.augmenter else []
        voices = _voices(list(setup.speakers), self._speeds)
        self._labels = {voice: label for label, voice in enumerate(voices)}
        self._mel = MelFrontEnd(setup.config).to(device)
        self._encoder = _initial_encoder(setup)
        self._head = nn.Linear(setup.config.embedding_dim, len(self._labels), bias=False)
        self.model = nn.ModuleDict({"encoder": self._encoder, "head": self._head}).to(device)
        self._centre = torch.zeros(setup.config.n_mels, 1, device=device)
        self.model.register_buffer("centre", self._centre)
        self.parts = {"encoder": Part(self.model, self._losses, uses_all_weights=True)}
        self._mean_mel_eer: float | None = None

    def to_compile(self) -> Sequence[nn.Module]:
        return [self._encoder]

    @torch.no_grad()
    def initialise(self, map_across_ranks: MapAcrossRanks) -> None:
        if not self._setup.config.has_norms:
            voices = list(self._setup.speakers.values())[:_MOST_VOICES_IN_CENTRE]
            centre = np.mean(map_across_ranks(self._mean_mel, voices), axis=0)
            self._centre.copy_(torch.from_numpy(centre)[:, None])
        if self._setup.start:
            self.model.get_parameter(_FIRST_BIAS).add_(self._shift())
            self._fit_head(_trained_rows(Path(self._setup.start)), map_across_ranks)

    def load(self, example: CropRange, rng: np.random.Generator) -> _Sample:
        start = int(rng.integers(example.earliest, example.latest, endpoint=True))
        config, augmenter = self._setup.config, self._setup.augmenter
        if not (augmenter and isinstance(example, TrainingCrop)):
            return _Sample(self._read(example, start), self._labels[example.speaker, 1])
        speed = augmenter.draw_speed(rng)
        needed = math.ceil(example.length * speed * example.sample_rate / config.sample_rate)
        crop = msgspec.structs.replace(example, frames=min(needed, example.end))
        wave = self._read(crop, min(start, crop.end - crop.frames), speed)
        return _Sample(
            torch.from_numpy(augmenter.distort(wave.numpy(), rng)),
            self._labels[crop.speaker, speed if speed in self._speeds else 1],
            augmenter.draw_mask(crop.length // config.hop_size, config.n_mels, rng),
        )

    def collate(self, samples: Sequence[_Sample]) -> Batch:
        waves, labels, masks = zip(*samples, strict=True)
        return {
            "waves": pad_sequence(list(waves), batch_first=True),
            "lengths": torch.tensor([len(wave) for wave in waves]),
            "labels": torch.tensor(labels),
            "masks": torch.tensor(masks),
        }

    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        # One at a time, since the encoder has no mask and would hear the padding.
        clips = zip(batch["waves"], batch["lengths"], strict=True)
        cosines = torch.cat([self._cosines(self._mel(wave[None, :end])) for wave, end in clips])
        # Only the real speakers, and the full margin, so that all evaluations are comparable.
        cosines, labels = cosines[:, : len(self._setup.speakers)], batch["labels"]
        loss = self._loss(cosines, labels, self._setup.margin)
        return {
            "held_out_loss": (float(loss) * len(labels), len(labels)),
            "accuracy": (float((cosines.argmax(dim=1) == labels).sum()), len(labels)),
        }

    def review(self, means: Mapping[str, float], map_across_ranks: MapAcrossRanks) -> Evaluation:
        if not (benchmark := self._setup.benchmark):
            return Evaluation()
        speakers = [crop.speaker for crop in benchmark]
        vectors = map_across_ranks(self._embed_whole, benchmark)
        same, different = scores.pair_scores(vectors, speakers)
        if self._mean_mel_eer is None:  # No weight has a part in it, so once is enough.
            mels = map_across_ranks(self._mean_mel, benchmark)
            self._mean_mel_eer = scores.equal_error_rate(*scores.pair_scores(mels, speakers))
        metrics = {
            "eer": scores.equal_error_rate(same, different),
            # Where each speaker has one recording setup, this alone tells them apart.
            "mean_mel_eer": self._mean_mel_eer,
        }
        low, high = scores.eer_interval(vectors, speakers)
        return Evaluation(
            metrics,
            [scores.distributions("Speaker scores", same, different)],
            sizes={"eer": f"{len(speakers):,} clips of {len(set(speakers)):,} speakers"},
            notes={"eer": f"95% interval {low:.1%} to {high:.1%}"},
        )

    def save(self, folder: Path) -> None:
        tensors = self.model.state_dict()
        # Kept as well, since unfolding would not give back the same bits.
        tensors["centred_bias"] = tensors[_FIRST_BIAS]
        tensors[_FIRST_BIAS] = tensors[_FIRST_BIAS] - self._shift()
        extras: dict[str, Any] = {"speakers": list(self._setup.speakers)}
        if self._setup.origin:
            extras["origin"] = self._setup.origin
        if self._speeds:
            head, real = tensors[_HEAD], len(self._setup.speakers)
            tensors |= {_HEAD: head[:real].clone(), _SPEED_HEAD: head[real:].clone()}
            extras["speeds"] = self._speeds
        (folder / checkpoint.WEIGHTS_FILE).write_bytes(save(tensors))
        info = checkpoint.CheckpointInfo(
            task="speaker-encoder",
            model=self._setup.config.to_builtins(),
            extras=extras,
        )
        checkpoint.write_info(folder, info)

    def restore(self, folder: Path) -> None:
        tensors = load_file(folder / checkpoint.WEIGHTS_FILE)
        tensors[_FIRST_BIAS] = tensors.pop("centred_bias")
        if self._speeds:
            tensors[_HEAD] = torch.cat([tensors[_HEAD], tensors.pop(_SPEED_HEAD)])
        self.model.load_state_dict(tensors)

    def _fit_head(self, known: dict[_Voice, Tensor], map_across_ranks: MapAcrossRanks) -> None:
        """A random head would pull a trained encoder apart."""

        def embed(voice: _Voice) -> scores.Floats:
            speaker, speed = voice
            return self._embed_whole(self._setup.speakers[speaker], speed)

        new = [voice for voice in self._labels if voice not in known]
        for voice, vector in zip(new, map_across_ranks(embed, new), strict=True):
            known[voice] = functional.normalize(torch.from_numpy(vector), dim=0)
        self._head.weight.copy_(torch.stack([known[voice] for voice in self._labels]))

    def _shift(self) -> Tensor:
        """What the first layer makes of the centre. Reflect padding keeps it constant in time."""
        weight = self.model.get_parameter("encoder.blocks.0.conv.weight").detach()
        return (weight.double() * self._centre).sum(dim=(1, 2)).float()

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        mels, margin = self._mel(batch["waves"]), self._setup.margin
        if self._setup.augmenter:
            mels = masked(mels, batch["masks"])
        if self._setup.margin_warmup_steps:
            margin *= min(1, self.step / self._setup.margin_warmup_steps)
        return {"loss": self._loss(self._cosines(mels), batch["labels"], margin)}

    def _cosines(self, mels: Tensor) -> Tensor:
        voices = self._encoder(mels - self._centre).float()
        # The scale would blow up half precision's rounding of a cosine.
        with torch.autocast(self.device.type, enabled=False):
            return functional.normalize(voices) @ functional.normalize(self._head.weight).T

    def _loss(self, cosines: Tensor, labels: Tensor, margin: float) -> Tensor:
        is_angular = self._setup.margin_type == "angular"
        with_margin = add_angle(cosines, margin) if is_angular else cosines - margin
        is_true = labels[:, None] == torch.arange(cosines.shape[1], device=labels.device)
        logits = self._setup.scale * torch.where(is_true, with_margin, cosines)
        return functional.cross_entropy(logits, labels)

    def _read(self, crop: CropRange, start: int, speed: float = 1) -> Tensor:
        """A clip shorter than its crop is repeated, so that silence tells nothing of a speaker."""
        # Read at a lower rate and heard at the model's, a voice is faster and higher.
        rate = round(self._setup.config.sample_rate / speed)
        samples = audio.load(crop.audio, rate, start=start, frames=crop.frames)
        if len(samples) != crop.length:
            samples = np.resize(samples, crop.length)
        return torch.from_numpy(samples)

    def _mel_of(self, crop: CropRange, speed: float = 1) -> Tensor:
        return self._mel.log_mel(self._read(crop, crop.earliest, speed).to(self.device))

    def _embed_whole(self, crop: CropRange, speed: float = 1) -> scores.Floats:
        mel = self._mel.normalise(self._mel_of(crop, speed))
        return self._encoder.forward(mel[None] - self._centre)[0].cpu().numpy()

    def _mean_mel(self, crop: CropRange) -> scores.Floats:
        return self._mel_of(crop).mean(dim=1).cpu().numpy()


def _initial_encoder(setup: EncoderSetup) -> EcapaTdnn:
    if not setup.start:
        return EcapaTdnn(setup.config)
    weights = load_encoder(setup.start)
    is_moved = weights.config.features != setup.config.features
    return (weights.on_sherpas_features() if is_moved else weights).build()


def add_angle(cosines: Tensor, margin: float) -> Tensor:
    """The cosine of each angle plus `margin`, as in ArcFace."""
    # The root's gradient is infinite at zero.
    sines = (1 - cosines.square()).clamp(min=1e-7).sqrt()
    widened = cosines * math.cos(margin) - sines * math.sin(margin)
    # Past pi the cosine rises again, which would reward moving away from the speaker.
    return torch.where(cosines > -math.cos(margin), widened, cosines + math.cos(margin) - 1)


def masked(mels: Tensor, masks: Tensor) -> Tensor:
    """Fills each mel's `Mask` with the band's mean, since a constant would give away the gain."""
    first_frame, frames, first_band, bands = masks.T[..., None, None]
    frame = torch.arange(mels.shape[2], device=mels.device) - first_frame
    band = torch.arange(mels.shape[1], device=mels.device)[:, None] - first_band
    is_hidden = ((frame >= 0) & (frame < frames)) | ((band >= 0) & (band < bands))
    return torch.where(is_hidden, mels.mean(dim=2, keepdim=True), mels)


def _voices(speakers: Sequence[str], speeds: Sequence[float]) -> list[_Voice]:
    """In the order of the head's rows."""
    return [(speaker, speed) for speed in (1, *speeds) for speaker in speakers]


def _trained_rows(start: Path) -> dict[_Voice, Tensor]:
    """Each voice's row of the head, if the checkpoint is ours."""
    info = checkpoint.read_info(start)
    if info is None or "speakers" not in info.extras:
        return {}
    file = checkpoint.folder_of(start) / checkpoint.WEIGHTS_FILE
    stored = read_tensors(file, lambda name: name in (_HEAD, _SPEED_HEAD))
    voices = _voices(info.extras["speakers"], info.extras.get("speeds", ()))
    return dict(zip(voices, [*stored[_HEAD], *stored.get(_SPEED_HEAD, ())], strict=True))
