"""Fetch and load a language model and its text tokenizer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from voxrecipe.ops.hub import locate_model
from voxrecipe.runner.api import Step, UserError

_HUB_FILES = ("*.jinja", "*.json", "*.model", "*.py", "*.safetensors", "*.tiktoken", "*.txt")
_PICKLED_WEIGHTS = "pytorch_model*.bin"
_TOKENIZER_FILES = ("tokenizer*", "vocab.*")


@dataclass(frozen=True)
class Pretrained:
    name: str
    folder: Path
    trust_remote_code: bool

    @classmethod
    def locate(cls, name: str, trust_remote_code: bool, step: Step) -> "Pretrained":
        folder = locate_model(name, _HUB_FILES, step=step)
        if not any(folder.glob("*.safetensors")):
            folder = locate_model(name, [_PICKLED_WEIGHTS], folder.name, step)
        if not (folder / "config.json").is_file():
            raise UserError(
                f"{name}: has no config.json. Give a folder that save_pretrained wrote."
            )
        # Without its files, transformers would make up an empty tokenizer.
        if not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
            raise UserError(
                f"{name}: has no text tokenizer. Add it with tokenizer.save_pretrained(folder)."
            )
        return cls(name, folder, trust_remote_code)

    def load(self, auto_class: Any, **options: Any) -> Any:
        transformers.logging.disable_progress_bar()
        try:
            return auto_class.from_pretrained(
                self.folder, trust_remote_code=self.trust_remote_code, **options
            )
        except Exception as error:  # Each architecture and weights format fails in its own way.
            cause = str(error).strip().partition("\n")[0]
            if "trust_remote_code" in str(error):
                cause = (
                    "it runs Python code of its own. If you trust it, set trust_remote_code: true"
                )
            raise UserError(
                f"{self.name}: cannot be loaded as a causal language model: {cause}"
            ) from error
