"""What a tokenizer is and what it gives, read from its files without loading it."""

import hashlib
import math
from pathlib import Path
from typing import Any, Literal

import msgspec

from voxrecipe.ops.hub import locate_model
from voxrecipe.runner.api import Step, UserError

DEFAULT_TOKENIZER = "kyutai/mimi"

Family = Literal["mimi", "encodec", "dac", "emova"]

_HUB_FILES = ("*.json", "*.py", "*.safetensors")
_WEIGHT_SUFFIXES = (".bin", ".safetensors")


class TokenizerInfo(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """A hub id or a folder."""
    revision: str | None
    """The commit, for a hub model."""
    family: Family
    sample_rate: int
    frame_size: int
    """Samples a frame. EMOVA collapses repeats, so its frames may last longer."""
    codebook_size: int
    num_codebooks: int
    weights: str | None = None
    """A digest of its configuration, weights and code, once `identified`."""

    @property
    def identity(self) -> str:
        """Equal for tokenizers that give equal tokens."""
        return f"{self.weights}-{self.num_codebooks}"

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.frame_size

    @property
    def label(self) -> str:
        revision = f"@{self.revision[:7]}" if self.revision else ""
        return f"{self.name}{revision} (num_codebooks: {self.num_codebooks})"


def locate_tokenizer(name: str, revision: str | None, step: Step | None = None) -> Path:
    return locate_model(name, _HUB_FILES, revision, step)


def describe(name: str, folder: Path, num_codebooks: int | None = None) -> TokenizerInfo:
    """Without `num_codebooks`, as many as the model's own `encode` gives."""
    try:
        config = msgspec.json.decode((folder / "config.json").read_bytes(), type=dict[str, Any])
        shape = _shape(name, config)
    except (OSError, KeyError, TypeError, msgspec.DecodeError) as error:
        raise UserError(
            f"{name}: cannot read a speech tokenizer's config.json there ({error!s}). "
            "Give a hub id, or a folder that save_pretrained wrote."
        ) from error
    if num_codebooks is not None and num_codebooks not in shape.codebooks:
        raise UserError(
            f"{name} gives {shape.codebooks[0]} to {shape.codebooks[-1]} codebooks, "
            f"not {num_codebooks}."
        )
    return TokenizerInfo(
        name=name,
        revision=None if folder == Path(name) else folder.name,
        family=shape.family,
        sample_rate=shape.sample_rate,
        frame_size=shape.frame_size,
        codebook_size=shape.codebook_size,
        num_codebooks=num_codebooks or shape.usual_codebooks or shape.codebooks[-1],
    )


def identified(info: TokenizerInfo, folder: Path, step: Step) -> TokenizerInfo:
    """`info` with its `weights`. A copy under another name is then the same tokenizer."""
    suffixes = (*_WEIGHT_SUFFIXES, ".py") if info.family == "emova" else _WEIGHT_SUFFIXES
    files = [folder / "config.json", *sorted(f for f in folder.iterdir() if f.suffix in suffixes)]
    content = msgspec.json.encode(step.digests([str(file) for file in files]))
    return msgspec.structs.replace(info, weights=hashlib.sha256(content).hexdigest()[:16])


class _Shape(msgspec.Struct):
    family: Family
    sample_rate: int
    frame_size: int
    codebook_size: int
    codebooks: range
    usual_codebooks: int | None = None


def _shape(name: str, config: dict[str, Any]) -> _Shape:
    family = config.get("model_type")
    if family not in ("mimi", "encodec", "dac"):
        if "auto_map" in config:
            return _Shape("emova", 16000, 640, 4096, range(1, 2))
        raise UserError(f'{name} is a "{family}" model. Give a Mimi, EnCodec, DAC or EMOVA one.')

    rate, size = config["sampling_rate"], config["codebook_size"]
    if family == "dac":
        hop = math.prod(config["downsampling_ratios"])
        return _Shape("dac", rate, hop, size, range(1, config["n_codebooks"] + 1))

    hop = math.prod(config["upsampling_ratios"])
    if family == "mimi":
        _require(name, config, audio_channels=1, use_causal_conv=True, pad_mode="constant")
        most = config.get("num_quantizers", 32)  # The published file leaves it to the default.
        codebooks = range(config["num_semantic_quantizers"], most + 1)
        return _Shape("mimi", rate, 2 * hop, size, codebooks)

    # The 48 kHz model is stereo, and needs a scale for each chunk that a bare tensor cannot hold.
    _require(
        name,
        config,
        audio_channels=1,
        normalize=False,
        chunk_length_s=None,
        norm_type="weight_norm",
    )
    bits_per_codebook = math.ceil(rate / hop) * math.log2(size)
    counts = [max(1, int(1000 * kbps // bits_per_codebook)) for kbps in config["target_bandwidths"]]
    return _Shape("encodec", rate, hop, size, range(1, counts[-1] + 1), counts[0])


def _require(name: str, config: dict[str, Any], **supported: object) -> None:
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise UserError(
                f"{name} has {key} = {config[key]!r}, and only {value!r} is supported. "
                "Choose a model like kyutai/mimi or facebook/encodec_24khz."
            )
