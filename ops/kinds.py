"""The types of what steps hand to each other."""

from voxrecipe.runner.api import Kind

# Each suffix has one decoder. libsndfile cannot read FLAC of 12 bits or of unstated length, and
# FFmpeg cannot read big-endian WAV.
SNDFILE_SUFFIXES = frozenset({".aif", ".aiff", ".oga", ".ogg", ".opus", ".wav"})
FFMPEG_SUFFIXES = frozenset({".aac", ".flac", ".m4a", ".mp3", ".mp4", ".webm"})
AUDIO_SUFFIXES = SNDFILE_SUFFIXES | FFMPEG_SUFFIXES

DATASET = Kind("dataset", unit="clip", unit_suffixes=AUDIO_SUFFIXES)
TOKENS = Kind("tokens")
CHECKPOINT = Kind("checkpoint")
MODEL = Kind("model")
REPORT = Kind("report")
