"""A pretrained language model, and next-token prediction on speech with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM, AutoTokenizer

from voxrecipe.ops.checkpoint import CheckpointInfo, read_info, write_info
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.token_lm import PromptFormat
from voxrecipe.ops.families.token_lm.fast_layers import speed_up_layers
from voxrecipe.ops.families.token_lm.generation import decoder_of, generate
from voxrecipe.ops.families.token_lm.loss import batch_of, next_token_loss
from voxrecipe.ops.families.token_lm.new_tokens import fit_new_tokens
from voxrecipe.ops.families.token_lm.sequences import (
    SequenceLayout,
    TokenExample,
    Vocabulary,
)
from voxrecipe.ops.models.attention import keep_attention_fused
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.speech_codecs.codec import Codec
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_file import load_tokens
from voxrecipe.ops.training import lora
from voxrecipe.ops.training.params import LoraParams
from voxrecipe.ops.training.plan import Examples
from voxrecipe.ops.training.provenance import Provenance
from voxrecipe.ops.training.shapes import fixed_lengths
from voxrecipe.ops.training.task import Batch, Evaluation, MapAcrossRanks, Part, Task, on_device
from voxrecipe.runner.api import Audio, Section, Step, UserError, count

_HUB_FILES = ("*.jinja", "*.json", "*.model", "*.py", "*.safetensors", "*.tiktoken", "*.txt")
_LONGEST_SAMPLE_SECONDS = 4
_PICKLED_WEIGHTS = "pytorch_model*.bin"
_TOKENIZER_FILES = ("tokenizer*", "vocab.*")


@dataclass(frozen=True)
class Pretrained:
    name: str
    folder: Path
    trust_remote_code: bool

    @classmethod
    def locate(cls, name: str, trust_remote_code: bool, step: Step | None) -> "Pretrained":
        folder = locate_model(name, _HUB_FILES, step=step)
        if not any(folder.glob("*.safetensors")):
            folder = locate_model(name, [_PICKLED_WEIGHTS], folder.name, step)
        if (folder / lora.TRAINED_FILE).is_file():
            raise UserError(
                f"{name}: holds only the adapters that a training resumes from. "
                "Give that step's output `checkpoint` or `best`."
            )
        if not (folder / "config.json").is_file():
            raise UserError(
                f"{name}: has no config.json. Give a folder that save_pretrained wrote."
            )
        # Without its files, transformers would make up an empty tokenizer.
        if not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
            raise UserError(
                f"{name}: has no text tokenizer. Add it with tokenizer.save_pretrained(folder)."
            )
        return cls(name, folder, trust_remote_code)

    def learnt_speech(self) -> tuple[PromptFormat, TokenizerInfo]:
        if (info := read_info(self.folder)) is None:
            raise UserError(
                f"{self.name}: has learnt no speech tokens. Train it with optimize first."
            )
        return info.extras["format"], msgspec.convert(
            info.extras["speech_tokenizer"], TokenizerInfo
        )

    def load(self, auto_class: Any, **options: Any) -> Any:
        transformers.logging.disable_progress_bar()
        try:
            return auto_class.from_pretrained(
                self.folder, trust_remote_code=self.trust_remote_code, **options
            )
        except Exception as error:  # Each architecture and weights format fails in its own way.
            cause = str(error).strip().partition("\n")[0]
            if "trust_remote_code" in str(error):
                cause = (
                    "it runs Python code of its own. If you trust it, set trust_remote_code: true"
                )
            raise UserError(
                f"{self.name}: cannot be loaded as a causal language model: {cause}"
            ) from error


@dataclass(frozen=True)
class TokenLmSetup:
    pretrained: Pretrained
    layout: SequenceLayout
    format: PromptFormat
    warm_start_examples: Sequence[TokenExample]
    """Short examples, on which the new tokens' first embeddings are fitted."""
    samples: Sequence[TokenExample]
    """Those whose prompt is spoken at each evaluation."""
    provenance: Provenance
    lora: LoraParams | None = None


