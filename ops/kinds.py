"""The types of what steps hand to each other."""

from voxrecipe.runner.api import Kind

# The suffix chooses the decoder. libsndfile, which is librosa's, gets what it can seek in exactly.
SNDFILE_SUFFIXES = frozenset(
    {".aif", ".aiff", ".au", ".caf", ".flac", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav"}
)
FFMPEG_SUFFIXES = frozenset(
    {".aac", ".amr", ".m4a", ".m4b", ".mka", ".mp3", ".mp4", ".webm", ".wma"}
)
AUDIO_SUFFIXES = SNDFILE_SUFFIXES | FFMPEG_SUFFIXES

DATASET = Kind("dataset", unit="clip", unit_suffixes=AUDIO_SUFFIXES)
TOKENS = Kind("tokens")
CHECKPOINT = Kind("checkpoint")
MODEL = Kind("model")
REPORT = Kind("report")
