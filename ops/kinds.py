"""The types of what steps hand to each other."""

from voxrecipe.runner.api import Kind

# The suffix chooses the decoder. libsndfile, which is librosa's, gets what it can seek in exactly.
SNDFILE_SUFFIXES = frozenset({".aif", ".aiff", ".flac", ".oga", ".ogg", ".opus", ".wav"})
FFMPEG_SUFFIXES = frozenset({".aac", ".m4a", ".mp3", ".mp4", ".webm"})
AUDIO_SUFFIXES = SNDFILE_SUFFIXES | FFMPEG_SUFFIXES

DATASET = Kind("dataset", unit="clip", unit_suffixes=AUDIO_SUFFIXES)
TOKENS = Kind("tokens")
CHECKPOINT = Kind("checkpoint")
MODEL = Kind("model")
REPORT = Kind("report")
