"""What a tokenizer is and what it gives, read from its files without loading it."""

import hashlib
import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from voxrecipe.ops.models.hub import locate_model
from voxrecipe.runner.api import Step, UserError

DEFAULT_TOKENIZER = "kyutai/mimi"

Architecture = Literal["mimi", "encodec", "dac", "qwen3-tts", "emova", "remote-code"]
QWEN3_CODEC_FOLDER = "speech_tokenizer"

_HUB_FILES = ("*.json", "*.py", "*.safetensors")
_WEIGHT_SUFFIXES = (".bin", ".safetensors")
_WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""transformers loads the first of these that exists."""
_WRITTEN_BY_TRANSFORMERS = re.compile(r"((pytorch_)?model(-\d+-of-\d+)?|training_args)\.\w+")
_EMOVA_UNITS = "40ms_multilingual_8888"
_EMOVA_NUMBERS = {"sampling_rate": 16000, "hop_length": 640, "codebook_size": 4096}


class TokenizerInfo(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    """A hub id or a folder."""
    revision: str | None
    """The commit, for a hub model."""
    family: Architecture
    sample_rate: int
    frame_size: int
    """Samples a frame. EMOVA collapses repeats, so its frames may last longer."""
    codebook_size: int
    num_codebooks: int
    assumed: tuple[str, ...] = ()
    """The keys that a remote-code model's config.json lacks. `tokenize` refuses such a model."""
    weights: str | None = None
    """A digest of its configuration, weights and code. `identified` sets it."""
    aliases: tuple[str, ...] = ()
    """Other digests of this model. Older caches and checkpoints hashed unloaded weights too."""

    @property
    def digests(self) -> set[str]:
        return set(filter(None, (self.weights, *self.aliases)))

    def same_model(self, other: "TokenizerInfo") -> bool:
        """Use this in place of comparing `weights`."""
        return not self.digests.isdisjoint(other.digests)

    @property
    def identity(self) -> str:
        return f"{self.weights}-{self.num_codebooks}"

    @property
    def has_remote_code(self) -> bool:
        return self.family in ("emova", "remote-code")

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.frame_size

    @property
    def label(self) -> str:
        revision = f"@{self.revision[:7]}" if self.revision else ""
        return f"{self.name}{revision} (num_codebooks: {self.num_codebooks})"


def locate_tokenizer(name: str, revision: str | None, step: Step | None = None) -> Path:
    return locate_model(name, _HUB_FILES, revision, step)


def codec_folder(folder: Path) -> Path:
    """A Qwen3-TTS model stands for the codec that it holds."""
    inner = folder / QWEN3_CODEC_FOLDER
    return inner if (inner / "config.json").is_file() else folder


def describe(name: str, folder: Path, num_codebooks: int | None = None) -> TokenizerInfo:
    """`num_codebooks` defaults to as many as the model's own `encode` gives."""
    try:
        config = _read_json(codec_folder(folder) / "config.json")
        family, rate, frame_size, codebook_size, codebooks, usual = _shape(name, config)
    except (OSError, KeyError, TypeError, msgspec.DecodeError) as error:
        raise UserError(
            f"{name}: cannot read a speech tokenizer's config.json there ({error!s}). "
            "Give a hub id, or a folder that save_pretrained wrote."
        ) from error
    if num_codebooks is not None and num_codebooks not in codebooks:
        raise UserError(
            f"{name} gives {codebooks[0]} to {codebooks[-1]} codebooks, not {num_codebooks}."
        )
    unstated = tuple(key for key in _EMOVA_NUMBERS if key not in _stated_numbers(config))
    return TokenizerInfo(
        name=name,
        revision=None if folder == Path(name) else folder.name,
        family=family,
        sample_rate=rate,
        frame_size=frame_size,
        codebook_size=codebook_size,
        num_codebooks=num_codebooks or usual,
        assumed=unstated if family == "remote-code" else (),
    )


def identified(
    info: TokenizerInfo, folder: Path, step: Step, recorded: Collection[TokenizerInfo]
) -> TokenizerInfo:
    """`info` with its `weights`, which are the same for a copy under another name.

    `recorded` are the tokenizers that the cache knows. If this one is among them, it keeps the
    digest that it has there, since checkpoints and training snapshots store that digest too.
    """

    folder = codec_folder(folder)

    def digest(weights: Iterable[Path]) -> str:
        code = folder.glob("*.py") if info.has_remote_code else ()
        files = [folder / "config.json", *sorted({*weights, *code})]
        content = msgspec.json.encode(step.digests([str(file) for file in files]))
        return hashlib.sha256(content).hexdigest()[:16]

    present = {file for file in folder.iterdir() if file.suffix in _WEIGHT_SUFFIXES}
    loaded = _loaded_weights(folder)
    if info.family == "remote-code":  # Unknown code may open any file of its own.
        loaded |= {file for file in present if not _WRITTEN_BY_TRANSFORMERS.fullmatch(file.name)}
    weights = digest(loaded)
    digests = {weights, digest(present)}
    # Renaming files can change which of them is loaded, and leave the digest of all as it was.
    digests.difference_update(
        *(other.digests for other in recorded if other.aliases and weights not in other.digests)
    )
    if same := [other for other in recorded if other.digests & digests]:
        digests = {weights}.union(*(other.digests for other in same))
        weights = min({other.weights or weights for other in same} - {weights}, default=weights)
    return replace(info, weights=weights, aliases=tuple(sorted(digests - {weights})))


