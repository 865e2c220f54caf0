"""Phonemes from the system's espeak-ng, for the checkpoints that were tuned on those.

They are close to Piper's, and not the same.
"""

import re
import subprocess
import unicodedata

from voxrecipe.runner.api import UserError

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
