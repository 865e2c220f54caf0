"""Tuning the talker and the code predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import Tensor

from voxrecipe.ops.checkpoint import CheckpointInfo, write_info
from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
from voxrecipe.ops.families.qwen3_tts.network import Talker
from voxrecipe.ops.families.qwen3_tts.prompts import Prompt, Prompter, batch_of
from voxrecipe.ops.families.qwen3_tts.references import file_names, reference_wav
from voxrecipe.ops.models.attention import keep_attention_fused
from voxrecipe.ops.speech_codecs.token_file import load_tokens
from voxrecipe.ops.training import lora
from voxrecipe.ops.training.params import LoraParams
from voxrecipe.ops.training.plan import Example
from voxrecipe.ops.training.provenance import Provenance
from voxrecipe.ops.training.task import Batch, Part, Task

_PREDICTOR_WEIGHT = 0.3
"""The makers' own."""


class Utterance(Example, frozen=True, kw_only=True):
    tokens: str
    text: tuple[int, ...]
    speaker: str


@dataclass(frozen=True, kw_only=True)
class TalkerSetup:
    base: ModelFolder
    language: str
    vectors: Mapping[str, Sequence[float]]
    references: Mapping[str, str]
    """The clip that each trained speaker's vector is from."""
    lora: LoraParams | None
    provenance: Provenance


class TalkerTask(Task):
    model: Talker

    def __init__(self, setup: TalkerSetup, device: torch.device) -> None:
        super().__init__(setup, device)
        self._setup, self._provenance, base = setup, setup.provenance, setup.base
        self.model = model = base.talker()
        known = model.config.codec_language_id
        model.config = model.config.with_language(setup.language)
        table, row = model.tables[0], model.config.codec_language_id[setup.language]
        if setup.language not in known:
            table.weight.data[row] = table.weight.data[list(known.values())].mean(0)
        if setup.lora:
            layers = model.model.layers, model.code_predictor.model.layers
            lora.add_lora(model, setup.lora, within=layers, rows={table: torch.tensor([row])})
        keep_attention_fused(model, device)
        model.to(device)
        config = msgspec.structs.replace(base.config, talker_config=model.config)
        self._prompter = Prompter(config, base.tokenizer())
        self.parts = {"model": Part(model, self._losses, uses_all_weights=True)}

    def load(self, example: Utterance, rng: np.random.Generator) -> tuple[Prompt, Tensor]:
        """Any of the four prompts that the runtimes send."""
        frames, speaker = load_tokens(example.tokens).T, self._setup.vectors[example.speaker]
        names_language, streams = rng.integers(2, size=2)
        prompt = self._prompter.prompt(
            example.text,
            torch.tensor(speaker),
            self._setup.language if names_language else None,
            # Streaming gives a token a frame, so a longer text would end after its speech.
            streaming=bool(streams) and len(example.text) <= len(frames),
        )
        return prompt, frames

    def collate(self, samples: Sequence[tuple[Prompt, Tensor]]) -> Batch:
        return batch_of(samples)

    def counts(self, batch: Batch) -> Mapping[str, float]:
        frames = len(batch["frames"])
        return {"frames": frames, "targets": frames + len(batch["before_ends"])}

    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        (talker, predictor), counts = map(float, self.model.losses(batch)), self.counts(batch)
        frames, targets = counts["frames"], counts["targets"]
        return {
            "held_out_loss": (talker * targets + _PREDICTOR_WEIGHT * predictor * frames, targets),
            "held_out_talker_loss": (talker * targets, targets),
            "held_out_predictor_loss": (predictor * frames, frames),
        }

    def save(self, folder: Path) -> None:
        lora.save_trained(self.model, folder)
        self._write_info(folder)

    def restore(self, folder: Path) -> None:
        lora.restore_trained(self.model, folder)
        self._provenance = self._provenance.continuing(folder)

    def publish(self, folder: Path) -> None:
        setup, model = self._setup, self.model
        weights = lora.merged_weights(model) if setup.lora else model.state_dict()
        setup.base.write_tuned(folder, model.config, weights)
        (folder / "references").mkdir()
        for speaker, file in file_names(setup.references).items():
            (folder / "references" / file).write_bytes(reference_wav(setup.references[speaker]))
        self._write_info(folder)

    def _write_info(self, folder: Path) -> None:
        extras = {
            "language": self._setup.language,
            "speakers": file_names(self._setup.references),
            "provenance": msgspec.to_builtins(self._provenance),
        }
        write_info(folder, CheckpointInfo(task="qwen3-tts", model={}, extras=extras))

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        talker, predictor = self.model.losses(batch)
        talker, predictor = talker * batch["targets_weight"], predictor * batch["frames_weight"]
        loss = talker + _PREDICTOR_WEIGHT * predictor
        return {"loss": loss, "talker_loss": talker, "predictor_loss": predictor}