def _loaded_weights(folder: Path) -> set[Path]:
    """The weights files that `from_pretrained` opens."""
    chosen = _read_json(folder / "config.json").get("transformers_weights")
    names = [name for name in ([chosen] if chosen else _WEIGHT_FILES) if (folder / name).is_file()]
    files = {folder / name for name in names[:1]}
    if names and names[0].endswith(".json"):
        try:
            files = {folder / name for name in _read_json(folder / names[0])["weight_map"].values()}
        except (AttributeError, KeyError, TypeError, msgspec.DecodeError) as error:
            raise UserError(f"{folder / names[0]}: is damaged. Save the model again.") from error
    has_adapter = (folder / "adapter_config.json").exists()
    return files.union(folder.glob("adapter_model.*") if has_adapter else ())


def _read_json(path: Path) -> dict[str, Any]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])


def _shape(name: str, config: dict[str, Any]) -> tuple[Architecture, int, int, int, range, int]:
    """Family, sample rate, frame size, codebook size, and the possible and usual codebooks."""
    family = config.get("model_type")
    if family == "qwen3_tts_tokenizer_12hz":
        rate, hop = config["input_sample_rate"], config["encode_downsample_rate"]
        size, most = (
            config["encoder_config"]["codebook_size"],
            config["encoder_valid_num_quantizers"],
        )
        return "qwen3-tts", rate, hop, size, range(1, most + 1), most
    if family not in ("mimi", "encodec", "dac"):
        if "AutoModel" not in config.get("auto_map", {}):
            raise UserError(
                f'{name} is a "{family}" model. Give a Mimi, EnCodec, DAC or EMOVA one, '
                "or Qwen3-TTS's 12 Hz codec."
            )
        # Copies of EMOVA spell it "EMOVASpeechTokenizer" or "emova_speech_tokenizer".
        is_emova = str(family).replace("_", "").lower() == "emovaspeechtokenizer"
        if is_emova and config.get("s2u_unit_type", _EMOVA_UNITS) == _EMOVA_UNITS:
            rate, hop, size = _EMOVA_NUMBERS.values()
            return "emova", rate, hop, size, range(1, 2), 1
        rate, hop, size = (_EMOVA_NUMBERS | _stated_numbers(config)).values()
        return "remote-code", rate, hop, size, range(1, 2), 1

    rate, size = config["sampling_rate"], config["codebook_size"]
    if family == "dac":
        hop, most = math.prod(config["downsampling_ratios"]), config["n_codebooks"]
        return "dac", rate, hop, size, range(1, most + 1), most

    hop = math.prod(config["upsampling_ratios"])
    if family == "mimi":
        _require(name, config, audio_channels=1, use_causal_conv=True, pad_mode="constant")
        most = config.get("num_quantizers", 32)  # The published file leaves it to the default.
        return "mimi", rate, 2 * hop, size, range(config["num_semantic_quantizers"], most + 1), most

    # The 48 kHz model is stereo, and needs a scale for each chunk that a bare tensor cannot hold.
    _require(name, config, audio_channels=1, normalize=False)
    _require(name, config, chunk_length_s=None, norm_type="weight_norm")
    bits_per_codebook = math.ceil(rate / hop) * math.log2(size)
    counts = [max(1, int(1000 * kbps // bits_per_codebook)) for kbps in config["target_bandwidths"]]
    return "encodec", rate, hop, size, range(1, counts[-1] + 1), counts[0]


def _stated_numbers(config: dict[str, Any]) -> dict[str, int]:
    return {key: config[key] for key in _EMOVA_NUMBERS if isinstance(config.get(key), int)}


def _require(name: str, config: dict[str, Any], **supported: object) -> None:
    for key, value in supported.items():
        if config.get(key, value) != value:
            raise UserError(
                f"{name} has {key} = {config[key]!r}, and only {value!r} is supported. "
                "Choose a model like kyutai/mimi or facebook/encodec_24khz."
            )
