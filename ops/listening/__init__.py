"""The models that judge audio: where there is speech, what it says, whose it is, and how clean."""

from typing import NamedTuple

DEFAULT_RECOGNIZER = "openai/whisper-small"
SAMPLE_RATE = 16000
"""What a recognizer takes."""


class Recognition(NamedTuple):
    text: str
    confidence: float
    """The mean log-probability of its tokens: 0 at best."""
    language: str | None = None
    """What a multilingual Whisper takes the clip for, whichever language it was told."""
    language_probability: float | None = None
