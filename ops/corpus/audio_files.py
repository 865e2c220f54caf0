"""Open an audio file with the decoder that its suffix chooses."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from voxrecipe.ops.corpus import ffmpeg, joined, sndfile
from voxrecipe.ops.corpus.decoders import RATES, AudioError, FileDecoder
from voxrecipe.ops.corpus.paths import suffix
from voxrecipe.ops.kinds import AUDIO_SUFFIXES, SNDFILE_SUFFIXES

_FLAC_HEAD = 26
_SPHERE_HEAD = 1024


@contextmanager
def open_file(path: str | Path) -> Iterator[FileDecoder]:
    kind = suffix(str(path))
    if kind not in AUDIO_SUFFIXES:
        known = ", ".join(sorted(AUDIO_SUFFIXES))
        raise AudioError(path, "undecodable", f"not a kind of audio that voxrecipe reads ({known})")
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_SPHERE_HEAD)
    except OSError as error:
        raise AudioError(path, "missing-audio", f"cannot be read ({error.strerror})") from error
    if not head:
        raise AudioError(path, "undecodable", "the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise AudioError(path, "undecodable", "a Git LFS pointer, not audio. Run: git lfs pull")
    by_sndfile = kind in SNDFILE_SUFFIXES and (kind != ".flac" or _is_ordinary_flac(head))
    if head.startswith(b"NIST_1A") and b"embedded-shorten" in head:
        by_sndfile = False
    if members := joined.members(path, kind):
        opened = joined.open_file(path, members)
    else:
        opened = sndfile.open_file(path) if by_sndfile else ffmpeg.open_file(path)
    with opened as decoder:
        if decoder.sample_rate not in RATES:
            reason = f"its header claims {decoder.sample_rate} Hz, which is no audio rate"
            raise AudioError(path, "undecodable", reason)
        yield decoder


def _is_ordinary_flac(head: bytes) -> bool:
    """libsndfile needs 8, 16 or 24 bits, and the length that a streaming encoder leaves out."""
    fields = int.from_bytes(head[18:_FLAC_HEAD], "big")
    bits, frames = (fields >> 36 & 31) + 1, fields % 2**36
    return head.startswith(b"fLaC") and bits in (8, 16, 24) and frames > 0
