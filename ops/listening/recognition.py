"""Speech recognition by a Whisper or a CTC model of transformers."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.checkpoint import read_foreign_config, read_json
from voxrecipe.ops.corpus.language import closest_language, load_language
from voxrecipe.ops.models.devices import best_device
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.ops.models.torch_settings import exact_float32
from voxrecipe.runner.api import Step, UserError, did_you_mean, first_few

SAMPLE_RATE = 16000
_BATCH_SIZE = 8
_WINDOW_SECONDS = 30
_LEAST_SAMPLES = SAMPLE_RATE // 4
_MOST_TOKENS_A_SECOND = 14
"""Whisper can repeat itself without end on noise."""
_MOST_UNKNOWN_LETTERS = 0.02
"""As a share of the text. It leaves room for a foreign name."""
_LETTER = r"[^\W\d_]"
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
"""In order of preference. A repository may hold several of these, and variants such as `.fp32`."""
_MMS_SCRIPTS = {"latin": "Latn", "cyrillic": "Cyrl", "arabic": "Arab", "devanagari": "Deva"}


class Recognition(NamedTuple):
    text: str
    confidence: float
    """The mean log-probability of its tokens: 0 at best."""
    language: str | None = None
    """What a multilingual Whisper takes the clip for, whichever language it was told."""
    language_probability: float | None = None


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
        if language:
            _own_code(name, language, list(_whisper_languages(folder)) or ["en"])
    elif "ForCTC" not in str(config.get("architectures")):
        raise UserError(f"{name}: not a recognizer. Give a Whisper or a CTC model.")
    elif alphabet := _ctc_vocabulary(name, language, step)[1]:
        _require_alphabet(name, alphabet, "".join(texts), language)


class Recognizer:
    """It runs on a GPU if one works. With no `language`, Whisper guesses it for each clip."""

    def __init__(self, name: str, language: str | None, step: Step | None = None) -> None:
        import torch
        import transformers

        check_recognizer(name, language, step)
        folder = locate_model(name, ["*.json", "merges.txt"], step=step)
        _fetch_first(name, _WEIGHTS, folder, step)
        self._is_whisper = read_foreign_config(folder)["model_type"] == "whisper"
        self.batch_size = _BATCH_SIZE if self._is_whisper else 1  # CTC models hear the padding.
        self._languages = _whisper_languages(folder) if self._is_whisper else {}
        self._options = {}
        if self._languages:
            code = language and _own_code(name, language, list(self._languages))
            self._options = {"language": code, "task": "transcribe"}
        adapter = None if self._is_whisper else _ctc_vocabulary(name, language, step)[0]
        if adapter:
            _fetch_first(
                name, [f"adapter.{adapter}.{x}" for x in ("safetensors", "bin")], folder, step
            )
        kind = (
            transformers.AutoModelForSpeechSeq2Seq
            if self._is_whisper
            else transformers.AutoModelForCTC
        )
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        try:
            # Not AutoProcessor, which also wants the n-gram model that some CTC models come with.
            self._features = transformers.AutoFeatureExtractor.from_pretrained(folder)
            self._tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder)
            self._model: Any = kind.from_pretrained(folder, dtype=torch.float32)
            if adapter and adapter != self._tokenizer.target_lang:
                self._tokenizer.set_target_lang(adapter)
                self._model.load_adapter(adapter)
        except Exception as error:  # Each architecture and weights format fails in its own way.
            cause = str(error).strip().partition("\n")[0]
            raise UserError(f"{name}: cannot be loaded as a recognizer: {cause}") from error
        self._model.to(best_device(step))

    def transcribe(self, clips: Sequence[NDArray[np.float32]]) -> Iterator[str]:
        return (each.text for each in self.recognise(clips))

    def recognise(self, clips: Sequence[NDArray[np.float32]]) -> Iterator[Recognition]:
        """Each clip is mono at `SAMPLE_RATE`."""
        if not self._is_whisper:
            yield from map(self._by_ctc, clips)
            return
        for start in range(0, len(clips), self.batch_size):
            batch = [_padded(clip) for clip in clips[start : start + self.batch_size]]
            if max(map(len, batch)) <= _WINDOW_SECONDS * SAMPLE_RATE:
                yield from self._by_whisper(batch)
            else:  # From window to window a batch loses rows, and their scores would mix.
                yield from (self._by_whisper([clip])[0] for clip in batch)

    @cached_property
    def letters(self) -> dict[str, int]:
        """A CTC model's token for each letter, in lower case."""
        vocabulary = self._tokenizer.get_vocab()
        return {c.lower(): token for c, token in vocabulary.items() if re.fullmatch(_LETTER, c)}

    def letter_scores(self, clip: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
        """A CTC model's logits as `[frames, tokens]`, and how many samples a frame lasts."""
        import torch

        padded = _padded(clip)
        inputs = self._features(padded, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        with torch.inference_mode(), exact_float32:
            logits = self._model(**inputs.to(self._model.device)).logits[0]
        return logits.float().cpu().numpy(), len(padded) / len(logits)

    def _by_ctc(self, clip: NDArray[np.float32]) -> Recognition:
        import torch

        scores, tokens = torch.from_numpy(self.letter_scores(clip)[0]).log_softmax(-1).max(-1)
        written = scores[tokens != self._tokenizer.pad_token_id]  # The blanks are easy, and many.
        confidence = (written if len(written) else scores).mean()
        return Recognition(self._tokenizer.decode(tokens).strip(), float(confidence))

    def _by_whisper(self, batch: list[NDArray[np.float32]]) -> list[Recognition]:
        import torch

        seconds = max(map(len, batch)) / SAMPLE_RATE
        is_long = seconds > _WINDOW_SECONDS
        whole = {"truncation": False, "padding": "longest", "return_attention_mask": True}
        inputs = self._features(
            batch, sampling_rate=SAMPLE_RATE, return_tensors="pt", **(whole if is_long else {})
        ).to(self._model.device)
        chosen, states = [], []

        def note_score(ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            has_ended = ids[:, -1] == self._tokenizer.eos_token_id
            chosen.append(logits.log_softmax(-1).amax(-1).masked_fill(has_ended, torch.nan))
            return logits

        # The decoder's very first state predicts the language, so that costs no pass of its own.
        hook = self._model.get_decoder().register_forward_hook(
            lambda module, inputs, output: states.append(output[0][:, 0])
        )
        with hook, torch.inference_mode(), exact_float32:
            tokens = self._model.generate(
                **inputs,
                **self._options,
                max_new_tokens=10 + round(_MOST_TOKENS_A_SECOND * min(seconds, _WINDOW_SECONDS)),
                return_timestamps=is_long,
                force_unique_generate_call=not is_long,
                logits_processor=[note_score],
            )
            first_logits = self._model.get_output_embeddings()(states[0])
        texts = self._tokenizer.batch_decode(tokens, skip_special_tokens=True)
        confidences = torch.stack(chosen).nanmean(0).tolist()
        return [
            Recognition(text.strip(), confidence, *self._detected(logits))
            for text, confidence, logits in zip(texts, confidences, first_logits, strict=True)
        ]

    def _detected(self, logits: Any) -> tuple[str | None, float | None]:
        if not self._languages:
            return None, None
        probability, index = logits[list(self._languages.values())].softmax(-1).max(-1)
        return list(self._languages)[index], float(probability)


def _padded(clip: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.pad(clip, (0, max(0, _LEAST_SAMPLES - len(clip))))


def _fetch_first(name: str, patterns: Sequence[str], folder: Path, step: Step | None) -> None:
    for pattern in patterns:
        if any(locate_model(name, [pattern], folder.name, step).glob(pattern)):
            return


def _own_code(name: str, language: str, known: Sequence[str]) -> str:
    """The recognizer's name for the language. MMS spells uz-Latn as uzb-script_latin."""
    tags = {
        re.sub(r"script_(\w+)", lambda script: _MMS_SCRIPTS.get(script[1], ""), code): code
        for code in known
    }
    if tag := language if language in tags else closest_language(language, tags):
        return tags[tag]
    advice = did_you_mean(language, known) or " Choose another recognizer."
    raise UserError(f'{name} does not know the language "{language}".{advice}')


def _whisper_languages(folder: Path) -> dict[str, int]:
    """Each one's token. Empty for an English-only model."""
    settings = read_json(folder / "generation_config.json", dict[str, Any])
    languages = settings.get("lang_to_id", {}) if settings.get("is_multilingual", True) else {}
    return {token.strip("<|>"): id for token, id in languages.items()}


def _ctc_vocabulary(name: str, language: str | None, step: Step | None) -> tuple[str | None, str]:
    """The language's adapter, if the model has one for each as MMS does, and its letters."""
    file = locate_model(name, ["vocab.json"], step=step) / "vocab.json"
    vocabulary = read_json(file, dict[str, Any]) if file.is_file() else {}
    adapters = [code for code, entry in vocabulary.items() if isinstance(entry, dict)]
    if not adapters:
        return None, "".join(vocabulary)
    if not language and len(adapters) > 1:
        raise UserError(f"{name} has an adapter for each language, so set language.")
    adapter = _own_code(name, language, adapters) if language else adapters[0]
    return adapter, "".join(vocabulary[adapter])


def _require_alphabet(name: str, alphabet: str, text: str, language: str | None) -> None:
    """A CTC model names no language, but it cannot write a letter that it lacks."""
    known = set(alphabet.casefold())
    # Texts are compared in the language's standard alphabet, so a model may write either.
    for form in (load_language(language).respell(text), text):
        letters = Counter(filter(str.isalpha, form.casefold()))
        unknown = [letter for letter, _ in letters.most_common() if letter not in known]
        if sum(letters[letter] for letter in unknown) <= _MOST_UNKNOWN_LETTERS * letters.total():
            return
    raise UserError(
        f"{name} cannot write the letters {' '.join(first_few(unknown, 10))}. "
        "Choose a recognizer of the sentences' language."
    )
