"""Tuning `from_onnx`: train gently, then keep as much of the change as the quality allows."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from voxrecipe.ops.families.vits.from_onnx import losses, measures
from voxrecipe.ops.families.vits.from_onnx.teaching import teach
from voxrecipe.ops.families.vits.prepare import Utterance, VitsSetup
from voxrecipe.ops.families.vits.task import VitsTask
from voxrecipe.ops.training.task import Batch, Evaluation, MapAcrossRanks, Part
from voxrecipe.runner.api import count

_POSTERIOR_RATE, _NEW_SYMBOL_RATE = 5, 20
"""Times AdamW's `lr`. These have still to learn, and the rest has much to lose."""
_BLENDS = (0.5, 0.4, 0.3, 0.2)
"""Above the first, words are lost, and nothing here would notice."""
_QUALITY_TO_SPARE = 0.25


class OnnxTuningTask(VitsTask):
    best_by = "mel_cepstral_distance"
    higher_is_better = ("quality",)

    def __init__(self, setup: VitsSetup, device: torch.device) -> None:
        assert setup.tuning
        self._tuning = setup.tuning
        super().__init__(setup, device)
        self._base = {
            weight: (weight.detach().clone(), pace)
            for layers, pace in ((self.vits.flow, 1), (self.vits.waveform_decoder, 2))
            for weight in layers.parameters()
        }
        self._blend: float | None = None
        """As chosen at the last evaluation, which comes before any publishing."""

    def make_parts(self) -> Mapping[str, Part]:
        rates, table = {self.vits.posterior_encoder: _POSTERIOR_RATE}, self.vits.text_encoder.emb
        if self._tuning.new_rows:
            is_new = torch.zeros_like(table.weight)
            is_new[list(self._tuning.new_rows)] = 1
            table.weight.requires_grad_(True).register_hook(lambda gradient: gradient * is_new)
            rates[table] = _NEW_SYMBOL_RATE
        rates = rates if self._tuning.uses_adamw else {}
        return {"generator": Part(self.vits, self.generator_losses, rates, uses_all_weights=True)}

    def load(self, example: Utterance, rng: np.random.Generator) -> tuple[Tensor, Utterance]:
        wave, _ = super().load(example, rng)
        return wave * self._tuning.base.level / wave.std().clamp(min=1e-4), example

    def initialise(self, map_across_ranks: MapAcrossRanks) -> None:
        if texts := self._tuning.teaching_texts:
            teach(self.vits, texts, self._tuning.teach_steps, self.show_progress)

    def generator_losses(self, batch: Batch) -> dict[str, Tensor]:
        return losses.losses(self.vits, batch, self._tuning.highest_frequency)

    def review(self, means: Mapping[str, float], map_across_ranks: MapAcrossRanks) -> Evaluation:
        """Of the voice as it would be published."""
        if not all(map(math.isfinite, means.values())):
            return Evaluation(metrics={self.best_by: math.nan})
        self._blend, quality = self._choose_blend()
        metrics = {"quality": quality}
        with self._blended(self._blend):
            if distances := map_across_ranks(self._distance, self._tuning.held_out):
                metrics[self.best_by] = fmean(distances)
            sections = super().review(means, map_across_ranks).sections
        sizes = {
            "quality": count(len(self._tuning.probes), "sentence"),
            self.best_by: count(len(distances), "held-out clip"),
        }
        note = f"the base's is {self._tuning.base.quality:.2f}; blend {self._blend}"
        return Evaluation(metrics, sections, sizes, {"quality": note})

    def restore(self, folder: Path) -> None:
        super().restore(folder)
        self._blend = None

    def publish(self, folder: Path) -> None:
        with self._blended(self._blend or self._choose_blend()[0]):
            super().publish(folder)

    def _choose_blend(self) -> tuple[float, float]:
        """The highest that keeps the quality, and that quality."""
        for blend in [self._tuning.blend] if self._tuning.blend else _BLENDS:
            with self._blended(blend):
                spoken = measures.spoken_by(self.vits.eval(), self._tuning.probes)
            quality = measures.quality_of(spoken, self.vits.config.audio.sample_rate)
            if quality >= self._tuning.base.quality - _QUALITY_TO_SPARE:
                break
        return blend, quality

    @contextmanager
    def _blended(self, share: float) -> Iterator[None]:
        """The flow keeps `share` of its change. The decoder costs few words, and keeps twice."""
        trained = {weight: weight.detach().clone() for weight in self._base}
        for weight, (base, pace) in self._base.items():
            weight.data.copy_(base.lerp(weight.data, min(share * pace, 1)))
        try:
            yield
        finally:
            for weight, values in trained.items():
                weight.data.copy_(values)

    def _distance(self, example: Utterance) -> float:
        (spoken,) = measures.spoken_by(self.vits, [example.tokens], example.speaker)
        real, _ = self.load(example, np.random.default_rng(0))
        return measures.mel_cepstral_distance(
            spoken, real.numpy(), self.vits.config.audio.sample_rate
        )