class TokenLm(Task):
    model: Any

    def __init__(self, setup: TokenLmSetup, device: torch.device) -> None:
        super().__init__(setup, device)
        self._setup, self._provenance = setup, setup.provenance
        self._tokenizer = setup.pretrained.load(AutoTokenizer)
        self._vocabulary = Vocabulary(self._tokenizer, setup.layout)
        self.model = setup.pretrained.load(AutoModelForCausalLM, dtype=torch.float32)
        if len(self._tokenizer) > self.model.get_input_embeddings().num_embeddings:
            self.model.resize_token_embeddings(len(self._tokenizer))
        self.model.generation_config.eos_token_id = self._vocabulary.end
        if setup.lora:
            tables = self.model.get_input_embeddings(), self.model.get_output_embeddings()
            rows = dict.fromkeys(tables, self._vocabulary.ids)
            lora.add_lora(self.model, setup.lora, within=[self.model.base_model], rows=rows)
        speed_up_layers(self.model, device)
        keep_attention_fused(self.model, device)
        self.model.to(device)
        self.parts = {"model": Part(self.model, self._losses)}

    def initialise(self, map_across_ranks: MapAcrossRanks) -> None:
        if groups := self._vocabulary.new_groups:
            sequences = [
                self._vocabulary.sequence(example) for example in self._setup.warm_start_examples
            ]
            pairs = (
                self.collate(sequences[start : start + 2]) for start in range(0, len(sequences), 2)
            )
            batches = [on_device(each, self.device) for each in pairs]
            fit_new_tokens(self.model, groups, batches, self.show_progress)

    def load(self, example: TokenExample, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        return self._vocabulary.sequence(example)

    def collate(self, samples: Sequence[tuple[Tensor, Tensor]]) -> Batch:
        return batch_of(samples)

    def fix_shapes(self, examples: Examples) -> None:
        self._widths = fixed_lengths(examples.lengths - 1)

    def pad(self, batch: Batch) -> Batch:
        ids = batch["input_ids"]
        width = next(width for width in self._widths if width >= ids.shape[1])
        return batch | {"input_ids": functional.pad(ids, (0, width - ids.shape[1]))}

    def to_compile(self) -> Sequence[nn.Module]:
        """Not the output layer, which takes another number of positions in each step."""
        return [self.model.get_decoder()]

    def counts(self, batch: Batch) -> Mapping[str, float]:
        return {"tokens": len(batch["labels"])}

    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        count = len(batch["labels"])
        return {"held_out_loss": (float(next_token_loss(self.model, batch)) * count, count)}

    def review(self, means: Mapping[str, float], map_across_ranks: MapAcrossRanks) -> Evaluation:
        if "held_out_loss" not in means:
            return Evaluation()
        can_speak = self.step and math.isfinite(means["held_out_loss"])
        spoken = map_across_ranks(self._speak, range(len(self._setup.samples) * bool(can_speak)))
        with np.errstate(over="ignore"):
            perplexity = float(np.exp(means["held_out_loss"]))
        return Evaluation(
            {"perplexity": perplexity}, [section for each in spoken for section in each]
        )

    def save(self, folder: Path) -> None:
        if self._setup.lora:
            lora.save_trained(self.model, folder)
            self._write_info(folder)
        else:
            self.publish(folder)

    def publish(self, folder: Path) -> None:
        merged = lora.merged_weights(self.model) if self._setup.lora else None
        self.model.save_pretrained(folder, state_dict=merged)
        self._tokenizer.save_pretrained(folder)
        self._write_info(folder)

    def restore(self, folder: Path) -> None:
        if self._setup.lora:
            lora.restore_trained(self.model, folder)
        else:
            # Only transformers knows how it shards, ties and renames what it saves.
            saved = replace(self._setup.pretrained, name=str(folder), folder=folder)
            weights = saved.load(AutoModelForCausalLM, dtype=torch.float32).state_dict()
            self.model.load_state_dict(weights)
        self._provenance = self._provenance.continuing(folder)

    def _write_info(self, folder: Path) -> None:
        layout = self._setup.layout
        speech = msgspec.structs.replace(layout.speech, num_codebooks=layout.codebooks)
        info = CheckpointInfo(
            task="token-lm",
            model={"model_type": self.model.config.model_type, "vocab_size": len(self._tokenizer)},
            extras=msgspec.to_builtins(
                {
                    "format": self._setup.format,
                    "speech_tokenizer": speech,
                    "provenance": self._provenance,
                }
            ),
        )
        write_info(folder, info)

    def _losses(self, batch: Batch) -> dict[str, Tensor]:
        return {"loss": next_token_loss(self.model, batch) * batch["tokens_weight"]}

    @cached_property
    def _codec(self) -> Codec:
        layout = self._setup.layout
        return decoder_of(msgspec.structs.replace(layout.speech, num_codebooks=layout.codebooks))

    def _speak(self, index: int) -> list[Section]:
        example, layout = self._setup.samples[index], self._setup.layout
        room = (layout.max_length - len(self._vocabulary.prompt(example.text))) // layout.codebooks
        frames = min(room, math.ceil(_LONGEST_SAMPLE_SECONDS * layout.speech.frame_rate))
        generated = generate(self.model, self._vocabulary, example.text, frames, seed=index)
        real = load_tokens(example.clip.tokens)[: layout.codebooks, :frames]
        title, rate = f"Sample {index + 1}", layout.speech.sample_rate
        limit = f"The real clip from {count(layout.codebooks, 'codebook')}: the best it can sound."
        return [
            Audio(
                title=name, caption=caption, data=audio.wav_bytes(self._codec.decode(codes), rate)
            )
            for name, caption, codes in (
                (
                    title,
                    (example.clip.text or "") if example.text else "Without a prompt.",
                    generated,
                ),
                (f"{title}: real", limit, real),
            )
        ]
