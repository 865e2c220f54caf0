"""A Qwen3-TTS Base model in the makers' layout, published or tuned here."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch import Tensor

from voxrecipe.ops import checkpoint
from voxrecipe.ops.checkpoint import CONFIG_FILE, WEIGHTS_FILE
from voxrecipe.ops.families.qwen3_tts.config import ModelConfig, TalkerConfig, read_config
from voxrecipe.ops.families.qwen3_tts.network import Talker
from voxrecipe.ops.families.qwen3_tts.prompts import Prompter
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.models.tensor_files import read_tensors
from voxrecipe.ops.speech_codecs.description import QWEN3_CODEC_FOLDER
from voxrecipe.runner.api import Step, UserError, first_few

_HUB_FILES = ("*.json", "*.txt", "*.safetensors", "*.wav")
_NEEDED = (f"{QWEN3_CODEC_FOLDER}/{CONFIG_FILE}", f"{QWEN3_CODEC_FOLDER}/{WEIGHTS_FILE}")
_SIDE_FILES = (
    "added_tokens.json",
    "generation_config.json",
    "merges.txt",
    "preprocessor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
    f"{QWEN3_CODEC_FOLDER}/preprocessor_config.json",
)


@dataclass(frozen=True)
class ModelFolder:
    name: str
    path: Path
    config: ModelConfig

    @classmethod
    def locate(cls, name: str, step: Step | None) -> "ModelFolder":
        described = checkpoint.locate_description(name, step)
        config = read_config(name, described)  # Before gigabytes are fetched.
        path = locate_model(name, _HUB_FILES, described.name, step)
        model = cls(name, path, config)
        text = "tokenizer.json" if (path / "tokenizer.json").exists() else "vocab.json"
        for file in [*model.weight_files, *(path / each for each in (*_NEEDED, text))]:
            if not file.is_file():
                raise UserError(f"{name}: lacks {file.relative_to(path)}. Fetch the whole model.")
        return model

    @property
    def weight_files(self) -> list[Path]:
        names = set(checkpoint.read_shard_index(self.path).values()) or {WEIGHTS_FILE}
        return [self.path / name for name in sorted(names)]

    @property
    def side_files(self) -> list[Path]:
        """What a tuned model takes over unchanged."""
        return [file for name in (*_NEEDED, *_SIDE_FILES) if (file := self.path / name).is_file()]

    @property
    def extras(self) -> dict[str, Any]:
        """What a tuning here recorded."""
        return info.extras if (info := checkpoint.read_info(self.path)) else {}

    @property
    def references(self) -> dict[str, str]:
        """Each speaker's reference clip."""
        speakers = self.extras.get("speakers", {}).items()
        return {name: str(self.path / "references" / Path(file).name) for name, file in speakers}

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """Those under `prefix`, without it."""
        return {
            name.removeprefix(prefix): tensor
            for file in self.weight_files
            for name, tensor in read_tensors(file, lambda name: name.startswith(prefix)).items()
        }

    def talker_tensors(self) -> dict[str, Tensor]:
        """Checked against the configuration. They are mapped, so this reads none of them."""
        with torch.device("meta"):
            wanted = Talker(self.config.talker_config).state_dict()
        found = self.tensors("talker.")
        if faults := [
            f"talker.{name}"
            for name in sorted({*wanted, *found})
            if name not in wanted or name not in found or wanted[name].shape != found[name].shape
        ]:
            raise UserError(
                f"{self.name}: {', '.join(first_few(faults, 3))}: missing, or not as its "
                f"{CONFIG_FILE} describes. Fetch the model again."
            )
        return found

    def talker(self) -> Talker:
        return Talker.of(self.config.talker_config, self.talker_tensors())

    def tokenizer(self) -> Any:
        try:
            # Left to find its class, transformers would warn of a model type that it lacks.
            return transformers.AutoTokenizer.from_pretrained(
                self.path, config=transformers.Qwen2Config(), fix_mistral_regex=False
            )
        except Exception as error:  # Each of its files fails in its own way.
            raise UserError(
                f"{self.name}: its text tokenizer cannot be loaded ({error}). Fetch it again."
            ) from error

    def prompter(self) -> Prompter:
        return Prompter(self.config, self.tokenizer())

    def write_tuned(self, target: Path, config: TalkerConfig, talker: Mapping[str, Tensor]) -> None:
        """A copy with another talker. It keeps the speaker encoder, which llama.cpp needs."""
        parts = {"talker.": talker, "speaker_encoder.": self.tensors("speaker_encoder.")}
        tensors = {
            prefix + name: tensor.cpu().contiguous()
            for prefix, part in parts.items()
            for name, tensor in part.items()
        }
        save_file(tensors, target / WEIGHTS_FILE, {"format": "pt"})
        settings = checkpoint.read_foreign_config(self.path)
        settings["talker_config"]["codec_language_id"] = config.codec_language_id
        # At the base's 4.57.3, qwen-tts would split text by Mistral's rule, unlike llama.cpp.
        settings["transformers_version"] = "4.57.2"
        (target / CONFIG_FILE).write_text(json.dumps(settings, indent=2) + "\n")
        (target / QWEN3_CODEC_FOLDER).mkdir()
        for file in self.side_files:
            shutil.copyfile(file, target / file.relative_to(self.path))
