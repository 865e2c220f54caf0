"""Piper's voices: the `.ckpt` that its trainer saves, and the `.onnx` that is published."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits import espeak, piper_json
from voxrecipe.ops.families.vits.origin import BaseVoice
from voxrecipe.ops.families.vits.phonemizer import PIPER
from voxrecipe.ops.families.vits.piper_json import PiperJson
from voxrecipe.ops.families.vits.voice import Voice
from voxrecipe.ops.families.vits.weights import (
    DURATION_POSTERIOR,
    POSTERIOR_ENCODER,
    SPEAKER_TABLE,
    SYMBOL_TABLE,
    Weights,
)
from voxrecipe.ops.models.onnx_files import OnnxError, load_onnx
from voxrecipe.ops.models.tensor_files import load_pickle
from voxrecipe.runner.api import UserError

_SPECIAL = {piper_json.BLANK: coqui.BLANK, piper_json.BOS: coqui.BOS, piper_json.EOS: coqui.EOS}
_PARTS = {
    "enc_p": "text_encoder",
    "enc_q": "posterior_encoder",
    "dp": "duration_predictor",
    "dec": "waveform_decoder",
}
_HYPERPARAMETERS = {
    "upsample_rates": "upsample_rates_decoder",
    "resblock_dilation_sizes": "resblock_dilation_sizes_decoder",
    "filter_length": "fft_size",
    "win_length": "win_length",
    "mel_channels": "num_mels",
    "mel_fmin": "mel_fmin",
    "mel_fmax": "mel_fmax",
}
_WIDTH = 192
"""Of Coqui's duration predictor. Piper makes its own as wide as the rest of the model."""


def read_voice(path: Path, origin: BaseVoice) -> Voice:
    is_onnx = path.suffix.lower() == ".onnx"
    described = piper_json.read(piper_json.beside(path) if is_onnx else _json_of_checkpoint(path))
    described.require_plain_symbols(path)
    if described.voxrecipe and is_onnx:
        raise UserError(f"{path}: voxrecipe exported this. Give the checkpoint that it came from.")
    try:
        weights, settings = _from_onnx(path) if is_onnx else _from_checkpoint(path)
        settings = _sizes(weights) | settings | _text_and_scales(described)
    except OnnxError as error:
        raise UserError(f"{path}: {error}.") from error
    except (KeyError, IndexError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path}: not a voice as Piper's trainer writes it ({type(error).__name__}: {error})."
        ) from error
    if settings["hidden_channels"] != _WIDTH:
        raise UserError(
            f"{path}: Coqui's model cannot hold a Piper voice of width "
            f"{settings['hidden_channels']} (x_low). Take one of quality low, medium or high."
        )

    # Piper decomposes its text, so it never sends the other symbols, and their rows are untrained.
    rows = {
        _SPECIAL.get(symbol, symbol): ids[0]
        for symbol, ids in described.phoneme_id_map.items()
        if len(ids) == len(symbol) == 1 and unicodedata.is_normalized("NFD", symbol)
    }
    return Voice(
        config=coqui.imported_config(settings, rows, described.speakers, described.language.code),
        weights_file=path,
        read_weights=_read_weights,
        symbol_rows=rows,
        origin=origin,
        untrained=(*POSTERIOR_ENCODER, *DURATION_POSTERIOR) if is_onnx else (),
    )


def _json_of_checkpoint(path: Path) -> Path:
    for file in (piper_json.beside(path), path.with_name("config.json")):
        if file.is_file():
            return file
    raise UserError(
        f"{path}: a Piper checkpoint does not hold its symbols. Copy the voice's JSON, which "
        f"Piper's trainer wrote, to {file}."
    )


def _read_weights(path: Path) -> Weights:
    return (_from_onnx if path.suffix.lower() == ".onnx" else _from_checkpoint)(path)[0]


def _from_checkpoint(path: Path) -> tuple[Weights, dict[str, Any]]:
    saved, weights = load_pickle(path), {}
    for name, tensor in saved["state_dict"].items():
        if name.startswith("model_g."):
            weights[_coqui_name(name.removeprefix("model_g."))] = tensor
        elif name.startswith("model_d.discriminators."):
            weights[name.replace("model_d.discriminators", "disc.nets")] = tensor
    stated = saved["hyper_parameters"]
    if missing := {"upsample_rates", "resblock_dilation_sizes"} - stated.keys():
        raise KeyError(*missing)
    return weights, {
        ours: stated[name] for name, ours in _HYPERPARAMETERS.items() if name in stated
    }


