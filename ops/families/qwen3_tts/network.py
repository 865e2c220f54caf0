"""The talker, which predicts each frame's first code, and the code predictor, which adds the rest.

Attribute names are the checkpoint's, after `talker.`.
"""

from collections import OrderedDict
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Cache, Qwen3Config, Qwen3Model

from voxrecipe.ops.families.qwen3_tts.config import StackConfig, TalkerConfig
from voxrecipe.ops.families.qwen3_tts.prompts import SPEAKER
from voxrecipe.ops.training.task import Batch

TEXT_TABLE = "model.text_embedding.weight"


class Stack(Qwen3Model):
    """The talker's rope has three sections, but all get the same positions, so it is Qwen3's."""

    text_embedding: nn.Embedding
    codec_embedding: Any

    def __init__(self, config: StackConfig) -> None:
        sizes = {key.name: getattr(config, key.name) for key in msgspec.structs.fields(StackConfig)}
        super().__init__(Qwen3Config(**sizes))
        self.set_attn_implementation("sdpa")  # The others are not causal without a mask.
        del self.embed_tokens
        with torch.device("cpu"):  # No checkpoint holds its frequencies.
            self.rotary_emb = type(self.rotary_emb)(self.config)

    def enable_input_require_grads(self) -> None:
        """Only reentrant checkpointing needs it, and there is no `embed_tokens` to hook."""

    def run(self, inputs: Tensor, cache: Cache | None = None) -> Tensor:
        # Left to make its own mask, transformers would ask the device if sequences are packed.
        masks = {"full_attention": None} if cache is None else None
        # The cache goes by position, because its keyword differs between releases.
        output = self(None, masks, None, cache, inputs_embeds=inputs, use_cache=cache is not None)
        hidden: Tensor = output.last_hidden_state
        return hidden


class CodePredictor(nn.Module):
    def __init__(self, talker: TalkerConfig) -> None:
        super().__init__()
        config, rest = talker.code_predictor_config, range(talker.num_code_groups - 1)
        codes, width, outer = config.vocab_size, config.hidden_size, talker.hidden_size
        self.model = Stack(config)
        self.model.codec_embedding = nn.ModuleList(nn.Embedding(codes, outer) for _ in rest)
        self.lm_head = nn.ModuleList(nn.Linear(width, codes, bias=False) for _ in rest)
        self.small_to_mtp_projection = nn.Identity() if width == outer else nn.Linear(outer, width)

    def forward(self, inputs: Tensor, cache: Cache | None = None) -> Tensor:
        # llama.cpp's authors saw its activations reach 150,000, which float16 cannot hold.
        device = inputs.device.type
        is_half = torch.get_autocast_dtype(device) == torch.float16
        with torch.autocast(device, enabled=False) if is_half else nullcontext():
            return self.model.run(self.small_to_mtp_projection(inputs.float()), cache)


class Talker(nn.Module):
    def __init__(self, config: TalkerConfig) -> None:
        super().__init__()
        self.config, width, text_width = config, config.hidden_size, config.text_hidden_size
        self.model = Stack(config)
        self.model.text_embedding = nn.Embedding(config.text_vocab_size, text_width)
        self.model.codec_embedding = nn.Embedding(config.vocab_size, width)
        self.text_projection = nn.Sequential(
            OrderedDict(
                linear_fc1=nn.Linear(text_width, text_width),
                activation=nn.SiLU(),
                linear_fc2=nn.Linear(text_width, width),
            )
        )
        self.codec_head = nn.Linear(width, config.vocab_size, bias=False)
        self.code_predictor = CodePredictor(config)

    @classmethod
    def of(cls, config: TalkerConfig, weights: Mapping[str, Tensor]) -> "Talker":
        """In float32. The text table is a third of the weights, so it stays frozen, as stored."""
        with torch.device("meta"):
            talker = cls(config)
        own = {name: each if name == TEXT_TABLE else each.float() for name, each in weights.items()}
        talker.load_state_dict(own, assign=True)
        talker.model.text_embedding.requires_grad_(False)
        return talker.eval()

    @property
    def tables(self) -> list[nn.Embedding]:
        """One for each codebook."""
        return [self.model.codec_embedding, *self.code_predictor.model.codec_embedding]

    def embed_text(self, ids: Tensor) -> Tensor:
        projected: Tensor = self.text_projection(self.model.text_embedding(ids).float())
        return projected

    def embed(self, text: Tensor, codec: Tensor, speaker: Tensor) -> Tensor:
        """From `[batch, positions]`, `[batch, positions, codebooks]` and `[batch, width]`."""
        inputs = self.embed_text(text) + (codec[..., :1] == SPEAKER) * speaker[:, None]
        for table, ids in zip(self.tables, codec.unbind(-1), strict=True):
            inputs = inputs + table(ids.clamp(min=0)) * (ids >= 0)[..., None]
        return inputs

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The logits of every frame's first code and then of every end, and of the other codes.

        The predictor gets the state before the frame, as in generation: the next has seen it.
        """
        inputs = self.embed(batch["text"], batch["codec"], batch["speaker"])
        hidden = self.model.run(inputs).flatten(0, 1)
        before = hidden[batch["before_frames"]]
        first = self.codec_head(torch.cat([before, hidden[batch["before_ends"]]]))
        given = zip(self.tables[:-1], batch["frames"].T, strict=False)
        states = self.code_predictor(torch.stack([before, *(table(c) for table, c in given)], 1))
        heads = zip(self.code_predictor.lm_head, states.unbind(1)[1:], strict=True)
        return first, torch.stack([head(state) for head, state in heads], dim=1)

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The talker's mean cross-entropy, and the code predictor's."""
        (first, rest), frames = self(batch), batch["frames"]
        ends = torch.full_like(batch["before_ends"], self.config.codec_eos_token_id)
        return (
            functional.cross_entropy(first.float(), torch.cat([frames[:, 0], ends])),
            functional.cross_entropy(rest.flatten(0, 1).float(), frames[:, 1:].flatten()),
        )
