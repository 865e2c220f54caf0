"""Working out an encoder's configuration from its tensors and from a Qwen3-TTS `config.json`."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import msgspec

from voxrecipe.ops.models.config import EcapaConfig, Shape

_DEFAULT = EcapaConfig()
_QWEN_FIELDS = {
    "mel_dim": "n_mels",
    "enc_dim": "embedding_dim",
    "enc_kernel_sizes": "kernel_sizes",
    "enc_dilations": "dilations",
    "enc_attention_channels": "attention_channels",
    "enc_res2net_scale": "res2net_scale",
    "enc_se_channels": "se_channels",
    "sample_rate": "sample_rate",
}


class _QwenSizes(msgspec.Struct):
    enc_channels: list[int] = []
    sample_rate: int = _DEFAULT.sample_rate


def infer_config(shapes: Mapping[str, Shape], qwen_config: Any) -> EcapaConfig:
    """What `speaker_encoder_config` states, and for the rest what the shapes show.

    Raises ValueError or msgspec's ValidationError if no encoder fits.
    """
    sizes = msgspec.convert(qwen_config, _QwenSizes)
    stated = {ours: qwen_config[key] for key, ours in _QWEN_FIELDS.items() if key in qwen_config}
    stated["fmax"] = min(_DEFAULT.fmax, sizes.sample_rate / 2)
    if sizes.enc_channels:
        stated["channels"] = sizes.enc_channels[0]
    config = msgspec.convert(_measure(shapes) | stated, EcapaConfig)
    implied = [config.channels] * (config.n_blocks + 1) + [config.pooled_channels]
    if sizes.enc_channels and sizes.enc_channels != implied:
        raise ValueError(f"enc_channels is {sizes.enc_channels}, expected {implied}")
    return config


def _measure(shapes: Mapping[str, Shape]) -> dict[str, Any]:
    """Tensors vote on each size, so that a misshapen one is blamed, and not all the others."""
    voters = [
        (name, shape)
        for name, shape in sorted(shapes.items())
        if len(shape) == (1 if name.endswith("bias") else 3) and all(shape)
    ]

    def vote(modules: str, default: int, axis: int = 0) -> int:
        pattern = re.compile(rf"({modules})\.(weight|bias)")
        sizes = Counter(
            shape[axis] for name, shape in voters if pattern.fullmatch(name) and len(shape) > axis
        )
        return sizes.most_common(1)[0][0] if sizes else default

    channels = vote(r"blocks\.\d+\.(tdnn\d\.)?conv", _DEFAULT.channels)
    split = vote(r".*res2net_block.*", channels // _DEFAULT.res2net_scale)
    blocks = round(vote(r"(mfa|asp)\.conv", _DEFAULT.n_blocks * channels) / channels)
    kernels = [
        vote(r"blocks\.0\.conv", 5, axis=2),
        *(vote(rf"blocks\.{index + 1}\.res2net.*", 3, axis=2) for index in range(blocks)),
        vote(r"mfa\.conv", 1, axis=2),
    ]
    return {
        "channels": channels,
        "embedding_dim": vote("fc", _DEFAULT.embedding_dim),
        "attention_channels": vote(r"asp\.tdnn\.conv", _DEFAULT.attention_channels),
        "se_channels": vote(r".*se_block\.conv1", _DEFAULT.se_channels),
        "res2net_scale": channels // max(split, 1),
        "n_mels": vote(r"blocks\.0\.conv", _DEFAULT.n_mels, axis=1),
        # An even kernel is a misshapen tensor, and rounding up gets it named as one.
        "kernel_sizes": [size | 1 for size in kernels],
        # Dilations leave no trace in the weights. These are the ones that Qwen3-TTS uses.
        "dilations": [*range(1, blocks + 2), 1],
    }
