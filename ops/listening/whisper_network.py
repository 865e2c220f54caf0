"""Whisper's network, on the tensors of a transformers checkpoint.

Whisper pads every clip to 30 s, and that padding is most of its work. Cutting it off changes the
text, because the speech attends to it. So a sample of it is kept, and each position of the sample
counts in attention for the neighbours that it replaces. transformers' model takes no such weights.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from voxrecipe.runner.api import UserError

_STRIDE = 5
"""Of the sample. At 7, whisper-base changes over a third more words, and is hardly faster."""
_AFTER_SPEECH, _AT_THE_END = 25, 8
"""Positions of 20 ms that are all kept, since they differ from the rest of the padding."""

_KeysAndValues = tuple[Tensor, Tensor]


class Encoding(NamedTuple):
    """One clip, as the decoder attends to it."""

    layers: list[_KeysAndValues]
    log_weights: Tensor | None


class _Tensors(dict[str, Tensor]):
    def __missing__(self, name: str) -> Tensor:
        raise UserError(f"the recognizer's weights lack {name}. Fetch all of the model again.")


class WhisperNetwork:
    def __init__(self, config: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        self._tensors = _Tensors((name.removeprefix("model."), t) for name, t in tensors.items())
        self._embeddings = self._tensors["decoder.embed_tokens.weight"]
        self._head = self._tensors.get("proj_out.weight", self._embeddings)
        self._head_size = config["d_model"] // config["encoder_attention_heads"]
        self._encoder, self._decoder = (
            [f"{half}.layers.{index}" for index in range(config[f"{half}_layers"])]
            for half in ("encoder", "decoder")
        )
        self.device, self.most_tokens = self._head.device, config["max_target_positions"]

    def encode(self, mel: Tensor, frames: int) -> Encoding:
        """`mel` is `[bands, 3000]`, and all after its first `frames` is padding."""
        x, log_weights = self._positions(mel.to(self._head), frames)
        for layer in self._encoder:
            y = self._norm(f"{layer}.self_attn_layer_norm", x)
            name = f"{layer}.self_attn"
            mixed = _attend(self._heads(f"{name}.q_proj", y), self._keys(name, y), log_weights)
            x = self._feed_forward(layer, x + self._linear(f"{name}.out_proj", mixed))
        x = self._norm("encoder.layer_norm", x)
        layers = (self._keys(f"{layer}.encoder_attn", x) for layer in self._decoder)
        # Under autocast they come in another type than the decoder's.
        return Encoding([(k.to(self._head), v.to(self._head)) for k, v in layers], log_weights)

    def decode(
        self, tokens: Tensor, clips: Sequence[Encoding], past: list[_KeysAndValues]
    ) -> Tensor:
        """The logits that follow one more token for each clip. `past` starts empty, and grows."""
        position = past[0][0].shape[2] if past else 0
        x = self._embeddings[tokens] + self._tensors["decoder.embed_positions.weight"][position]
        x = x[:, None]
        for index, layer in enumerate(self._decoder):
            y = self._norm(f"{layer}.self_attn_layer_norm", x)
            name = f"{layer}.self_attn"
            keys, values = self._keys(name, y)
            if position:
                keys, values = (
                    torch.cat(p, 2) for p in zip(past[index], (keys, values), strict=True)
                )
            past[index : index + 1] = [(keys, values)]
            mixed = _attend(self._heads(f"{name}.q_proj", y), past[index])
            x = x + self._linear(f"{name}.out_proj", mixed)

            name = f"{layer}.encoder_attn"
            queries = self._heads(f"{name}.q_proj", self._norm(f"{name}_layer_norm", x))
            # Clip by clip, so that none is padded to another's length.
            rows = [
                _attend(query, clip.layers[index], clip.log_weights)
                for query, clip in zip(queries.split(1), clips, strict=True)
            ]
            x = self._feed_forward(layer, x + self._linear(f"{name}.out_proj", torch.cat(rows)))
        # In this order a CPU reads the table as it lies, which is up to twice as fast.
        return (self._head @ self._norm("decoder.layer_norm", x)[:, 0].T).T.float()

    def _positions(self, mel: Tensor, frames: int) -> tuple[Tensor, Tensor | None]:
        places = self._tensors["encoder.embed_positions.weight"]
        start, end = frames // 2 + _AFTER_SPEECH, len(places) - _AT_THE_END
        x = mel[None, :, : 2 * (start + _AT_THE_END)]
        for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
            x = functional.gelu(functional.conv1d(x, *self._weights(name), stride, padding=1))
        x = x[0].T
        if start >= end:
            return (x + places)[None], None
        # The convolutions give the same all through the padding, but for its very end.
        sample = places[start + _STRIDE // 2 : end : _STRIDE]
        x = torch.cat([x[:start] + places[:start], x[start] + sample, x[start:] + places[end:]])
        log_weights = x.new_zeros(1, 1, 1, len(x))
        log_weights[..., start:-_AT_THE_END] = math.log(_STRIDE)
        return x[None], log_weights

    def _feed_forward(self, layer: str, x: Tensor) -> Tensor:
        y = self._linear(f"{layer}.fc1", self._norm(f"{layer}.final_layer_norm", x))
        return x + self._linear(f"{layer}.fc2", functional.gelu(y))

    def _keys(self, name: str, x: Tensor) -> _KeysAndValues:
        return self._heads(f"{name}.k_proj", x), self._heads(f"{name}.v_proj", x)

    def _heads(self, name: str, x: Tensor) -> Tensor:
        heads = self._linear(name, x).view(*x.shape[:2], -1, self._head_size)
        return heads.transpose(1, 2).contiguous()

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self._weights(name))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self._weights(name))

    def _weights(self, name: str) -> tuple[Tensor, Tensor | None]:
        """Only the keys have no bias."""
        bias = None if name.endswith("k_proj") else self._tensors[f"{name}.bias"]
        return self._tensors[f"{name}.weight"], bias


def _attend(queries: Tensor, to: _KeysAndValues, log_weights: Tensor | None = None) -> Tensor:
    mixed = functional.scaled_dot_product_attention(queries, *to, attn_mask=log_weights)
    return mixed.transpose(1, 2).flatten(2)
