"""Piper's text front end, as a program: a JSON request on each line, and an answer to each."""

import json
import sys
from functools import cache
from typing import Any


@cache
def _piper_voice(espeak_voice: str) -> Any:
    from piper import PiperVoice
    from piper.config import PhonemeType, PiperConfig

    config = PiperConfig(0, 1, 0, espeak_voice, {}, PhonemeType.ESPEAK)
    return PiperVoice(session=None, config=config)


def _phonemize(voice: str, text: str) -> list[str]:
    return ["".join(sentence) for sentence in _piper_voice(voice).phonemize(text)]


def _voices() -> dict[str, list[str]]:
    """The languages that each of espeak-ng's voice files states."""
    from piper.phonemize_espeak import ESPEAK_DATA_DIR

    files = (file for file in sorted((ESPEAK_DATA_DIR / "lang").rglob("*")) if file.is_file())
    lines = {file.name: file.read_text("utf-8", "replace").splitlines() for file in files}
    return {
        name.lower(): [
            line.split()[1].lower() for line in lines[name] if line.startswith("language")
        ]
        for name in lines
    }


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        print(json.dumps(_phonemize(**request) if request else _voices()), flush=True)
