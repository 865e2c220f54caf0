"""The encoder as an ONNX graph, from samples of any length to the embedding.

It is written node by node, not traced, so that the weights and the layers' outputs keep PyTorch's
names. docs/encoder-onnx.md describes the file.
"""

import json
import zlib
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from voxrecipe.ops.families.speaker_encoder.ecapa import MelFrontEnd
from voxrecipe.ops.families.speaker_encoder.reference import (
    sampled_layers,
    stored_probe_audio,
    weights_sha256,
)
from voxrecipe.ops.families.speaker_encoder.weights import EncoderWeights

RECORD_VERSION = 1
_OPSET, _IR_VERSION = 15, 8
_CHANNELS, _TIME = 1, 2


def to_onnx(weights: EncoderWeights) -> onnx.ModelProto:
    config, graph = weights.config, _Graph(weights)
    graph.encoder(graph.mel("samples"))
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "speaker-encoder",
            [helper.make_tensor_value_info("samples", TensorProto.FLOAT, ["batch", "samples"])],
            [
                helper.make_tensor_value_info(
                    "embedding", TensorProto.FLOAT, ["batch", config.embedding_dim]
                )
            ],
            graph.constants,
        ),
        producer_name="voxrecipe",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    audio = stored_probe_audio(config)
    record = {
        "version": RECORD_VERSION,
        "source_sha256": weights_sha256(weights),
        "sample_rate": config.sample_rate,
        "crc32": {tensor.name: zlib.crc32(tensor.raw_data) for tensor in graph.constants},
        "audio": audio.tolist(),
        "layers": sampled_layers(weights, audio),
    }
    stated = {"sample_rate": str(config.sample_rate), "min_samples": str(config.min_samples)}
    helper.set_model_props(model, stated | {"voxrecipe.record": json.dumps(record)})
    return model


