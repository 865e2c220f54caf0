"""The encoder as an ONNX graph, from samples or from sherpa-onnx's features to the embedding.

It is written node by node, not traced, so that the weights and the layers' outputs keep PyTorch's
names. docs/gguf.md describes the file.
"""

import json
import zlib
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

from voxrecipe.ops.families.speaker_encoder.config import NORM_PARTS
from voxrecipe.ops.families.speaker_encoder.front_end import (
    DECIBELS,
    SPEECHBRAIN_RANGE,
    MelFrontEnd,
)
from voxrecipe.ops.families.speaker_encoder.reference import (
    sampled_layers,
    stored_probe_audio,
    weights_sha256,
)
from voxrecipe.ops.families.speaker_encoder.weights import EncoderWeights

RECORD_VERSION = 1
_OPSET, _IR_VERSION = 15, 8
_CHANNELS, _TIME = 1, 2
_SMALLEST_QUANTISED = 1024


def to_onnx(weights: EncoderWeights, *, for_sherpa: bool, in_int8: bool) -> onnx.ModelProto:
    config, graph = weights.config, _Graph(weights, in_int8)
    stated = {"sample_rate": str(config.sample_rate), "min_samples": str(config.min_samples)}
    axes: list[str | int]
    if for_sherpa:
        taken, axes = "features", ["batch", "frames", config.n_mels]
        graph.encoder(graph.channels_first(taken))
        stated |= {
            "framework": "wespeaker" if config.architecture == "wespeaker" else "3d-speaker",
            "language": "any",
            "output_dim": str(config.embedding_dim),
            "normalize_samples": str(int(config.sample_scale == 1)),
            "feature_normalize_type": "global-mean",
        }
    else:
        taken, axes = "samples", ["batch", "samples"]
        graph.encoder(graph.normalise(graph.mel(taken)))
    model = helper.make_model(
        helper.make_graph(
            graph.nodes,
            "speaker-encoder",
            [helper.make_tensor_value_info(taken, TensorProto.FLOAT, axes)],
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
    # The record comes first, so that the end of a file tells what it is.
    helper.set_model_props(
        model, {"voxrecipe.record": json.dumps(record)} | weights.origin | stated
    )
    return model


class _Graph:
    """Values are `[batch, channels, frames]`, and are passed around by name."""

    def __init__(self, weights: EncoderWeights, in_int8: bool) -> None:
        self._config = weights.config
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        for name, tensor in weights.tensors.items():
            if in_int8 and tensor.ndim == 3 and tensor.numel() >= _SMALLEST_QUANTISED:
                self._quantised(tensor.numpy(), name)
            else:
                self._constant(tensor.numpy(), name)

    def channels_first(self, features: str) -> str:
        return self._op("Transpose", features, perm=[0, _TIME, _CHANNELS])

    def mel(self, samples: str) -> str:
        config, front_end = self._config, MelFrontEnd(self._config, torch.float64)
        impulses = front_end.taper(torch.eye(config.frame_size, dtype=torch.float64))
        basis = np.fft.rfft(impulses.numpy(), config.n_fft).T

        # A convolution, since few runtimes have the STFT operator.
        padded = self._pad_clips(self._op("Unsqueeze", samples, self._integers([_CHANNELS])))
        fourier = self._floats(np.vstack([basis.real, basis.imag])[:, None], "mel.fourier_basis")
        spectrum = self._op("Conv", padded, fourier, strides=[config.hop_size])
        energy = self._op(
            "Add", *self._split(self._op("Mul", spectrum, spectrum), [len(basis)] * 2)
        )
        if config.features == "qwen3-tts":
            energy = self._op("Sqrt", self._op("Add", energy, self._floats(1e-9)))
        filters = self._floats(front_end.filters.numpy(), "mel.filters")
        energy = self._op("Max", self._op("MatMul", filters, energy), self._floats(front_end.floor))
        if config.features == "speechbrain":
            return self._op("Mul", self._op("Log", energy), self._floats(DECIBELS), output="mel")
        return self._op("Log", energy, output="mel")

    def normalise(self, mel: str) -> str:
        if self._config.features == "qwen3-tts":
            return mel
        if self._config.features == "speechbrain":
            loudest = self._op("ReduceMax", mel, axes=[_CHANNELS, _TIME])
            mel = self._op("Max", mel, self._op("Sub", loudest, self._floats(SPEECHBRAIN_RANGE)))
        return self._op("Sub", mel, self._mean(mel))

    def encoder(self, mel: str) -> str:
        outputs = [self._named(self._tdnn("blocks.0.conv", mel, layer=0), "blocks.0")]
        for index in range(1, self._config.n_blocks + 1):
            outputs.append(self._block(index, outputs[-1]))
        joined = self._op("Concat", *outputs[1:], axis=_CHANNELS)
        pooled = self._pool(self._named(self._tdnn("mfa.conv", joined, layer=-1), "mfa"))
        pooled = self._named(
            self._norm("asp_bn" if self._config.has_norms else None, pooled), "asp"
        )
        embedding = self._norm(self._config.norm_after("fc"), self._conv("fc", pooled))
        return self._op("Squeeze", embedding, self._integers([_TIME]), output="embedding")

    def _block(self, index: int, skipped: str) -> str:
        block, scale = f"blocks.{index}", self._config.res2net_scale
        hidden = self._tdnn(f"{block}.tdnn1.conv", skipped)
        parts = self._split(hidden, [self._config.channels // scale] * scale)
        first = 0 if self._config.architecture == "wespeaker" else 1
        for branch, i in enumerate(range(first, first + scale - 1)):
            part = self._op("Add", parts[i], parts[i - 1]) if branch else parts[i]
            parts[i] = self._tdnn(f"{block}.res2net_block.blocks.{branch}.conv", part, layer=index)
        hidden = self._tdnn(f"{block}.tdnn2.conv", self._op("Concat", *parts, axis=_CHANNELS))
        squeezed = self._tdnn(f"{block}.se_block.conv1", self._mean(hidden))
        gates = self._op("Sigmoid", self._conv(f"{block}.se_block.conv2", squeezed))
        return self._op("Add", self._op("Mul", hidden, gates), skipped, output=block)

    def _pool(self, hidden: str) -> str:
        config, module = self._config, "asp.tdnn.conv"
        query = self._with_context(hidden) if config.global_context else self._conv(module, hidden)
        if config.architecture != "wespeaker":
            query = self._norm(config.norm_after(module), self._op("Relu", query))
        scores = self._conv("asp.conv", self._op("Tanh", query))
        return self._statistics(*self._moments(hidden, self._op("Softmax", scores, axis=_TIME)))

    def _with_context(self, hidden: str) -> str:
        mean, variance = self._moments(hidden)
        if self._config.architecture == "wespeaker":
            frames = self._op("Cast", self._op("Shape", hidden, start=_TIME), to=TensorProto.FLOAT)
            unbiasing = self._op("Div", frames, self._op("Sub", frames, self._floats(1)))
            least = self._floats(self._config.smallest_variance)
            variance = self._op("Add", self._op("Mul", variance, unbiasing), least)
        # The clip's statistics are the same at every frame, so they act as a bias.
        channels = self._config.pooled_channels
        per_frame, per_clip = self._split("asp.tdnn.conv.weight", [channels, 2 * channels])
        bias = self._op("Conv", self._statistics(mean, variance), per_clip, "asp.tdnn.conv.bias")
        return self._op("Add", self._op("Conv", hidden, per_frame), bias)

    def _moments(self, hidden: str, weights: str | None = None) -> tuple[str, str]:
        mean = self._mean(hidden, weights)
        centred = self._op("Sub", hidden, mean)
        return mean, self._mean(self._op("Mul", centred, centred), weights)

    def _statistics(self, mean: str, variance: str) -> str:
        variance = self._op("Max", variance, self._floats(self._config.smallest_variance))
        return self._op("Concat", mean, self._op("Sqrt", variance), axis=_CHANNELS)

    def _mean(self, hidden: str, weights: str | None = None) -> str:
        if weights is None:
            return self._op("ReduceMean", hidden, axes=[_TIME])
        return self._op("ReduceSum", self._op("Mul", hidden, weights), self._integers([_TIME]))

    def _tdnn(self, module: str, hidden: str, layer: int | None = None) -> str:
        """`layer` picks the kernel size and the dilation. Without it, both are 1."""
        config, dilation = self._config, 1
        if layer is not None and (reach := config.kernel_sizes[layer] // 2):
            dilation = config.dilations[layer]
            hidden = self._pad(hidden, reach * dilation, config.padding_mode)
        hidden = self._op("Relu", self._conv(module, hidden, dilation))
        return self._norm(config.norm_after(module), hidden)

    def _conv(self, module: str, hidden: str, dilation: int = 1) -> str:
        return self._op("Conv", hidden, f"{module}.weight", f"{module}.bias", dilations=[dilation])

    def _norm(self, module: str | None, hidden: str) -> str:
        if module is None:
            return hidden
        return self._op("BatchNormalization", hidden, *(f"{module}.{part}" for part in NORM_PARTS))

    def _pad_clips(self, clips: str) -> str:
        before, after = self._config.edges
        if self._config.features != "sherpa-onnx":
            mode = "reflect" if self._config.features == "qwen3-tts" else "constant"
            return self._pad(clips, before, mode) if before else clips

        def backwards(start: int, end: int) -> str:
            bounds = (self._integers([each]) for each in (start, end, _TIME, -1))
            return self._op("Slice", clips, *bounds)

        head, tail = backwards(before - 1, -(1 << 62)), backwards(-1, -after - 1)
        return self._op("Concat", head, clips, tail, axis=_TIME)

    def _pad(self, hidden: str, frames: int, mode: str) -> str:
        return self._op("Pad", hidden, self._integers([0, 0, frames] * 2), mode=mode)

    def _quantised(self, values: Any, name: str) -> None:
        """A runtime widens it once, on loading, so no activation is rounded."""
        peaks = np.abs(values).max(axis=(1, 2), keepdims=True)
        scales = np.maximum(peaks / 127, np.finfo(np.float32).tiny)
        steps = self._constant(np.rint(values / scales).astype(np.int8), f"{name}.int8")
        widened = self._op("Cast", steps, to=TensorProto.FLOAT)
        self._op("Mul", widened, self._floats(scales, f"{name}.scale"), output=name)

    def _named(self, last: str, name: str) -> str:
        """Renames the value that was made last."""
        assert self.nodes[-1].output == [last]
        self.nodes[-1].output[0] = name
        return name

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
