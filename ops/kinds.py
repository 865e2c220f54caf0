"""The types of what steps hand to each other."""

from voxrecipe.runner.api import Kind

AUDIO_SUFFIXES = frozenset({".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav", ".webm"})

DATASET = Kind("dataset", unit="clip", unit_suffixes=AUDIO_SUFFIXES)
TOKENS = Kind("tokens")
CHECKPOINT = Kind("checkpoint")
MODEL = Kind("model")
REPORT = Kind("report")
