"""Coqui's VITS on the loop: a discriminator and a generator, each kept in step across ranks."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from matplotlib.image import imsave
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from voxrecipe.ops import checkpoint
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits import voice
from voxrecipe.ops.families.vits.prepare import Utterance, VitsSetup
from voxrecipe.ops.training.task import Batch, Evaluation, MapAcrossRanks, Part, Task
from voxrecipe.runner.api import Audio, Image, Section

_GENERATOR_LOSSES = ("loss_kl", "loss_feat", "loss_mel", "loss_gen", "loss_duration")
_LONGEST_SAMPLE_SECONDS = 15


class VitsTask(Task):
    # The adversarial terms rise as the discriminator learns, so their sum says little.
    best_by = "held_out_mel_loss"

    def __init__(self, setup: VitsSetup, device: torch.device) -> None:
        super().__init__(setup, device)
        self.setup = setup
        vits = voice.build_model(setup.config)
        if setup.start:
            setup.start.load_into(vits)
        vits.on_init_end(None)  # Obeys the reinit_ settings,
        vits.on_epoch_start(None)  # and the freeze_ ones.
        vits.forward_mas = _in_float32(vits.forward_mas, device)
        self.model = self.vits = vits.to(device)
        self._generated_from: Batch | None = None
        self.criteria = vits.get_criterion()
        self.parts = self.make_parts()

    def make_parts(self) -> Mapping[str, Part]:
        generator = {name: part for name, part in self.vits.named_children() if name != "disc"}
        return {
            "discriminator": Part(self.vits.disc, self._discriminator_losses),
            "generator": Part(nn.ModuleDict(generator), self.generator_losses),
        }

    def load(self, example: Utterance, rng: np.random.Generator) -> tuple[Tensor, Utterance]:
        return torch.from_numpy(audio.load(example.audio)), example

    def collate(self, samples: Sequence[tuple[Tensor, Utterance]]) -> Batch:
        waves, utterances = zip(*samples, strict=True)
        tokens = [torch.tensor(utterance.tokens) for utterance in utterances]
        return _audio_batch(waves) | {
            "tokens": pad_sequence(tokens, True, self.vits.tokenizer.pad_id or 0),
            "token_lens": torch.tensor([len(each) for each in tokens]),
            "speakers": torch.tensor([utterance.speaker for utterance in utterances]),
        }

    def counts(self, batch: Batch) -> Mapping[str, float]:
        longest = batch["waveform"].shape[-1] // self.vits.config.audio.hop_length
        frames = (longest * batch["waveform_rel_lens"]).int()
        return {"frames": float(frames.sum()), "tokens": float(batch["token_lens"].sum())}

    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        losses, count = self.generator_losses(batch), len(batch["tokens"])
        return {
            f"held_out_{name}_loss": (float(losses[f"loss_{name}"]) * count, count)
            for name in ("mel", "kl", "duration")
            if f"loss_{name}" in losses
        }

    def review(self, means: Mapping[str, float], map_across_ranks: MapAcrossRanks) -> Evaluation:
        if not all(map(math.isfinite, means.values())):
            return Evaluation()  # Such a model may ask for a clip of any length.
        spoken = map_across_ranks(self._speak, range(len(self.setup.sentences)))
        return Evaluation(sections=[section for sections in spoken for section in sections])

    def save(self, folder: Path) -> None:
        config = self.vits.config
        (folder / checkpoint.WEIGHTS_FILE).write_bytes(save(self._weights()))
        config.save_json(str(folder / checkpoint.CONFIG_FILE))
        extras = {"text_rules": msgspec.to_builtins(self.setup.text_rules)}
        if (start := self.setup.start) and start.origin:
            extras["origin"] = msgspec.to_builtins(start.origin)
        if self.setup.untrained:
            extras["untrained"] = self.setup.untrained
        info = checkpoint.CheckpointInfo(
            task="vits", model=coqui.settings_of(config), extras=extras
        )
        checkpoint.write_info(folder, info)

    def restore(self, folder: Path) -> None:
        self.model.load_state_dict(load_file(folder / checkpoint.WEIGHTS_FILE))

    def publish(self, folder: Path) -> None:
        self.save(folder)
        torch.save({"model": self._weights()}, folder / voice.COQUI_WEIGHTS_FILE)

    def _discriminator_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Also runs the generator, whose outputs Coqui keeps for the generator's losses."""
        self._generated_from = batch
        self._batch = self.with_spectra(batch) | voice.conditions(self.vits, batch["speakers"])
        _, losses = self.vits.train_step(self._batch, self.criteria[0], optimizer_idx=0)
        return {"loss_disc": losses["loss"]}

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        # Gradients must pass through the discriminator without landing on it.
        self.vits.disc.requires_grad_(False)
        if batch is not self._generated_from:  # Coqui keeps the outputs of one batch only.
            self._discriminator_losses(batch)
        _, losses = self.vits.train_step(self._batch, self.criteria[1], optimizer_idx=1)
        self.vits.disc.requires_grad_(True)
        terms = {name: losses[name] for name in _GENERATOR_LOSSES}
        terms["loss_kl"] = terms["loss_kl"] * batch.get("frames_weight", 1)
        terms["loss_duration"] = terms["loss_duration"] * batch.get("tokens_weight", 1)
        return {"loss": sum(terms.values()), **terms}

    def with_spectra(self, batch: Batch) -> dict[str, Any]:
        with torch.autocast(self.device.type, enabled=False):
            return dict(self.vits.format_batch_on_device(dict(batch)))

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.cpu().contiguous() for name, tensor in self.model.state_dict().items()}

    def _speak(self, index: int) -> list[Section]:
        (text, tokens), settings = self.setup.sentences[index], self.vits.config.audio
        torch.manual_seed(index)
        samples, alignment = voice.speak(self.vits, tokens, speaker=0)
        samples = samples[: _LONGEST_SAMPLE_SECONDS * settings.sample_rate]
        padded = nn.functional.pad(samples, (0, settings.fft_size)).to(self.device)
        mel = self.with_spectra(_audio_batch([padded]))["mel"][0].cpu()
        title, wav = f"Sample {index + 1}", audio.wav_bytes(samples.numpy(), settings.sample_rate)
        return [
            Audio(title=title, caption=text, data=wav),
            Image(title=f"{title}: spectrogram", caption="Mel bands over time.", png=_png(mel)),
            Image(title=f"{title}: alignment", caption="Tokens over time.", png=_png(alignment)),
        ]


def _in_float32(method: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """The alignment search compares log-likelihoods that half precision cannot tell apart."""

    def precise(*arguments: Any, **options: Any) -> Any:
        with torch.autocast(device.type, enabled=False):
            widened = (each.float() if isinstance(each, Tensor) else each for each in arguments)
            return method(*widened, **options)

    return precise


def _audio_batch(waves: Sequence[Tensor]) -> Batch:
    lengths = torch.tensor([len(wave) for wave in waves], device=waves[0].device)
    return {
        "waveform": pad_sequence(list(waves), batch_first=True)[:, None],
        "waveform_rel_lens": lengths / lengths.max(),
    }


def _png(values: Tensor) -> bytes:
    picture = nn.functional.interpolate(values[None, None], size=(160, 640))[0, 0]
    buffer = io.BytesIO()
    imsave(buffer, picture.numpy(), cmap="magma", origin="lower", format="png")
    return buffer.getvalue()
