"""The tensors and keys of an exported file. docs/gguf.md describes them."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from gguf import (
    GGML_QUANT_VERSION,
    GGMLQuantizationType,
    GGUFValueType,
    GGUFWriter,
    dequantize,
    quantize,
)
from numpy.typing import NDArray

from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.reference import (
    Floats,
    sampled_layers,
    stored_probe_audio,
    weights_sha256,
)
from voxrecipe.ops.families.speaker_encoder.weights import EncoderWeights
from voxrecipe.ops.models.gguf_writing import tensor_type

RECORD_VERSION = 1


@dataclass(frozen=True)
class StoredTensor:
    type: GGMLQuantizationType
    data: NDArray[Any]
    rounded: Floats
    """The values that `data` stands for, in the original shape."""


def store(values: Floats, dtype: str) -> StoredTensor:
    # q8_0's blocks run along the last axis, and a kernel's is only 1 to 5 long.
    flat = values.reshape(len(values), -1) if values.ndim > 1 else values
    kind = tensor_type(flat.shape, dtype)
    rows = flat if kind == GGMLQuantizationType.Q8_0 else values
    with np.errstate(over="ignore", invalid="ignore"):
        data = quantize(rows, kind)
        return StoredTensor(kind, data, dequantize(data, kind).reshape(values.shape))


def architecture_of(config: EcapaConfig) -> str:
    """The value of `general.architecture`, and the prefix of the model's keys."""
    return "ecapa-tdnn" if config.has_norms else "qwen3-tts-speaker-encoder"


def describe_model(writer: GGUFWriter, config: EcapaConfig, dtype: str) -> None:
    """The keys of our own layout."""
    prefix = architecture_of(config)
    if config.has_norms:
        writer.add_string(f"{prefix}.architecture", config.architecture)
        writer.add_string(f"{prefix}.features", config.features)
    else:
        writer.add_string(f"{prefix}.architecture", "ecapa_tdnn")
    sizes = "n_mels sample_rate n_fft hop_size win_size embedding_dim n_blocks channels"
    for name in sizes.split():
        writer.add_uint32(f"{prefix}.{name}", getattr(config, name))
    writer.add_float32(f"{prefix}.fmin", config.fmin)
    writer.add_float32(f"{prefix}.fmax", config.fmax)
    writer.add_array(f"{prefix}.dilations", list(config.dilations))
    if config.res2net_scale == 1:  # No tensor shows this scale: it has no branches.
        writer.add_uint32(f"{prefix}.res2net_scale", 1)
    if dtype == "q8_0":
        writer.add_quantization_version(GGML_QUANT_VERSION)
        writer.add_string(f"{prefix}.quantized_layout", "out,in*kernel")


def record_proof(
    writer: GGUFWriter,
    weights: EncoderWeights,
    stored: Mapping[str, StoredTensor],
    names: list[str],
) -> None:
    """What lets `verify` prove the file's numbers without PyTorch or the checkpoint."""
    config = weights.config
    writer.add_uint32("voxrecipe.format_version", RECORD_VERSION)
    writer.add_string("voxrecipe.source.sha256", weights_sha256(weights))
    writer.add_array("voxrecipe.digest.names", names)
    crcs = [zlib.crc32(tensor.data.tobytes()) for tensor in stored.values()]
    writer.add_key_value("voxrecipe.digest.crc32", crcs, GGUFValueType.ARRAY, GGUFValueType.UINT32)

    framing = (config.sample_rate, config.n_fft, config.hop_size, config.win_size)
    settings = (*framing, config.fmin, config.fmax, *config.dilations)
    writer.add_array("voxrecipe.probe.settings", [float(value) for value in settings])
    audio = stored_probe_audio(config)
    writer.add_array("voxrecipe.probe.audio", audio.tolist())
    _add_layers(writer, "voxrecipe.probe.layer", weights, audio)
    if any(tensor.type != GGMLQuantizationType.F32 for tensor in stored.values()):
        rounded = {name: torch.from_numpy(tensor.rounded) for name, tensor in stored.items()}
        _add_layers(writer, "voxrecipe.probe.rounded", replace(weights, tensors=rounded), audio)


def _add_layers(writer: GGUFWriter, prefix: str, weights: EncoderWeights, audio: Floats) -> None:
    for name, values in sampled_layers(weights, audio).items():
        writer.add_array(f"{prefix}.{name}", values)
