"""The layout `spk_enc`, which predict-woo's qwen3-tts.cpp, its forks and qwentts.cpp load."""

from collections.abc import Iterator

from gguf import GGUFWriter

from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig

ARCHITECTURE = "qwen3-tts"

_QWEN = EcapaConfig()
_RENAMED = (
    ("res2net_block.blocks.", "res2net."),
    ("blocks.0.conv.", "conv0."),
    ("se_block.", "se."),
    ("blocks.", "blk."),
)
_BUILT_IN = (
    "architecture res2net_scale kernel_sizes dilations sample_rate n_mels n_fft win_size hop_size "
    "fmin fmax"
)


def tensor_name(name: str) -> str:
    """From PyTorch's."""
    for old, new in _RENAMED:
        name = name.replace(old, new)
    return "spk_enc." + (name if name.startswith("asp.conv.") else name.replace(".conv.", "."))


def describe_model(writer: GGUFWriter, config: EcapaConfig) -> None:
    # Some ports read one spelling, and some the other.
    for section in ("speaker_encoder", "spk_enc"):
        writer.add_uint32(f"{ARCHITECTURE}.{section}.embedding_length", config.embedding_dim)
        writer.add_uint32(f"{ARCHITECTURE}.{section}.sample_rate", config.sample_rate)


def misfits(config: EcapaConfig) -> Iterator[str]:
    """The settings that the layout cannot state, and that its readers would get wrong."""
    for name in _BUILT_IN.split():
        if (value := getattr(config, name)) != (constant := getattr(_QWEN, name)):
            yield f"{name} is {value}, and readers have {constant} built in"


def caveats(config: EcapaConfig, dtype: str) -> Iterator[str]:
    if config.channels != _QWEN.channels:
        yield (
            f"the encoder has {config.channels} channels. Ports that have Qwen3-TTS's "
            f"{_QWEN.channels} built in, such as predict-woo's, will abort on it."
        )
    if dtype == "bf16":
        yield "of the ports that read spk_enc, only qwentts.cpp is known to take bf16 kernels."
