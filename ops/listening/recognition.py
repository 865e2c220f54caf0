"""Speech recognition by a Whisper or a CTC model of transformers, and its error rates."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.checkpoint import read_foreign_config, read_json
from voxrecipe.ops.corpus.language import base_code
from voxrecipe.ops.corpus.text import TextRules, normalise
from voxrecipe.ops.models.devices import best_device
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.models.torch_settings import exact_float32
from voxrecipe.runner.api import Step, UserError, did_you_mean, first_few, list_files

SAMPLE_RATE = 16000
_BATCH_SIZE = 8
_WINDOW_SECONDS = 30
_LEAST_SAMPLES = SAMPLE_RATE // 4
_MOST_TOKENS_A_SECOND = 14
"""Whisper can repeat itself without end on noise."""
_MOST_UNKNOWN_LETTERS = 0.02
"""As a share of the text. It leaves room for a foreign name."""
_LETTER = r"[^\W\d_]"
_NOT_A_WORD = re.compile(r"(?<!\w)'|'(?!\w)|_")


def check_recognizer(
    name: str,
    language: str | None,
    step: Step | None = None,
    texts: Sequence[str] = (),
    *,
    must_align: bool = False,
) -> None:
    """Refuse a model that is no recognizer of `language` or of `texts`. It loads no weights."""
    folder = locate_model(name, ["config.json", "generation_config.json"], step=step)
    config = read_foreign_config(folder)
    if must_align and "ForCTC" not in str(config.get("architectures")):
        raise UserError(f"{name}: cannot align, since it is not a CTC model such as wav2vec2.")
    if config.get("model_type") == "whisper":
        known = _whisper_languages(folder) or ["en"]
        if language and base_code(language) not in known:
            advice = did_you_mean(language, known) or " Choose another recognizer."
            raise UserError(f'{name} does not know the language "{language}".{advice}')
    elif "ForCTC" not in str(config.get("architectures")):
        raise UserError(f"{name}: not a recognizer. Give a Whisper or a CTC model.")
    elif (vocabulary := locate_model(name, ["vocab.json"], step=step) / "vocab.json").is_file():
        _require_alphabet(name, "".join(read_json(vocabulary, dict[str, Any])), "".join(texts))


def _require_alphabet(name: str, alphabet: str, text: str) -> None:
    """A CTC model names no language, but it cannot write a letter that it lacks."""
    letters, known = Counter(filter(str.isalpha, text.casefold())), set(alphabet.casefold())
    unknown = [letter for letter, _ in letters.most_common() if letter not in known]
    if sum(letters[letter] for letter in unknown) > _MOST_UNKNOWN_LETTERS * letters.total():
        raise UserError(
            f"{name} cannot write the letters {' '.join(first_few(unknown, 10))}. "
            "Choose a recognizer of the sentences' language."
        )


def identity(name: str, step: Step) -> object:
    """What changes when the model does: its files' digests, or its commit on the hub."""
    if Path(name).is_dir():
        return step.digests([str(Path(name, file)) for file in list_files(name)])
    return name, locate_model(name, ["config.json"], step=step).name


def _whisper_languages(folder: Path) -> list[str]:
    """Empty for an English-only model."""
    settings = read_json(folder / "generation_config.json", dict[str, Any])
    languages = settings.get("lang_to_id", {}) if settings.get("is_multilingual", True) else {}
    return [token.strip("<|>") for token in languages]


class Recognizer:
    """It runs on a GPU if one works. With no `language`, Whisper guesses it for each clip."""

    def __init__(self, name: str, language: str | None, step: Step | None = None) -> None:
        import torch
        import transformers

        check_recognizer(name, language, step)
        folder = locate_model(name, ["*.json", "*.txt", "model*.safetensors"], step=step)
        if not any(folder.glob("*.safetensors")):
            folder = locate_model(name, ["pytorch_model*.bin"], folder.name, step)
        self._is_whisper = read_foreign_config(folder)["model_type"] == "whisper"
        self.batch_size = _BATCH_SIZE if self._is_whisper else 1  # CTC models hear the padding.
        self._options = {}
        if self._is_whisper and _whisper_languages(folder):
            self._options = {"language": language and base_code(language), "task": "transcribe"}
        kind = (
            transformers.AutoModelForSpeechSeq2Seq
            if self._is_whisper
            else transformers.AutoModelForCTC
        )
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        try:
            self._processor = transformers.AutoProcessor.from_pretrained(folder)
            self._model: Any = kind.from_pretrained(folder, dtype=torch.float32)
        except Exception as error:  # Each architecture and weights format fails in its own way.
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{name}: cannot be loaded as a recognizer: {cause}") from error
        self._model.to(best_device(step))

    def transcribe(self, clips: Sequence[NDArray[np.float32]]) -> Iterator[str]:
        """The text of each clip, which is mono at `SAMPLE_RATE`."""
        size = self.batch_size
        for start in range(0, len(clips), size):
            tokens = self._tokens([_padded(clip) for clip in clips[start : start + size]])
            texts = self._processor.batch_decode(tokens, skip_special_tokens=self._is_whisper)
            yield from map(str.strip, texts)

    @cached_property
    def letters(self) -> dict[str, int]:
        """A CTC model's token for each letter, in lower case."""
        vocabulary = self._processor.tokenizer.get_vocab()
        return {c.lower(): token for c, token in vocabulary.items() if re.fullmatch(_LETTER, c)}

    def letter_scores(self, clip: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
        """A CTC model's logits as `[frames, tokens]`, and how many samples a frame lasts."""
        import torch

        padded = _padded(clip)
        inputs = self._processor.feature_extractor(
            padded, sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        with torch.inference_mode(), exact_float32:
            logits = self._model(**inputs.to(self._model.device)).logits[0]
        return logits.float().cpu().numpy(), len(padded) / len(logits)

    def _tokens(self, batch: list[NDArray[np.float32]]) -> Any:
        import torch

        seconds = max(map(len, batch)) / SAMPLE_RATE
        is_long = self._is_whisper and seconds > _WINDOW_SECONDS
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        inputs = self._processor.feature_extractor(
            batch, sampling_rate=SAMPLE_RATE, return_tensors="pt", **(whole if is_long else {})
        ).to(self._model.device)
        with torch.inference_mode(), exact_float32:
            if not self._is_whisper:
                return self._model(**inputs).logits.argmax(dim=-1)
            most = 10 + round(_MOST_TOKENS_A_SECOND * min(seconds, _WINDOW_SECONDS))
            return self._model.generate(
                **inputs, **self._options, max_new_tokens=most, return_timestamps=is_long
            )


def _padded(clip: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.pad(clip, (0, max(0, _LEAST_SAMPLES - len(clip))))


def comparable(text: str, language: str | None) -> str:
    """Lower-case words without punctuation, with numbers spelled out by the language's rules."""
    spoken = normalise(text, TextRules(language=language)).casefold().replace("’", "'")
    kept = (" " if unicodedata.category(c)[0] in "PS" and c != "'" else c for c in spoken)
    return " ".join(_NOT_A_WORD.sub(" ", "".join(kept)).split())
