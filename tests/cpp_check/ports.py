"""Files in each port's layout, made from the ports' documented names and keys."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.cpp_check.gguf_writer import File, Tensor, Type, Value


def respelt(*rules, prefix=""):
    def spell(name):
        for pattern, replacement in rules:
            name = re.sub(pattern, replacement, name)
        return prefix + name

    return spell


LLAMA_CPP = respelt(
    (r"^blocks\.0\.conv", "a.conv1d.0"),
    (r"^blocks", "a.blk"),
    (r"tdnn(\d)\.conv", r"conv_pw\1"),
    (r"res2net_block\.blocks\.(\d+)\.conv", r"res2.\1"),
    (r"se_block\.", "se_"),
    (r"^mfa\.conv", "a.conv_out"),
    (r"^asp\.tdnn\.conv", "a.asp_tdnn"),
    (r"^asp\.conv", "a.asp_attn"),
    (r"^fc", "mm.a.fc"),
)
SPK_ENC = respelt(
    (r"^blocks\.0\.conv", "conv0"),
    (r"^blocks", "blk"),
    (r"res2net_block\.blocks\.(\d+)\.conv", r"res2net.\1"),
    (r"(tdnn\d?|mfa)\.conv", r"\1"),
    (r"se_block", "se"),
    prefix="spk_enc.",
)
CODEC_CPP = respelt(
    (r"res2net_block\.blocks", "res2net"), (r"se_block", "se"), prefix="speaker.qwen3_tts."
)


def sizes(prefix, **values):
    return {prefix + name: (Value.UINT32, value) for name, value in values.items()}


def _llama_cpp(file, config):
    file.keys["clip.has_audio_encoder"] = (Value.BOOL, True)
    file.keys["clip.audio.projector_type"] = (Value.STRING, "qwen3tts_spkenc")
    file.keys |= sizes("clip.audio.", num_mel_bins=128, block_count=3, embedding_length=1536)


def _codec_cpp(file, config):
    from librosa.filters import get_window, mel

    ecapa = "codec.speaker.ecapa."
    file.keys["codec.speaker.encoder_arch"] = (Value.STRING, "qwen3_tts_ecapa_tdnn")
    file.keys[f"{ecapa}center"] = (Value.BOOL, False)
    file.keys |= sizes(
        ecapa,
        mel_dim=config.n_mels,
        n_fft=config.n_fft,
        hop_size=config.hop_size,
        win_size=config.win_size,
        fmin=0,
        fmax=int(config.fmax),
        enc_attention_channels=config.attention_channels,
        enc_res2net_scale=config.res2net_scale,
        enc_se_channels=config.se_channels,
    )
    widths = [config.channels] * (config.n_blocks + 1) + [config.pooled_channels]
    file.keys[f"{ecapa}enc_channels"] = (Value.UINT32, widths)
    file.keys[f"{ecapa}enc_kernel_sizes"] = (Value.UINT32, list(config.kernel_sizes))
    file.keys[f"{ecapa}enc_dilations"] = (Value.UINT32, list(config.dilations))
    filters = mel(sr=config.sample_rate, n_fft=config.n_fft, n_mels=config.n_mels, fmax=config.fmax)
    window = get_window("hann", config.win_size)
    file.tensors["speaker.qwen3_tts.mel_basis"] = Tensor.of(filters, Type.F32)
    file.tensors["speaker.qwen3_tts.window"] = Tensor.of(window, Type.F32)


def _audio_cpp(file, config):
    tensors = file.tensors
    file.keys["audiocpp.tensor_names"] = (Value.STRING, list(tensors))
    file.keys["audiocpp.tensor_ranks"] = (Value.INT32, [len(t.shape) for t in tensors.values()])
    lengths = [length for tensor in tensors.values() for length in tensor.shape]
    file.keys["audiocpp.tensor_shapes"] = (Value.INT64, lengths)
    file.tensors = {
        name if len(name) < 64 else f"_audiocpp.{index}": tensor
        for index, (name, tensor) in enumerate(tensors.items())
    }


@dataclass(frozen=True)
class Port:
    layout: str
    architecture: str
    spell: Callable
    width_key: str | None = None
    rate_key: str | None = None
    finish: Callable = lambda file, config: None

    def file(self, encoder, config):
        """The tensors of `encoder`, a file in our layout, between two of a talker."""
        talker = np.random.default_rng(0).standard_normal((4, 32))
        file = File({"general.architecture": (Value.STRING, self.architecture)})
        file.keys["tokenizer.ggml.tokens"] = (Value.STRING, ["a", "b"])
        if self.width_key:
            file.keys[self.width_key] = (Value.UINT32, config.embedding_dim)
        if self.rate_key:
            file.keys[self.rate_key] = (Value.UINT32, config.sample_rate)
        file.tensors["a.gen.first.weight"] = Tensor.of(talker, Type.Q4_0)
        file.tensors |= {self.spell(name): tensor for name, tensor in encoder.tensors.items()}
        file.tensors["talker.last.weight"] = Tensor.of(talker, Type.F16)
        self.finish(file, config)
        return file

    def stored_name(self, file, name):
        """What `file` calls the tensor that PyTorch calls `name`."""
        _, full_names = file.keys.get("audiocpp.tensor_names", (None, []))
        return dict(zip(full_names, file.tensors, strict=False)).get(*[self.spell(name)] * 2)


def _spk_enc(section, architecture="qwen3-tts"):
    keys = (f"qwen3-tts.{section}.{name}" for name in ("embedding_length", "sample_rate"))
    return Port("spk_enc", architecture, SPK_ENC, *keys)


PORTS = {
    "llama.cpp": Port(
        "llama.cpp", "clip", LLAMA_CPP, "clip.audio.projection_dim", None, _llama_cpp
    ),
    "predict-woo": _spk_enc("speaker_encoder"),
    "qwentts.cpp": _spk_enc("spk_enc"),
    "dbrain": _spk_enc("speaker_encoder", "qwen3-tts-speaker-encoder"),
    "CrispASR": Port(
        "CrispASR",
        "qwen3tts",
        respelt(prefix="speaker."),
        "qwen3tts.speaker.enc_dim",
        "qwen3tts.speaker.sample_rate",
    ),
    "codec.cpp": Port(
        "codec.cpp",
        "qwen3_tts_tokenizer",
        CODEC_CPP,
        "codec.speaker.ecapa.enc_dim",
        "codec.speaker.ref_sample_rate",
        _codec_cpp,
    ),
    "audio.cpp": Port(
        "audio.cpp", "audiocpp", respelt(prefix="model_weights/speaker_encoder."), finish=_audio_cpp
    ),
}
