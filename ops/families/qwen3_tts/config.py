"""What a Qwen3-TTS `config.json` says. No id has a default: the makers' defaults are not theirs."""

import re
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from voxrecipe.ops.checkpoint import CONFIG_FILE, read_foreign_config
from voxrecipe.runner.api import UserError

CONTROL_IDS = 1024
"""The last rows of the talker's codec table. The rows before them are codes."""
_LANGUAGE_NAMES = {
    "de": "german",
    "en": "english",
    "es": "spanish",
    "fr": "french",
    "it": "italian",
    "ja": "japanese",
    "ko": "korean",
    "pt": "portuguese",
    "ru": "russian",
    "zh": "chinese",
}


class StackConfig(msgspec.Struct, frozen=True, kw_only=True):
    """A Qwen3 decoder."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int
    head_dim: int
    rope_theta: float
    rms_norm_eps: float
    max_position_embeddings: int


class TalkerConfig(StackConfig, frozen=True, kw_only=True):
    code_predictor_config: StackConfig
    num_code_groups: int
    text_vocab_size: int
    text_hidden_size: int
    rope_scaling: dict[str, Any]
    codec_pad_id: int
    codec_bos_id: int
    codec_eos_token_id: int
    codec_think_id: int
    codec_nothink_id: int
    codec_think_bos_id: int
    codec_think_eos_id: int
    codec_language_id: dict[str, int]
    spk_id: dict[str, int] = {}

    def named_rows(self) -> dict[int, str]:
        """The control ids that are in use, by the names that llama.cpp gives them."""
        names: dict[int, str] = {}
        for key, value in msgspec.structs.asdict(self).items():
            if key.endswith("_id") and isinstance(value, dict):
                names |= {row: f"{key[:-3]}_{name}" for name, row in value.items()}
            elif key.endswith("_id"):
                names[value] = key[:-3]
        return names

    def with_language(self, name: str) -> "TalkerConfig":
        """A new language gets the first free row after the others."""
        if name in (languages := self.codec_language_id):
            return self
        row = next(row for row in count(max(languages.values())) if row not in self.named_rows())
        return msgspec.structs.replace(self, codec_language_id=languages | {name: row})


class ModelConfig(msgspec.Struct, frozen=True, kw_only=True):
    talker_config: TalkerConfig
    tts_pad_token_id: int
    tts_bos_token_id: int
    tts_eos_token_id: int


def is_qwen3_tts(path: Path) -> bool:
    return path.is_dir() and read_foreign_config(path).get("model_type") == "qwen3_tts"


def read_config(name: str, folder: Path) -> ModelConfig:
    if not is_qwen3_tts(folder):
        raise UserError(
            f"{name}: is not the folder of a Qwen3-TTS model. "
            "Give one such as Qwen/Qwen3-TTS-12Hz-0.6B-Base, or a step's checkpoint."
        )
    config = read_foreign_config(folder)
    if (kind := config.get("tts_model_type")) != "base":
        raise UserError(
            f"{name}: is a {str(kind).title().replace('_', '')} model, which has no speaker "
            "encoder. Give a Base model, such as Qwen/Qwen3-TTS-12Hz-0.6B-Base."
        )
    try:
        return msgspec.convert(config, ModelConfig)
    except msgspec.ValidationError as error:
        raise UserError(f"{folder / CONFIG_FILE}: {error}. Fetch the model again.") from error


def language_name(language: str) -> str:
    """Its key in `codec_language_id`. A language that the makers do not name keeps its code."""
    code = re.split("[-_]", language.lower())[0]
    return _LANGUAGE_NAMES.get(code, code)


def language_code(name: str) -> str:
    return next((code for code, each in _LANGUAGE_NAMES.items() if each == name), name)
