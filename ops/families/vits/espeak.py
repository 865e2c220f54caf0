"""Phonemes from espeak-ng, in the form that Piper gives them to a voice."""

import re
import subprocess
import unicodedata
from functools import cache

from voxrecipe.runner.api import UserError, did_you_mean

# espeak-ng ends a clause only where a space follows, so "3.5" stays whole.
_CLAUSE = re.compile(r"(.+?)(?:([,.:;!?])[,.:;!?]*[\"')»”]*(?:\s+|$)|$)", re.DOTALL)
_LANGUAGE_SWITCH = re.compile(r"\([^)]*\)")


def sentences(text: str, voice: str) -> list[str]:
    """The phonemes of each sentence, with its punctuation."""
    found = [""]
    for words, mark in _CLAUSE.findall(text):
        phonemes = _LANGUAGE_SWITCH.sub("", _run("-q", "-b1", "--ipa", "-v", voice, text=words))
        found[-1] += unicodedata.normalize("NFD", " ".join(phonemes.split())) + mark
        if mark in (".", "!", "?"):
            found.append("")
        elif mark:
            found[-1] += " "
    return [sentence for sentence in found if sentence]


def language_of(voice: str) -> str:
    """Coqui's name for one of Piper's voices. To Coqui `en` is American, and to Piper British."""
    languages = {file: language for language, file in _voices().items()}
    if (name := voice.lower()) not in languages and name not in _voices():
        raise UserError(f'espeak-ng has no voice "{voice}".{did_you_mean(name, languages)}')
    return languages.get(name, name)


def voice_of(language: str) -> str:
    """The reverse: Piper finds a voice by its file's name."""
    return _voices().get(language, language)


@cache
def _voices() -> dict[str, str]:
    rows = (line.split() for line in _run("--voices").splitlines()[1:])
    return {row[1]: row[4].rpartition("/")[2].lower() for row in rows}


def _run(*arguments: str, text: str = "") -> str:
    command = ["espeak-ng", *arguments]
    try:
        done = subprocess.run(command, input=text + "\n", capture_output=True, encoding="utf-8")
    except FileNotFoundError:
        raise UserError(
            "this voice reads phonemes, which need espeak-ng. Install it: apt install espeak-ng"
        ) from None
    if done.returncode:
        raise UserError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout
