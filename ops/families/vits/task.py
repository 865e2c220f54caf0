"""Coqui's VITS on the loop: a discriminator and a generator, each kept in step across ranks."""

import io
import math
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from matplotlib.image import imsave
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from voxrecipe.ops import checkpoint
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits import voice
from voxrecipe.ops.families.vits.prepare import Utterance, VitsSetup
from voxrecipe.ops.families.vits.training import adversary, spectra
from voxrecipe.ops.families.vits.training.generator import Generated, generate
from voxrecipe.ops.families.vits.training.layers import use_own_layers
from voxrecipe.ops.training.shapes import fixed_lengths
from voxrecipe.ops.training.task import Batch, Evaluation, MapAcrossRanks, Part, Task
from voxrecipe.runner.api import Audio, Image, Section

_LONGEST_SAMPLE_SECONDS = 15


class VitsTask(Task):
    # The adversarial terms rise as the discriminator learns, so their sum says little.
    best_by = "held_out_mel_loss"

    def __init__(self, setup: VitsSetup, device: torch.device) -> None:
        super().__init__(setup, device)
        self.setup, self._provenance = setup, setup.provenance
        vits = voice.build_model(setup.config)
        if setup.start:
            setup.start.load_into(vits)
        vits.on_init_end(None)  # Obeys the reinit_ settings,
        vits.on_epoch_start(None)  # and the freeze_ ones.
        use_own_layers(vits, device)
        self.model = self.vits = vits.to(device)
        self._latest: tuple[Batch, Generated] | None = None
        self._shapes: list[tuple[int, int]] = []
        """In samples and tokens, both rising."""
        self.parts = self.make_parts()

    def make_parts(self) -> Mapping[str, Part]:
        layers = nn.ModuleDict(dict(self.vits.named_children()))
        return {
            "discriminator": Part(layers.pop("disc"), self._disc_losses, uses_all_weights=True),
            "generator": Part(layers, self.generator_losses, uses_all_weights=True),
        }

    def to_compile(self) -> Sequence[nn.Module]:
        """Most of the work, and always on segments of one size."""
        # Inductor's CPU kernels make the discriminator slower.
        is_worth_it = hasattr(self.vits, "disc") and self.device.type != "cpu"
        return [self.vits.waveform_decoder, *([self.vits.disc] if is_worth_it else [])]

    def load(self, example: Utterance, rng: np.random.Generator) -> tuple[Tensor, Utterance]:
        return torch.from_numpy(
            audio.load(example.audio, self.vits.config.audio.sample_rate)
        ), example

    def collate(self, samples: Sequence[tuple[Tensor, Utterance]]) -> Batch:
        waves, utterances = zip(*samples, strict=True)
        tokens = [torch.tensor(utterance.tokens) for utterance in utterances]
        settings, lengths = self.vits.config.audio, torch.tensor([len(wave) for wave in waves])
        joined = spectra.with_margins(pad_sequence(list(waves), True)[:, None], settings)
        frames = (joined.shape[2] - settings.fft_size) // settings.hop_length + 1
        # As Coqui counts them, which may leave out the last one.
        counts = (frames * (lengths / lengths.max())).long()
        return {
            "waves": joined,
            "frame_counts": counts,
            "tokens": pad_sequence(tokens, True, self.vits.tokenizer.pad_id or 0),
            "token_counts": torch.tensor([len(each) for each in tokens]),
            "speakers": torch.tensor([utterance.speaker for utterance in utterances]),
        }

    def fix_shapes(self, examples: Sequence[Any]) -> None:
        samples, tokens = np.array([(each.length, len(each.tokens)) for each in examples]).T
        margins = 2 * spectra.margin_of(self.vits.config.audio)
        self._shapes = [
            (length + margins, int(tokens[samples <= length].max()))
            for length in fixed_lengths(samples)
        ]

    def pad(self, batch: Batch) -> Batch:
        sizes = batch["waves"].shape[2], batch["tokens"].shape[1]
        fitting = (shape for shape in self._shapes if all(map(operator.ge, shape, sizes)))
        shape = next(fitting, sizes)  # A file may hold more samples than its header says.
        return batch | {
            name: functional.pad(batch[name], (0, wanted - size))
            for name, wanted, size in zip(("waves", "tokens"), shape, sizes, strict=True)
        }

    def counts(self, batch: Batch) -> Mapping[str, float]:
        return {f"{unit}s": float(batch[f"{unit}_counts"].sum()) for unit in ("frame", "token")}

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
        coqui.save(config, folder / checkpoint.CONFIG_FILE)
        extras = msgspec.to_builtins(
            {"text_rules": self.setup.text_rules, "provenance": self._provenance}
        )
        if (start := self.setup.start) and start.origin:
            extras["origin"] = msgspec.to_builtins(start.origin)
        if self.setup.phonemizer:
            extras["phonemizer"] = self.setup.phonemizer
        if self.setup.untrained:
            extras["untrained"] = self.setup.untrained
        info = checkpoint.CheckpointInfo(
            task="vits", model=coqui.settings_of(config), extras=extras
        )
        checkpoint.write_info(folder, info)

    def restore(self, folder: Path) -> None:
        self.model.load_state_dict(load_file(folder / checkpoint.WEIGHTS_FILE))
        self._provenance = self._provenance.continuing(folder)

    def publish(self, folder: Path) -> None:
        self.save(folder)
        torch.save({"model": self._weights()}, folder / voice.COQUI_WEIGHTS_FILE)

    def _disc_losses(self, batch: Batch) -> dict[str, Tensor]:
        generated = generate(self.vits, batch)
        self._latest = batch, generated
        loss = adversary.discriminator_loss(self.vits, generated.waves, generated.real_waves)
        return {"loss_disc": self.vits.config.disc_loss_alpha * loss}

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        # Only the discriminator's last batch is kept, or `accumulate` would save no memory.
        config, latest = self.vits.config, self._latest
        self._latest = None
        generated = latest[1] if latest and latest[0] is batch else generate(self.vits, batch)
        scores, features = adversary.generator_losses(
            self.vits, generated.waves, generated.real_waves
        )
        mel = functional.l1_loss(spectra.mel_of(generated.waves, config.audio), generated.real_mel)
        duration = generated.duration * batch.get("tokens_weight", 1)
        terms = {
            "loss_kl": config.kl_loss_alpha * generated.kl * batch.get("frames_weight", 1),
            "loss_feat": config.feat_loss_alpha * features,
            "loss_mel": config.mel_loss_alpha * mel,
            "loss_gen": config.gen_loss_alpha * scores,
            "loss_duration": config.dur_loss_alpha * duration,
        }
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}

    def _weights(self) -> dict[str, Tensor]:
        return {name: tensor.cpu().contiguous() for name, tensor in self.model.state_dict().items()}

    def _speak(self, index: int) -> list[Section]:
        (text, tokens), settings = self.setup.sentences[index], self.vits.config.audio
        torch.manual_seed(index)
        samples, alignment = voice.speak(self.vits, tokens, speaker=0)
        samples = samples[: _LONGEST_SAMPLE_SECONDS * settings.sample_rate]
        padded = functional.pad(samples, (0, settings.fft_size))
        mel = spectra.mel_of(padded[None, None], settings)[0]
        title, wav = f"Sample {index + 1}", audio.wav_bytes(samples.numpy(), settings.sample_rate)
        return [
            Audio(title=title, caption=text, data=wav),
            Image(title=f"{title}: spectrogram", caption="Mel bands over time.", png=_png(mel)),
            Image(title=f"{title}: alignment", caption="Tokens over time.", png=_png(alignment)),
        ]


def _png(values: Tensor) -> bytes:
    picture = functional.interpolate(values[None, None], size=(160, 640))[0, 0]
    buffer = io.BytesIO()
    imsave(buffer, picture.numpy(), cmap="magma", origin="lower", format="png")
    return buffer.getvalue()
