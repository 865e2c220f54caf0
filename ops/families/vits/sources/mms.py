"""transformers' `VitsModel`, which is how Meta's MMS-TTS voices are published."""

import re
from pathlib import Path

import msgspec

from voxrecipe.ops import checkpoint
from voxrecipe.ops.families.vits import MMS_DISCRIMINATOR_FILE
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits.origin import BaseVoice
from voxrecipe.ops.families.vits.voice import Voice
from voxrecipe.ops.families.vits.weights import Weights
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.runner.api import UserError

_MMS_LICENCE = "CC BY-NC 4.0"
_SETTINGS = {
    "hidden_channels": "hidden_size",
    "hidden_channels_ffn_text_encoder": "ffn_dim",
    "num_heads_text_encoder": "num_attention_heads",
    "num_layers_text_encoder": "num_hidden_layers",
    "kernel_size_text_encoder": "ffn_kernel_size",
    "kernel_size_posterior_encoder": "wavenet_kernel_size",
    "dilation_rate_posterior_encoder": "wavenet_dilation_rate",
    "num_layers_posterior_encoder": "posterior_encoder_num_wavenet_layers",
    "kernel_size_flow": "wavenet_kernel_size",
    "dilation_rate_flow": "wavenet_dilation_rate",
    "num_layers_flow": "prior_encoder_num_wavenet_layers",
    "resblock_kernel_sizes_decoder": "resblock_kernel_sizes",
    "resblock_dilation_sizes_decoder": "resblock_dilation_sizes",
    "upsample_rates_decoder": "upsample_rates",
    "upsample_kernel_sizes_decoder": "upsample_kernel_sizes",
    "upsample_initial_channel_decoder": "upsample_initial_channel",
    "use_sdp": "use_stochastic_duration_prediction",
    "inference_noise_scale": "noise_scale",
    "inference_noise_scale_dp": "noise_scale_duration",
    "sample_rate": "sampling_rate",
}
"""Coqui's name for each of transformers' settings."""
_FIXED_IN_COQUI = {
    "hidden_act": "relu",
    "leaky_relu_slope": 0.1,
    "duration_predictor_tail_bound": 5.0,
    "layer_norm_eps": 1e-5,
}
"""These leave no trace in the weights' shapes, so another value would go unnoticed."""
_RENAMES = [
    (r"embed_tokens", "emb"),
    (r"text_encoder\.project", "text_encoder.proj"),
    (r"layers\.(\d+)\.attention\.([qkvo])(?:ut)?_proj", r"attn_layers.\1.conv_\2"),
    (r"\.layers\.(\d+)\.attention", r".attn_layers.\1"),
    (r"layers\.(\d+)\.feed_forward", r"ffn_layers.\1"),
    (r"layers\.(\d+)\.layer_norm", r"norm_layers_1.\1"),
    (r"layers\.(\d+)\.final_layer_norm", r"norm_layers_2.\1"),
    (r"(norm[\w.]*)\.weight$", r"\1.gamma"),
    (r"(norm[\w.]*)\.bias$", r"\1.beta"),
    (r"^(?!decoder)(.*)conv_(pre|post|proj)\b", r"\1\2"),
    (r"conv_dds", "convs"),
    (r"convs_dilated", "convs_sep"),
    (r"convs_pointwise", "convs_1x1"),
    (r"wavenet", "enc"),
    (r"translate$", "translation"),
    (r"^embed_speaker", "emb_g"),
    (r"^decoder\.cond\b", "decoder.cond_layer"),
    (r"^decoder\.upsampler", "decoder.ups"),
    (r"^decoder", "waveform_decoder"),
]


class _Tokenizer(msgspec.Struct):
    """`tokenizer_config.json`, with transformers' defaults."""

    language: str | None = None
    add_blank: bool = True
    normalize: bool = True
    phonemize: bool = True
    is_uroman: bool = False


def read_voice(path: Path, origin: BaseVoice) -> Voice:
    from transformers import VitsConfig

    folder, written = checkpoint.folder_of(path), checkpoint.read_foreign_config(path)
    stated = VitsConfig().to_dict() | written
    if other := [name for name, value in _FIXED_IN_COQUI.items() if stated[name] != value]:
        raise UserError(f"{folder}: Coqui's model cannot take its {', '.join(other)}.")
    tokenizer = checkpoint.read_json(folder / "tokenizer_config.json", _Tokenizer)
    vocabulary = checkpoint.read_json(folder / "vocab.json", dict[str, int])
    rows = {symbol: row for symbol, row in vocabulary.items() if len(symbol) == 1}

    settings = {ours: stated[theirs] for ours, theirs in _SETTINGS.items()}
    fft_size = 2 * (stated["spectrogram_bins"] - 1)
    settings |= {"fft_size": fft_size, "win_length": fft_size, "add_blank": tokenizer.add_blank}
    settings["length_scale"] = 1 / stated["speaking_rate"]
    settings["text_cleaner"] = "basic_cleaners" if tokenizer.normalize else None
    if tokenizer.is_uroman:
        settings["text_cleaner"] = "uroman_cleaners"
    if tokenizer.phonemize:
        settings |= {"use_phonemes": True, "phonemizer": "espeak", "phoneme_language": "en-us"}
    speakers = [str(id) for id in range(stated["num_speakers"])]
    if len(speakers) > 1:
        settings["speaker_embedding_channels"] = stated["speaker_embedding_size"]
    config = coqui.imported_config(settings, rows, speakers, tokenizer.language)

    if origin.licence is None and "mms" in f"{origin.name} {written.get('_name_or_path')}".lower():
        origin = BaseVoice(origin.name, _MMS_LICENCE)
    elif origin.licence is None:
        origin = BaseVoice(origin.name, f"not stated; Meta's MMS-TTS voices are {_MMS_LICENCE}")
    files = [path, folder / checkpoint.WEIGHTS_FILE, folder / "pytorch_model.bin"]
    return Voice(
        config=config,
        weights_file=next((f for f in files if f.is_file() and f.suffix != ".json"), files[1]),
        read_weights=_read_weights,
        symbol_rows=rows | {coqui.BLANK: 0},  # Its blank shares a row with a real character.
        origin=origin,
        discriminator=_discriminator(folder, origin.name),
    )


def _discriminator(folder: Path, name: str) -> str | None:
    if (file := folder / MMS_DISCRIMINATOR_FILE).is_file():
        return str(file)
    published = re.fullmatch(r"facebook/mms-tts-(.+)", name)
    return published and f"hf://facebook/mms-tts/full_models/{published[1]}/{file.name}"


def _read_weights(file: Path) -> Weights:
    weights = {}
    for name, tensor in read_tensors(file).items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if re.search(r"conv_[qkvo]\.weight$", name):  # Linear there, and a convolution here.
            tensor = tensor[..., None]
        elif re.match(r"duration_predictor\.norm_\d\.", name):
            tensor = tensor[None, :, None]
        weights[name] = tensor
    return weights
