"""One reader for every corpus layout. Import `audio` separately, since it needs numpy."""

from voxrecipe.ops.corpus.findings import CHECKS, Finding
from voxrecipe.ops.corpus.params import CorpusParams, OnError
from voxrecipe.ops.corpus.reader import named_files, read_corpus
from voxrecipe.ops.corpus.records import Clip, Corpus, Layout, Microphone, Reading, Source

__all__ = [
    "CHECKS",
    "Clip",
    "Corpus",
    "CorpusParams",
    "Finding",
    "Layout",
    "Microphone",
    "OnError",
    "Reading",
    "Source",
    "named_files",
    "read_corpus",
]