class _Graph:
    """Values are `[batch, channels, frames]`, and are passed around by name."""

    def __init__(self, weights: EncoderWeights) -> None:
        self._config = weights.config
        self.nodes: list[onnx.NodeProto] = []
        self.constants = [
            numpy_helper.from_array(tensor.numpy(), name)
            for name, tensor in weights.tensors.items()
        ]

    def mel(self, samples: str) -> str:
        config, front_end = self._config, MelFrontEnd(self._config)
        window = np.zeros(config.n_fft)
        start = (config.n_fft - config.win_size) // 2
        window[start : start + config.win_size] = np.hanning(config.win_size + 1)[:-1]
        bins = config.n_fft // 2 + 1
        angles = 2 * np.pi * np.outer(np.arange(bins), np.arange(config.n_fft)) / config.n_fft
        basis = np.concatenate([np.cos(angles), np.sin(angles)]) * window

        # A convolution, since few runtimes have the STFT operator.
        clips = self._op("Unsqueeze", samples, self._integers([_CHANNELS]))
        padded = self._reflect(clips, config.edge_samples)
        fourier = self._floats(basis[:, None], "mel.fourier_basis")
        spectrum = self._op("Conv", padded, fourier, strides=[config.hop_size])
        power = self._op("Add", *self._split(self._op("Mul", spectrum, spectrum), [bins, bins]))
        magnitude = self._op("Sqrt", self._op("Add", power, self._floats(1e-9)))
        filters = self._floats(front_end.filters.numpy(), "mel.filters")
        energy = self._op("Max", self._op("MatMul", filters, magnitude), self._floats(1e-5))
        return self._op("Log", energy, output="mel")

    def encoder(self, mel: str) -> str:
        outputs = [self._tdnn("blocks.0.conv", mel, layer=0, output="blocks.0")]
        for index in range(1, self._config.n_blocks + 1):
            outputs.append(self._block(index, outputs[-1]))
        joined = self._op("Concat", *outputs[1:], axis=_CHANNELS)
        pooled = self._pool(self._tdnn("mfa.conv", joined, layer=-1, output="mfa"))
        embedding = self._conv("fc", pooled)
        return self._op("Squeeze", embedding, self._integers([_TIME]), output="embedding")

    def _block(self, index: int, skipped: str) -> str:
        block, scale = f"blocks.{index}", self._config.res2net_scale
        hidden = self._tdnn(f"{block}.tdnn1.conv", skipped)
        parts = self._split(hidden, [self._config.channels // scale] * scale)
        for i in range(1, scale):
            part = self._op("Add", parts[i], parts[i - 1]) if i > 1 else parts[i]
            parts[i] = self._tdnn(f"{block}.res2net_block.blocks.{i - 1}.conv", part, layer=index)
        hidden = self._tdnn(f"{block}.tdnn2.conv", self._op("Concat", *parts, axis=_CHANNELS))
        squeezed = self._tdnn(f"{block}.se_block.conv1", self._mean(hidden))
        gates = self._op("Sigmoid", self._conv(f"{block}.se_block.conv2", squeezed))
        return self._op("Add", self._op("Mul", hidden, gates), skipped, output=block)

    def _pool(self, hidden: str) -> str:
        # The clip's statistics are the same at every frame, so they act as a bias.
        channels = self._config.pooled_channels
        per_frame, per_clip = self._split("asp.tdnn.conv.weight", [channels, 2 * channels])
        bias = self._op("Conv", self._statistics(hidden), per_clip, "asp.tdnn.conv.bias")
        query = self._op("Relu", self._op("Add", self._op("Conv", hidden, per_frame), bias))
        scores = self._conv("asp.conv", self._op("Tanh", query))
        return self._statistics(hidden, self._op("Softmax", scores, axis=_TIME), output="asp")

    def _statistics(self, hidden: str, weights: str | None = None, output: str = "") -> str:
        mean = self._mean(hidden, weights)
        centred = self._op("Sub", hidden, mean)
        variance = self._mean(self._op("Mul", centred, centred), weights)
        deviation = self._op("Sqrt", self._op("Max", variance, self._floats(1e-12)))
        return self._op("Concat", mean, deviation, axis=_CHANNELS, output=output)

    def _mean(self, hidden: str, weights: str | None = None) -> str:
        if weights is None:
            return self._op("ReduceMean", hidden, axes=[_TIME])
        return self._op("ReduceSum", self._op("Mul", hidden, weights), self._integers([_TIME]))

    def _tdnn(self, module: str, hidden: str, layer: int | None = None, output: str = "") -> str:
        """`layer` picks the kernel size and the dilation. Without it, both are 1."""
        dilation = 1
        if layer is not None and (reach := self._config.kernel_sizes[layer] // 2):
            dilation = self._config.dilations[layer]
            hidden = self._reflect(hidden, reach * dilation)
        return self._op("Relu", self._conv(module, hidden, dilation), output=output)

    def _conv(self, module: str, hidden: str, dilation: int = 1) -> str:
        return self._op("Conv", hidden, f"{module}.weight", f"{module}.bias", dilations=[dilation])

    def _reflect(self, hidden: str, frames: int) -> str:
        return self._op("Pad", hidden, self._integers([0, 0, frames] * 2), mode="reflect")

    def _split(self, hidden: str, sizes: list[int]) -> list[str]:
        parts = [f"Split_{len(self.nodes)}_{index}" for index in range(len(sizes))]
        inputs = [hidden, self._integers(sizes)]
        self.nodes.append(helper.make_node("Split", inputs, parts, axis=_CHANNELS))
        return parts

    def _op(self, kind: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **attributes))
        return output

    def _floats(self, values: ArrayLike, name: str = "") -> str:
        return self._constant(np.asarray(values, np.float32), name)

    def _integers(self, values: list[int]) -> str:
        return self._constant(np.asarray(values, np.int64))

    def _constant(self, values: Any, name: str = "") -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name
