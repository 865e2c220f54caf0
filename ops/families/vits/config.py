"""Building and changing Coqui's configuration."""

import json
import math
import unicodedata
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from TTS.tts.configs.shared_configs import CharactersConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.utils.languages import normalize_language
from TTS.tts.utils.text import cleaners
from TTS.tts.utils.text.tokenizer import TTSTokenizer

from voxrecipe.ops.corpus.language import base_code
from voxrecipe.ops.families.vits import system_espeak
from voxrecipe.ops.families.vits.phonemizer import PIPER
from voxrecipe.ops.families.vits.settings import AUDIO, CONFIG, MODEL_ARGS
from voxrecipe.runner.api import UserError, did_you_mean

_GRAPHEMES = "TTS.tts.utils.text.characters.Graphemes"
BLANK, BOS, EOS = "<BLNK>", "<BOS>", "<EOS>"


def new_config() -> VitsConfig:
    config = VitsConfig(text_cleaner="multilingual_cleaners")
    config.characters = CharactersConfig(blank=BLANK)
    set_alphabet(config, "")
    return config


def imported_config(
    settings: Mapping[str, Any], rows: Mapping[str, int], speakers: list[str], language: str | None
) -> VitsConfig:
    """For a voice from another program. Its symbols keep the order of their `rows`."""
    config = VitsConfig(speakers=speakers if len(speakers) > 1 else [])
    config.characters = CharactersConfig(
        characters_class=_GRAPHEMES,
        characters="".join(sorted((s for s in rows if len(s) == 1), key=rows.__getitem__)),
        punctuations="",
        blank=BLANK,
        bos=BOS if BOS in rows else None,
        eos=EOS if EOS in rows else None,
        is_unique=False,
        is_sorted=False,
    )
    implied = {
        "hop_length": math.prod(settings["upsample_rates_decoder"]),
        "use_speaker_embedding": len(speakers) > 1,
    }
    apply(config, json.loads(json.dumps({**settings, **implied})))  # Coqui wants lists for tuples.
    config.languages = [language.replace("_", "-")] if language else []
    choose_language(config)
    return config


def apply(config: VitsConfig, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        setattr(_owner(config, name), name, value)
    config.model_args.out_channels = config.audio.fft_size // 2 + 1
    config.model_args.init_discriminator = True
    config.__post_init__()  # Coqui keeps some settings twice, and copies them here.
    known = [name for name in dir(cleaners) if name.endswith("_cleaners")]
    if config.text_cleaner not in (None, *known):
        advice = did_you_mean(config.text_cleaner, known)
        raise UserError(f'model.text_cleaner: Coqui has no "{config.text_cleaner}".{advice}')


def settings_of(config: VitsConfig) -> dict[str, Any]:
    """The value of each setting that a recipe can make."""
    return {name: getattr(_owner(config, name), name) for name in (*MODEL_ARGS, *AUDIO, *CONFIG)}


def tokenizer_of(config: VitsConfig) -> TTSTokenizer:
    try:
        return TTSTokenizer.init_from_config(config)[0]
    except Exception as error:  # A missing phonemizer raises a bare Exception.
        raise UserError(f"Coqui cannot read text with these settings: {error}") from error


def alphabet_of(tokenizer: TTSTokenizer) -> set[str]:
    characters = tokenizer.characters
    return set(characters.vocab) - {
        characters.pad,
        characters.blank,
        characters.bos,
        characters.eos,
    }


def set_alphabet(config: VitsConfig, alphabet: Iterable[str]) -> None:
    old = config.characters
    config.characters = CharactersConfig(
        characters_class=_GRAPHEMES,
        characters="".join(sorted(alphabet)),
        punctuations="",
        pad=old.pad,
        blank=old.blank or BLANK,
        bos=old.bos,
        eos=old.eos,
    )


def choose_language(config: VitsConfig, language: str | None = None) -> None:
    """Coqui's `tts` hands this to the cleaner, so training must hand it the same."""
    in_datasets = sorted({dataset.language for dataset in config.datasets} - {""})
    fallback = config.phoneme_language or language or "en"
    config.languages = config.languages or in_datasets or [fallback]


def select_language(config: VitsConfig, language: str | None) -> None:
    """Keep one of a voice's languages."""
    known = config.languages if config.model_args.use_language_embedding else config.languages[:1]
    chosen = known if language is None else matching_languages(known, language)
    if len(chosen) != 1:
        raise UserError(f"set language to one of this voice's: {', '.join(known)}.")
    config.languages = chosen
    if config.phonemizer == "multi_phonemizer":
        by_language = {dataset.language: dataset.phonemizer for dataset in config.datasets}
        config.phonemizer, config.phoneme_language = by_language.get(chosen[0]), chosen[0]


def matching_languages(known: list[str], language: str) -> list[str]:
    same = [name for name in known if base_code(name) == base_code(language)]
    return [language] if language in known else same


def cleaned(text: str, tokenizer: TTSTokenizer, language: str) -> str:
    if tokenizer.text_cleaner:
        text = tokenizer.text_cleaner(text, lang=normalize_language(language))
    return text if tokenizer.phonemizer else _decomposed_to_fit(text, tokenizer)


def symbols_of(text: str, tokenizer: TTSTokenizer, language: str) -> str:
    """What the tokenizer looks up, before it drops the symbols that it does not know."""
    text, phonemizer = cleaned(text, tokenizer, language), tokenizer.phonemizer
    if not phonemizer:
        return text
    # These are the settings of a voice from Piper that was tuned on the system's phonemes.
    if phonemizer.name() == "espeak" and tokenizer.use_eos_bos and not tokenizer.text_cleaner:
        return " ".join(system_espeak.sentences(text, phonemizer.language))
    return str(phonemizer.phonemize(text, separator="", language=language))


def sentences_of(text: str, tokenizer: TTSTokenizer, language: str) -> list[str]:
    """`symbols_of`, in the pieces that are spoken one at a time."""
    if tokenizer.phonemizer and tokenizer.phonemizer.name() == PIPER:
        return list(tokenizer.phonemizer.sentences(cleaned(text, tokenizer, language)))
    return [symbols_of(text, tokenizer, language)]


def save(config: VitsConfig, file: Path) -> None:
    """Coqui's own command lacks our phonemizer, and takes the nearest that it has."""
    saved = deepcopy(config)
    saved.phonemizer = "espeak" if config.phonemizer == PIPER else config.phonemizer
    saved.save_json(str(file))


def _decomposed_to_fit(text: str, tokenizer: TTSTokenizer) -> str:
    """Piper's alphabets hold `и` and a breve in place of `й`."""
    if unicodedata.is_normalized("NFD", text):
        return text
    known = set(tokenizer.characters.vocab)
    pairs = ((symbol, unicodedata.normalize("NFD", symbol)) for symbol in text)
    return "".join(parts if s not in known and known.issuperset(parts) else s for s, parts in pairs)


def tokens_of(symbols: str, tokenizer: TTSTokenizer) -> list[int]:
    plain = TTSTokenizer(
        characters=tokenizer.characters,
        add_blank=tokenizer.add_blank,
        use_eos_bos=tokenizer.use_eos_bos,
    )
    return list(plain.text_to_ids(symbols))


def _owner(config: VitsConfig, name: str) -> Any:
    return config.model_args if name in MODEL_ARGS else config.audio if name in AUDIO else config
