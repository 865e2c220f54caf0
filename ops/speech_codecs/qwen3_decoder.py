"""The decoder of Qwen3-TTS's 12 Hz codec. It is never trained here, so it is functions of weights.

transformers' `Qwen3OmniMoeCode2Wav` is no substitute: it has no quantizer, and it trims its
transposed convolutions at both ends.
"""

from collections.abc import Mapping

import msgspec
import torch
from torch import Tensor
from torch.nn import functional

_PIECE_FRAMES, _CONTEXT_FRAMES = 300, 25
"""As the makers cut a long input. Other pieces would give other samples."""


class DecoderConfig(msgspec.Struct, frozen=True):
    num_hidden_layers: int = 8
    num_attention_heads: int = 16
    num_key_value_heads: int = 16
    sliding_window: int = 72
    rope_theta: float = 10000
    rms_norm_eps: float = 1e-5
    upsampling_ratios: tuple[int, ...] = (2, 2)
    upsample_rates: tuple[int, ...] = (8, 5, 4, 3)


def codebook(embedding_sum: Tensor, cluster_usage: Tensor) -> Tensor:
    """A checkpoint holds the running sums from which its entries are averaged."""
    return embedding_sum.float() / cluster_usage.float().clamp(min=1e-5)[:, None]


def snake_factors(alpha: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
    """SnakeBeta's frequency and gain."""
    return alpha.float().exp(), 1 / (beta.float().exp() + 1e-9)


class Qwen3Decoder:
    """Signals are `[channels, time]`, and `[time, channels]` within the transformer."""

    def __init__(self, config: DecoderConfig, weights: Mapping[str, Tensor]) -> None:
        self._config, self._weights = config, weights

    def __call__(self, codes: Tensor) -> Tensor:
        """From `[codebooks, frames]` to samples."""
        pieces = []
        for start in range(0, codes.shape[1], _PIECE_FRAMES):
            context = min(start, _CONTEXT_FRAMES)
            piece = codes[:, start - context : start + _PIECE_FRAMES]
            pieces.append(self._decode(piece).view(piece.shape[1], -1)[context:].flatten())
        return torch.cat(pieces)

    def _decode(self, codes: Tensor) -> Tensor:
        signal = self._dequantize("rvq_first", codes[:1])
        if len(codes) > 1:
            signal = signal + self._dequantize("rvq_rest", codes[1:])
        signal = self._transformer(self._conv("pre_conv", signal).T).T
        for index, ratio in enumerate(self._config.upsampling_ratios):
            signal = self._upsample(f"upsample.{index}.0", signal, ratio)
            signal = signal + self._convnext(f"upsample.{index}.1", signal)
        signal = self._conv("decoder.0", signal)
        for index, rate in enumerate(self._config.upsample_rates, 1):
            block = f"decoder.{index}.block"
            signal = self._upsample(f"{block}.1", self._snake(f"{block}.0", signal), rate)
            for number, dilation in enumerate((1, 3, 9), 2):
                unit = f"{block}.{number}"
                branch = self._conv(f"{unit}.conv1", self._snake(f"{unit}.act1", signal), dilation)
                signal = signal + self._conv(f"{unit}.conv2", self._snake(f"{unit}.act2", branch))
        last = len(self._config.upsample_rates) + 1
        signal = self._conv(f"decoder.{last + 1}", self._snake(f"decoder.{last}", signal))
        return signal.clamp(-1, 1)

    def _dequantize(self, name: str, codes: Tensor) -> Tensor:
        vectors = []
        for index, row in enumerate(codes):
            book = f"quantizer.{name}.vq.layers.{index}._codebook"
            vectors.append(codebook(*self._get(book, "embedding_sum", "cluster_usage"))[row])
        projection = self._weights[f"quantizer.{name}.output_proj.weight"]
        return functional.conv1d(torch.stack(vectors).sum(0).T, projection)

    def _transformer(self, hidden: Tensor) -> Tensor:
        hidden = self._linear("pre_transformer.input_proj", hidden)
        for index in range(self._config.num_hidden_layers):
            layer = f"pre_transformer.layers.{index}"
            scales = self._get(layer, "self_attn_layer_scale.scale", "mlp_layer_scale.scale")
            normed = self._rms_norm(f"{layer}.input_layernorm", hidden)
            hidden = hidden + scales[0] * self._attention(f"{layer}.self_attn", normed)
            normed = self._rms_norm(f"{layer}.post_attention_layernorm", hidden)
            gate = functional.silu(self._linear(f"{layer}.mlp.gate_proj", normed))
            gated = gate * self._linear(f"{layer}.mlp.up_proj", normed)
            hidden = hidden + scales[1] * self._linear(f"{layer}.mlp.down_proj", gated)
        hidden = self._rms_norm("pre_transformer.norm", hidden)
        return self._linear("pre_transformer.output_proj", hidden)

    def _attention(self, name: str, hidden: Tensor) -> Tensor:
        config, frames = self._config, len(hidden)

        def heads(projection: str, count: int) -> Tensor:
            projected = self._linear(f"{name}.{projection}", hidden)
            return projected.view(frames, count, -1).transpose(0, 1)

        query = _rotated(heads("q_proj", config.num_attention_heads), config.rope_theta)
        key = _rotated(heads("k_proj", config.num_key_value_heads), config.rope_theta)
        value = heads("v_proj", config.num_key_value_heads)
        window = hidden.new_ones(frames, frames).tril().triu(1 - config.sliding_window).bool()
        mixed = functional.scaled_dot_product_attention(query, key, value, window, enable_gqa=True)
        return self._linear(f"{name}.o_proj", mixed.transpose(0, 1).flatten(1))

    def _convnext(self, name: str, signal: Tensor) -> Tensor:
        hidden = self._conv(f"{name}.dwconv", signal).T
        weight, bias, gamma = self._get(name, "norm.weight", "norm.bias", "gamma")
        hidden = functional.layer_norm(hidden, weight.shape, weight, bias, eps=1e-6)
        hidden = functional.gelu(self._linear(f"{name}.pwconv1", hidden))
        return (gamma * self._linear(f"{name}.pwconv2", hidden)).T

    def _conv(self, name: str, signal: Tensor, dilation: int = 1) -> Tensor:
        weight, bias = self._get(name, "conv.weight", "conv.bias")
        padded = functional.pad(signal, ((weight.shape[2] - 1) * dilation, 0))
        groups = len(signal) // weight.shape[1]
        return functional.conv1d(padded, weight, bias, dilation=dilation, groups=groups)

    def _upsample(self, name: str, signal: Tensor, stride: int) -> Tensor:
        weight, bias = self._get(name, "conv.weight", "conv.bias")
        upsampled = functional.conv_transpose1d(signal, weight, bias, stride)
        return upsampled[:, : signal.shape[1] * stride]

    def _snake(self, name: str, signal: Tensor) -> Tensor:
        frequency, gain = snake_factors(*self._get(name, "alpha", "beta"))
        return signal + gain[:, None] * (signal * frequency[:, None]).sin().square()

    def _linear(self, name: str, hidden: Tensor) -> Tensor:
        weights = self._weights
        return functional.linear(hidden, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def _rms_norm(self, name: str, hidden: Tensor) -> Tensor:
        weight = self._weights[f"{name}.weight"]
        return functional.rms_norm(hidden, [len(weight)], weight, self._config.rms_norm_eps)

    def _get(self, module: str, *names: str) -> list[Tensor]:
        return [self._weights[f"{module}.{name}"] for name in names]


def _rotated(heads: Tensor, base: float) -> Tensor:
    _, frames, size = heads.shape
    rates = 1 / base ** (torch.arange(0, size, 2, device=heads.device) / size)
    angles = torch.arange(frames, device=heads.device)[:, None] * rates
    (first, second), cos, sin = heads.chunk(2, dim=-1), angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
