"""The phonemes that Piper gives a voice, from Piper itself.

It has its own build of espeak-ng, and adds the vowels to Arabic. It is GPL, so it runs as a child.
"""

import atexit
import json
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import cache
from typing import Any

from voxrecipe.ops.corpus.language import closest_language
from voxrecipe.ops.families.vits import in_piper
from voxrecipe.ops.families.vits.alphabet import words_in
from voxrecipe.ops.models.runtimes import installed_version
from voxrecipe.runner.api import UserError, did_you_mean, missing_extra


def sentences(text: str, voice: str) -> list[str]:
    """The phonemes of each sentence, with its punctuation."""
    found: list[str] = _PIPER.ask(voice=voice, text=text)
    return found


def common_words(language: str, most: int) -> list[str]:
    """Empty for a language that wordfreq has no list for."""
    for problem in missing_extra("wordfreq", "phonemes"):
        raise UserError(f"this voice reads phonemes, so it {problem.message}")
    import wordfreq

    code = closest_language(language, wordfreq.available_languages())
    return words_in(wordfreq.top_n_list(code, most)) if code else []


def version() -> str:
    return f"piper-tts {installed_version('piper-tts')}"


def language_of(voice: str) -> str:
    """Coqui's name for one of Piper's voices. To Coqui `en` is American, and to Piper British."""
    name = voice.lower().replace("_", "-")
    if language := _voices().get(name) or closest_language(name, _voices().values()):
        return language
    raise UserError(f'espeak-ng has no voice "{voice}".{did_you_mean(name, _voices())}')


def voice_of(language: str) -> str:
    """The reverse: Piper finds a voice by its file's name."""
    wanted = "en-us" if language == "en" else language_of(language)
    return next(file for file, language in _voices().items() if language == wanted)


@cache
def _voices() -> dict[str, str]:
    return {file: languages[0] for file, languages in _PIPER.ask().items() if languages}


class _Child:
    """Started at the first request. It ends when its input does, so it never outlives us."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._lock = threading.Lock()
        atexit.register(self._close)

    def ask(self, **request: str) -> Any:
        with self._lock:
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=process.stdin, flush=True)
            if answer := process.stdout.readline():
                return json.loads(answer)
            self._errors.seek(0)
            cause = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            self._close()
        subject = f" for {request['text'][:60]!r}" if request else ""
        raise UserError(f"Piper made no phonemes{subject}: {cause or 'its process ended'}")

    def _start(self) -> "subprocess.Popen[str]":
        for problem in missing_extra("piper", "phonemes"):
            raise UserError(f"this voice reads phonemes, so it {problem.message}")
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - `_close` closes it.
        return subprocess.Popen(
            [sys.executable, "-m", in_piper.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            cwd=sys.prefix,  # `-m` would import from whatever lies in the user's folder.
            text=True,
            start_new_session=True,  # Ctrl-C is the runner's to handle.
        )

    def _close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), self._errors, process:
                process.kill()


_PIPER = _Child()
