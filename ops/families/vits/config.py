"""Building and changing Coqui's configuration."""

from collections.abc import Iterable, Mapping
from typing import Any

from TTS.tts.configs.shared_configs import CharactersConfig
from TTS.tts.configs.vits_config import VitsConfig
from TTS.tts.utils.languages import normalize_language
from TTS.tts.utils.text import cleaners
from TTS.tts.utils.text.tokenizer import TTSTokenizer

from voxrecipe.ops.families.vits.settings import AUDIO, CONFIG, MODEL_ARGS
from voxrecipe.runner.api import UserError, did_you_mean

_GRAPHEMES = "TTS.tts.utils.text.characters.Graphemes"


def new_config() -> VitsConfig:
    config = VitsConfig(text_cleaner="multilingual_cleaners")
    config.characters = CharactersConfig(blank="<BLNK>")
    set_alphabet(config, "")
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
        blank=old.blank or "<BLNK>",
        bos=old.bos,
        eos=old.eos,
    )


def choose_language(config: VitsConfig, language: str | None = None) -> None:
    """Coqui's `tts` hands this to the cleaner, so training must hand it the same."""
    in_datasets = sorted({dataset.language for dataset in config.datasets} - {""})
    fallback = config.phoneme_language or language or "en"
    config.languages = config.languages or in_datasets or [fallback]


def symbols_of(text: str, tokenizer: TTSTokenizer, language: str) -> str:
    """What the tokenizer looks up, before it drops the symbols that it does not know."""
    if tokenizer.text_cleaner:
        text = tokenizer.text_cleaner(text, lang=normalize_language(language))
    if tokenizer.phonemizer:
        text = tokenizer.phonemizer.phonemize(text, separator="", language=language)
    return text


def tokens_of(symbols: str, tokenizer: TTSTokenizer) -> list[int]:
    plain = TTSTokenizer(
        characters=tokenizer.characters,
        add_blank=tokenizer.add_blank,
        use_eos_bos=tokenizer.use_eos_bos,
    )
    return list(plain.text_to_ids(symbols))


def named(symbol: str) -> str:
    """With its code point, since the usual culprits look alike."""
    return f"{symbol!r} (U+{ord(symbol):04X})"


def _owner(config: VitsConfig, name: str) -> Any:
    return config.model_args if name in MODEL_ARGS else config.audio if name in AUDIO else config
