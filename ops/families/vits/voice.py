"""A trained voice, from whichever source, as a Coqui model."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.models.vits import Vits

from voxrecipe.ops.corpus.text import TextRules, normalise
from voxrecipe.ops.families.vits import config as coqui
from voxrecipe.ops.families.vits import weights as fitting
from voxrecipe.ops.families.vits.alphabet import keep_known
from voxrecipe.ops.families.vits.origin import BaseVoice
from voxrecipe.ops.families.vits.weights import (
    LANGUAGE_TABLE,
    POSTERIOR_ENCODER,
    SPEAKER_TABLE,
    SYMBOL_TABLE,
    Weights,
)
from voxrecipe.ops.models.tensor_files import load_pickle
from voxrecipe.ops.training.provenance import FOREIGN, Provenance
from voxrecipe.runner.api import UserError, first_few

COQUI_WEIGHTS_FILE = "model.pth"


@dataclass(frozen=True, kw_only=True)
class Voice:
    """Reaches the ranks as a pickle, so it names its weights and does not hold them."""

    config: VitsConfig
    weights_file: Path
    read_weights: Callable[[Path], Weights]
    """Gives them under Coqui's names."""
    symbol_rows: Mapping[str, int]
    """Each symbol's row in the text embedding."""
    origin: BaseVoice | None
    text_rules: TextRules | None = None
    untrained: tuple[str, ...] = ()
    """The layers, by prefix, that were lost when the voice was exported to ONNX."""
    provenance: Provenance = FOREIGN
    discriminator: str | None = None
    """A path or an `hf://` name, where it is published apart from the voice."""
    phonemizer: str | None = None
    """The release of Piper whose phonemes we trained it on."""

    @property
    def speakers(self) -> list[str]:
        return self.config.speakers if self.config.model_args.use_speaker_embedding else []

    @property
    def is_bare(self) -> bool:
        """Whether it is as an ONNX file has it, with no posterior encoder."""
        return POSTERIOR_ENCODER[0] in self.untrained

    def for_speaking(self, language: str | None = None) -> Vits:
        config = deepcopy(self.config)
        config.model_args.init_discriminator = False
        coqui.select_language(config, language)
        model = build_model(config)
        self.load_into(model)
        return model.eval()

    def load_into(self, model: Vits) -> list[str]:
        """Give `model` these weights. Returns a note on each part that it had to start anew."""
        fresh, notes = model.state_dict(), []
        weights = self.read_weights(self.weights_file)
        if self.discriminator and hasattr(model, "disc"):
            weights |= _read_discriminator(Path(self.discriminator))
        weights = fitting.with_weight_norm(weights, fresh)
        rows = self.symbol_rows
        rows = fitting.with_ascii_names(rows) if self.config.use_phonemes else rows
        tables = {
            SYMBOL_TABLE: (rows, model.tokenizer.characters.vocab),
            SPEAKER_TABLE: (rows_of(self.speakers), model.config.speakers),
            LANGUAGE_TABLE: (rows_of(self.config.languages), model.config.languages),
        }
        for name, (old, new) in tables.items():
            if name in weights and name in fresh:
                weights[name] = fitting.carry_rows(weights[name], old, fresh[name], new)

        if SPEAKER_TABLE in fresh and SPEAKER_TABLE not in weights and not self.speakers:
            weights |= fitting.silent_conditioning(fresh)
        if not hasattr(model, "disc"):
            weights = {name: weights[name] for name in weights if not name.startswith("disc.")}
        elif not any(name.startswith("disc.") for name in weights):
            weights |= {name: fresh[name] for name in fresh if name.startswith("disc.")}
            notes.append(
                f"{self.weights_file.name} has no discriminator, so a new one starts from scratch. "
                "The voice may sound worse until that has caught up, so listen to the samples"
            )
        weights = {name: fresh[name] for name in fresh if name.startswith(self.untrained)} | weights
        if faults := list(fitting.misfits(weights, fresh)):
            heading = (
                f"{self.weights_file} does not fit the model. Only settings that keep the layers' "
                "shapes may differ from the checkpoint's."
            )
            raise UserError("\n  ".join([heading, *first_few(faults, 5)]))
        model.load_state_dict(weights)
        return notes


def _read_discriminator(file: Path) -> Weights:
    """As the original VITS saves it."""
    saved = load_pickle(file)
    if not isinstance(saved, dict) or not isinstance(saved.get("model"), dict):
        raise UserError(f'{file}: holds no "model", as a discriminator\'s file does. Remove it.')
    return {name.replace("discriminators", "disc.nets"): w for name, w in saved["model"].items()}


def rows_of(names: Sequence[str]) -> dict[str, int]:
    return {name: row for row, name in enumerate(names)}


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
) -> list[list[int]]:
    """The tokens of each sentence, for text as a person types it."""
    tokenizer = model.tokenizer
    sentences = coqui.sentences_of(normalise(text, rules), tokenizer, model.config.languages[0])
    known = keep_known(text, sentences, coqui.alphabet_of(tokenizer), warn)
    return [coqui.tokens_of(symbols, tokenizer) for symbols in known]


def conditions(model: Vits, speakers: Tensor) -> dict[str, Tensor | None]:
    """Coqui's `aux_input`. A model of ours has one language, so that id is always 0."""
    return {
        "speaker_ids": speakers if model.args.use_speaker_embedding else None,
        "language_ids": torch.zeros_like(speakers) if model.args.use_language_embedding else None,
        "d_vectors": None,
    }


def speak(model: Vits, tokens: Sequence[int], speaker: int) -> tuple[Tensor, Tensor]:
    """The samples, and their alignment as `[tokens, frames]`."""
    device = next(model.parameters()).device
    speakers = torch.tensor([speaker], device=device)
    spoken = model.inference(torch.tensor([tokens], device=device), conditions(model, speakers))
    return spoken["model_outputs"].flatten().cpu(), spoken["alignments"][0].cpu()
