"""The types of what steps hand to each other."""

from voxrecipe.runner.api import Kind

# The suffix chooses the decoder. libsndfile, which is librosa's, gets what it can seek in exactly.
SNDFILE_SUFFIXES = frozenset(
    {".aif", ".aiff", ".au", ".caf", ".flac", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav"}
)
FFMPEG_SUFFIXES = frozenset(
    {
        ".aac",
        ".ac3",
        ".amr",
        ".eac3",
        ".m4a",
        ".m4b",
        ".mka",
        ".mp2",
        ".mp3",
        ".weba",
        ".wma",
        ".wv",
    }
    | {".3g2", ".3gp", ".asf", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"}
    | {".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"}
)
AUDIO_SUFFIXES = SNDFILE_SUFFIXES | FFMPEG_SUFFIXES

DATASET = Kind("dataset", unit="clip", unit_suffixes=AUDIO_SUFFIXES, version=2)
TOKENS = Kind("tokens")
CHECKPOINT = Kind("checkpoint")
MODEL = Kind("model")
REPORT = Kind("report")
