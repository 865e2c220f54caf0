"""Next-token prediction on speech."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from voxrecipe.ops.models.checkpoint import CheckpointInfo, write_info
from voxrecipe.ops.training.task import Batch, Part, Review, Spread, Task
from voxrecipe.ops.training.tasks.token_lm.params import Format
from voxrecipe.ops.training.tasks.token_lm.pretrained import Pretrained
from voxrecipe.ops.training.tasks.token_lm.sequences import IGNORED, Layout, Utterance, Vocabulary


@dataclass(frozen=True)
class Setup:
    pretrained: Pretrained
    layout: Layout
    format: Format


class TokenLm(Task):
    model: Any

    def __init__(self, setup: Setup, device: torch.device) -> None:
        super().__init__(setup, device)
        self._setup = setup
        self._tokenizer = setup.pretrained.load(AutoTokenizer)
        self._vocabulary = Vocabulary(self._tokenizer, setup.layout)
        self.model = setup.pretrained.load(AutoModelForCausalLM, dtype=torch.float32)
        if len(self._tokenizer) > self.model.get_input_embeddings().num_embeddings:
            self.model.resize_token_embeddings(len(self._tokenizer))
        self.model.generation_config.eos_token_id = self._vocabulary.end
        self.model.to(device)
        self.parts = {"model": Part(self.model, lambda batch: {"loss": self._loss(batch)})}

    def load(self, example: Utterance, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return self._vocabulary.sequence(example)

    def collate(self, samples: Sequence[tuple[Tensor, Tensor]]) -> Batch:
        """Each position's label is the token after it. Causal attention never sees the padding."""
        inputs = [ids[:-1] for ids, _ in samples]
        labels = [labels[1:] for _, labels in samples]
        return {
            "input_ids": pad_sequence(inputs, batch_first=True),
            "attention_mask": pad_sequence(list(map(torch.ones_like, inputs)), batch_first=True),
            "labels": pad_sequence(labels, batch_first=True, padding_value=IGNORED),
        }

    def weigh(self, batch: Batch) -> float:
        return float((batch["labels"] != IGNORED).sum())

    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        count = self.weigh(batch)
        return {"held_out_loss": (float(self._loss(batch)) * count, count)}

    def review(self, means: Mapping[str, float], spread: Spread) -> Review:
        if "held_out_loss" not in means:
            return Review()
        return Review({"perplexity": float(np.exp(means["held_out_loss"]))})

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)
        layout = self._setup.layout
        speech = msgspec.structs.replace(layout.speech, num_codebooks=layout.codebooks)
        info = CheckpointInfo(
            task="token-lm",
            model={"model_type": self.model.config.model_type, "vocab_size": len(self._tokenizer)},
            extras={"format": self._setup.format, "speech_tokenizer": msgspec.to_builtins(speech)},
        )
        write_info(folder, info)

    def restore(self, folder: Path) -> None:
        # Only transformers knows how it shards, ties and renames what it saves.
        saved = replace(self._setup.pretrained, name=str(folder), folder=folder)
        weights = saved.load(AutoModelForCausalLM, dtype=torch.float32).state_dict()
        self.model.load_state_dict(weights)

    def _loss(self, batch: Batch) -> Tensor:
        logits = self.model(
            input_ids=batch["input_ids"], attention_mask=batch["attention_mask"], use_cache=False
        ).logits
        return functional.cross_entropy(
            logits.flatten(end_dim=1).float(), batch["labels"].flatten(), ignore_index=IGNORED
        )