def _from_onnx(path: Path) -> tuple[Weights, dict[str, Any]]:
    """Most tensors keep their names. The exporter's own are known by the node that takes them."""
    from onnx.numpy_helper import to_array

    graph = load_onnx(path).graph
    values = {each.name: torch.tensor(to_array(each)) for each in graph.initializer}
    for node in graph.node:  # Equal tensors are stored once.
        if node.op_type == "Identity" and node.input[0] in values:
            values[node.output[0]] = values[node.input[0]]
    found = {name: values[name] for name in values if name.partition(".")[0] in (*_PARTS, "flow")}
    rates: list[int] = []
    dilations: dict[str, list[int]] = {}
    for node in graph.node:
        first, second, bias = (*node.input, "", "", "")[:3]
        attributes = {each.name: each.ints for each in node.attribute}
        if node.op_type == "Gather" and first in values and second in ("input", "sid"):
            found[SYMBOL_TABLE if second == "input" else SPEAKER_TABLE] = values[first]
        elif node.op_type == "Exp" and first in values:
            found["dp.flows.0.logs"] = -values[first]
        elif node.op_type in ("Conv", "ConvTranspose") and bias in found:
            found[f"{bias.removesuffix('bias')}weight"] = values[second]
            if node.op_type == "ConvTranspose":
                rates += attributes["strides"]
            elif block := re.match(r"dec\.resblocks\.(\d+)\.convs1?\.", bias):
                dilations.setdefault(block[1], []).extend(attributes["dilations"])
    return (
        {_coqui_name(name): tensor for name, tensor in found.items()},
        {
            "num_layers_posterior_encoder": 4,  # A new one, small enough to teach in minutes.
            "upsample_rates_decoder": rates,
            "resblock_dilation_sizes_decoder": [*dilations.values()][
                : len(dilations) // max(len(rates), 1)
            ],
        },
    )


def _coqui_name(name: str) -> str:
    """Piper numbers the flips between its flows too, and Coqui does not."""
    name = re.sub(r"^flow\.flows\.(\d+)", lambda m: f"flow.flows.{int(m[1]) // 2}", name)
    name = re.sub(r"^(dp\.\w*flows)\.(\d+)", lambda m: f"{m[1]}.{(int(m[2]) + 1) // 2}", name)
    name = re.sub(r"\.logs$", ".log_scale", re.sub(r"\.m$", ".translation", name))
    part, _, rest = name.replace("dec.cond.", "dec.cond_layer.").partition(".")
    return f"{_PARTS.get(part, part)}.{rest}"


def _sizes(weights: Weights) -> dict[str, Any]:
    def kernels(layer: str) -> Iterator[torch.Size]:
        """The kernel's shape in each numbered copy of a layer."""
        for number in range(len(weights)):
            name = f"{layer.format(number)}.weight"
            if (kernel := weights.get(name, weights.get(f"{name}_v"))) is None:
                return
            yield kernel.shape

    width = weights[SYMBOL_TABLE].shape[1]
    feed_forward = list(kernels("text_encoder.encoder.ffn_layers.{}.conv_1"))
    upsamplers = list(kernels("waveform_decoder.ups.{}"))
    doubled = list(kernels("waveform_decoder.resblocks.{}.convs1.0"))
    blocks = doubled or list(kernels("waveform_decoder.resblocks.{}.convs.0"))
    sizes = {
        "hidden_channels": width,
        "hidden_channels_ffn_text_encoder": feed_forward[0][0],
        "num_layers_text_encoder": len(feed_forward),
        "kernel_size_text_encoder": feed_forward[0][2],
        "num_heads_text_encoder": width
        // weights["text_encoder.encoder.attn_layers.0.emb_rel_k"].shape[2],
        "resblock_type_decoder": "1" if doubled else "2",
        "resblock_kernel_sizes_decoder": [
            shape[2] for shape in blocks[: len(blocks) // len(upsamplers)]
        ],
        "upsample_kernel_sizes_decoder": [shape[2] for shape in upsamplers],
        "upsample_initial_channel_decoder": upsamplers[0][0],
    }
    if SPEAKER_TABLE in weights:
        sizes["speaker_embedding_channels"] = weights[SPEAKER_TABLE].shape[1]
    return sizes


def _text_and_scales(described: PiperJson) -> dict[str, Any]:
    has_phonemes = described.phoneme_type == "espeak"
    has_capitals = any(symbol.isupper() for symbol in described.phoneme_id_map)
    return {
        "sample_rate": described.audio.sample_rate,
        "inference_noise_scale": described.inference.noise_scale,
        "inference_noise_scale_dp": described.inference.noise_w,
        "length_scale": described.inference.length_scale,
        "text_cleaner": None if has_phonemes or has_capitals else "basic_cleaners",
        "enable_eos_bos_chars": True,
        "use_phonemes": has_phonemes,
        "phonemizer": PIPER if has_phonemes else None,
        "phoneme_language": espeak.language_of(described.espeak.voice) if has_phonemes else None,
    }
