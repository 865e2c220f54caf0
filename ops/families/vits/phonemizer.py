"""Piper's phonemes as one of Coqui's phonemizers, so that a voice needs no other espeak-ng."""

from TTS.tts.utils.text.phonemizers import PHONEMIZERS
from TTS.tts.utils.text.phonemizers.base import BasePhonemizer

from voxrecipe.ops.families.vits import espeak

PIPER = "piper"


class PiperPhonemizer(BasePhonemizer):  # type: ignore[misc]
    @staticmethod
    def name() -> str:
        return PIPER

    @classmethod
    def is_available(cls) -> bool:
        return True  # The first text says what is missing. The ranks are given tokens, not texts.

    def version(self) -> str:
        return espeak.version()

    @staticmethod
    def supported_languages() -> list[str]:
        return []

    def is_supported_language(self, language: str) -> bool:
        return True

    def sentences(self, text: str) -> list[str]:
        return espeak.sentences(text, espeak.voice_of(self.language))

    def phonemize(self, text: str, separator: str = "", language: str | None = None) -> str:
        return self._phonemize(text, separator)

    def _phonemize(self, text: str, separator: str) -> str:
        return " ".join(self.sentences(text))


PHONEMIZERS[PIPER] = PiperPhonemizer
