"""Finds, checks and loads a recognizer: a Whisper or a CTC model in transformers' layout."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from voxrecipe.ops.checkpoint import read_foreign_config, read_json
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.corpus.language import closest_language, load_language
from voxrecipe.ops.listening import Recognition
from voxrecipe.ops.models.devices import best_device
from voxrecipe.ops.models.hub import locate_model
from voxrecipe.runner.api import Step, UserError, did_you_mean, first_few

if TYPE_CHECKING:
    from voxrecipe.ops.listening.ctc import Ctc
    from voxrecipe.ops.listening.whisper import Whisper

BATCH_SIZE = 16
_MOST_UNKNOWN_LETTERS = 0.02
"""As a share of the text. It leaves room for a foreign name."""
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
"""In order of preference. A repository may hold several of these, and variants such as `.fp32`."""
_MMS_SCRIPTS = {"latin": "Latn", "cyrillic": "Cyrl", "arabic": "Arab", "devanagari": "Deva"}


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
    """It runs on a GPU if one works. With no `language`, Whisper guesses it for each clip.

    With `in_full`, Whisper gets all of its padding for every clip, and not just a doubtful one.
    """

    def __init__(
        self, name: str, language: str | None, step: Step | None = None, *, in_full: bool = False
    ) -> None:
        check_recognizer(name, language, step)
        config = read_foreign_config(locate_model(name, ["config.json"], step=step))
        self._model = (
            _load_whisper(name, language, step, in_full)
            if config["model_type"] == "whisper"
            else load_ctc(name, language, step)
        )

    def transcribe(self, clips: Sequence[Samples]) -> Iterator[str]:
        return (each.text for each in self.recognise(clips))

    def recognise(self, clips: Sequence[Samples]) -> Iterator[Recognition]:
        """Each clip is mono at `SAMPLE_RATE`."""
        for start in range(0, len(clips), BATCH_SIZE):
            yield from self._model.recognise(clips[start : start + BATCH_SIZE])


def load_ctc(name: str, language: str | None, step: Step | None = None) -> "Ctc":
    from voxrecipe.ops.listening.ctc import Ctc

    folder, device = _fetch(name, _WEIGHTS, step)[0].parent, best_device(step)
    if adapter := _ctc_vocabulary(name, language, step)[0]:
        _fetch(name, [f"adapter.{adapter}.{suffix}" for suffix in ("safetensors", "bin")], step)
    with _loading(name):
        return Ctc(folder, adapter, device)


def _load_whisper(name: str, language: str | None, step: Step | None, in_full: bool) -> "Whisper":
    from voxrecipe.ops.listening.whisper import Whisper

    weights, device = _fetch(name, _WEIGHTS, step), best_device(step)
    languages = _whisper_languages(weights[0].parent)
    code = _own_code(name, language, list(languages)) if language and languages else None
    with _loading(name):
        return Whisper(weights, languages, code, device, in_full=in_full)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    import transformers

    transformers.logging.set_verbosity_error()
    try:
        yield
    except Exception as error:  # Each architecture and weights format fails in its own way.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"{name}: cannot be loaded as a recognizer: {cause}") from error


def _fetch(name: str, patterns: Sequence[str], step: Step | None) -> list[Path]:
    """The files of the first pattern that has any, with the model's settings beside them."""
    folder = locate_model(name, ["*.json", "merges.txt"], step=step)
    for pattern in patterns:
        if files := sorted(locate_model(name, [pattern], folder.name, step).glob(pattern)):
            return files
    raise UserError(f"{name}: cannot be loaded as a recognizer: it has no {patterns[0]}.")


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
