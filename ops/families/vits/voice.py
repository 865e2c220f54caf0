"""A trained voice on disk, ours or Coqui's, and speaking with a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch
from torch import Tensor
from TTS.config import load_config
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits

from voxrecipe.ops import checkpoint
from voxrecipe.ops.corpus.text import TextRules, normalise
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.tensor_files import load_pickle, read_tensors
from voxrecipe.runner.api import UserError

COQUI_WEIGHTS_FILE = "model.pth"
_MOST_SYMBOLS = 2000
"""The text encoder's attention grows with the square of the length."""
_UNSUPPORTED = (
    "use_d_vector_file",
    "use_language_embedding",
    "use_speaker_encoder_as_loss",
    "speaker_encoder_model_path",
    "encoder_sample_rate",
)


@dataclass(frozen=True)
class Voice:
    weights_file: Path
    config_file: Path
    text_rules: TextRules | None

    @classmethod
    def at(cls, path: Path) -> "Voice":
        """`path` is a checkpoint's folder, or its weights with `config.json` beside them."""
        folder = checkpoint.folder_of(path)
        if checkpoint.read_foreign_config(path).get("model") != "vits":
            raise UserError(
                f"{path}: not a VITS voice. Give a checkpoint of the task vits, or Coqui's "
                f"weights with their {checkpoint.CONFIG_FILE} beside them."
            )
        info = checkpoint.read_info(folder)
        rules = msgspec.convert(info and info.extras.get("text_rules"), TextRules | None)
        return cls(_weights_file(path), folder / checkpoint.CONFIG_FILE, rules)

    def config(self) -> VitsConfig:
        try:
            config = load_config(self.config_file)
        except (OSError, ValueError, TypeError, KeyError) as error:
            raise UserError(f"{self.config_file}: Coqui cannot read it ({error}).") from error
        if used := [name for name in _UNSUPPORTED if config.model_args[name] or config.get(name)]:
            raise UserError(f"{self.config_file}: voxrecipe has no support for {', '.join(used)}.")
        # Coqui would import whatever this names.
        characters_class = (config.characters and config.characters.characters_class) or "TTS.tts."
        if not characters_class.startswith("TTS.tts."):
            raise UserError(f"{self.config_file}: {characters_class} is not a class of Coqui's.")
        config.audio.stats_path = None  # A path on another machine, which VITS makes no use of.
        if config.model_args.use_speaker_embedding or config.use_speaker_embedding:
            config.model_args.use_speaker_embedding = True
            config.speakers = config.speakers or self._speakers_beside()
        coqui.choose_language(config)
        coqui.tokenizer_of(config)  # Fills in the default characters.
        return config

    def weights(self) -> dict[str, Tensor]:
        if self.weights_file.suffix == ".safetensors":
            return read_tensors(self.weights_file)
        saved = load_pickle(self.weights_file)
        if not isinstance(saved, dict) or not isinstance(saved.get("model"), dict):
            raise UserError(f'{self.weights_file}: holds no "model", as Coqui\'s checkpoints do.')
        return dict(saved["model"])

    def load_into(self, model: Vits, note: Callable[[str], None]) -> None:
        """Give `model` these weights. Its symbols and speakers may be others than the voice's."""
        weights, fresh, config = self.weights(), model.state_dict(), self.config()
        tables = {
            "text_encoder.emb.weight": (
                coqui.tokenizer_of(config).characters.vocab,
                model.tokenizer.characters.vocab,
            ),
            "emb_g.weight": (config.speakers, model.config.speakers),
        }
        for name, (old, new) in tables.items():
            if old != new and name in weights and name in fresh:
                weights[name] = _carry_rows(weights[name], old, fresh[name], new)
        if not any(name.startswith("disc.") for name in weights):
            note(f"{self.weights_file} has no discriminator, so a new one starts from scratch")
            weights |= {name: fresh[name] for name in fresh if name.startswith("disc.")}
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            first = str(error).splitlines()[1].strip()[:300]
            raise UserError(
                f"{self.weights_file} does not fit the model: {first} "
                "Only settings that keep the layers' shapes may differ from the checkpoint's."
            ) from error

    def _speakers_beside(self) -> list[str]:
        file = self.config_file.with_name("speakers.pth")
        if not file.is_file():
            raise UserError(f"{self.config_file}: lists no speakers, and {file.name} is missing.")
        ids = msgspec.convert(load_pickle(file), dict[str, int])
        return sorted(ids, key=ids.__getitem__)


def build_model(config: VitsConfig) -> Vits:
    try:
        return Vits(config)
    except (AssertionError, ValueError, IndexError) as error:
        reason = str(error).strip(" [!]") or "one of its assertions fails"
        raise UserError(
            f"model: Coqui cannot build a VITS with these settings: {reason}"
        ) from error


def spell(
    text: str, rules: TextRules | None, model: Vits, warn: Callable[[str], None]
) -> list[int]:
    """Tokens for text as a person types it."""
    tokenizer = model.tokenizer
    symbols = coqui.symbols_of(normalise(text, rules), tokenizer, model.config.languages[0])
    alphabet = coqui.alphabet_of(tokenizer)
    if len(symbols) > _MOST_SYMBOLS:
        raise UserError(f"{len(symbols)} characters are too many. Speak {_MOST_SYMBOLS} at a time.")
    known = "".join(symbol for symbol in symbols if symbol in alphabet)
    if not known.strip():
        raise UserError(
            f"nothing in {text!r} is in the voice's alphabet: {''.join(sorted(alphabet))}"
        )
    if unknown := sorted(set(symbols) - alphabet):
        warn(f"{text!r}: left out, as not in the alphabet: {', '.join(map(coqui.named, unknown))}")
    return coqui.tokens_of(known, tokenizer)


def speak(model: Vits, tokens: Sequence[int], speaker: int) -> tuple[Tensor, Tensor]:
    """The samples, and their alignment as `[tokens, frames]`."""
    device = next(model.parameters()).device
    speakers = torch.tensor([speaker], device=device) if model.args.use_speaker_embedding else None
    spoken = model.inference(torch.tensor([tokens], device=device), {"speaker_ids": speakers})
    return spoken["model_outputs"].flatten().cpu(), spoken["alignments"][0].cpu()


def _weights_file(path: Path) -> Path:
    if path.is_file() and path.suffix != ".json":
        return path
    folder = checkpoint.folder_of(path)
    for name in (checkpoint.WEIGHTS_FILE, COQUI_WEIGHTS_FILE, "best_model.pth", "model_file.pth"):
        if (folder / name).is_file():
            return folder / name
    raise UserError(f"{folder}: holds no {COQUI_WEIGHTS_FILE}. Give the path of the weights file.")


def _carry_rows(trained: Tensor, old: Sequence[str], fresh: Tensor, new: Sequence[str]) -> Tensor:
    if trained.shape != (len(old), fresh.shape[1]):
        return trained  # Loading it then names the mismatch.
    rows = dict(zip(old, trained, strict=True))
    return torch.stack([rows.get(name, row) for name, row in zip(new, fresh.cpu(), strict=True)])
