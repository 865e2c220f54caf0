import os
import time

import pytest

from tests.ops.corpus.making import cut, save, voice
from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.probes import Probes


@pytest.fixture
def opened(monkeypatch):
    paths, probe = [], audio.probe
    monkeypatch.setattr(audio, "probe", lambda path: paths.append(path) or probe(path))
    return paths


@pytest.fixture
def frames(tmp_path, monkeypatch):
    """As one run finds them, `later` seconds from now."""

    def frames(*sources, later=60, afresh=False):
        clips, now = [Clip("", str(source)) for source in sources], time.time_ns()
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: now + later * 10**9)
            probes = Probes(tmp_path / "probes", afresh=afresh)
        found = [probes.of(clip).frames for clip in clips]
        probes.save(clips)
        return found

    return frames


def test_only_new_and_changed_clips_are_opened_again(tmp_path, frames, opened):
    a, b = save(tmp_path / "a.flac", voice(1)), save(tmp_path / "b.wav", voice(2))
    assert frames(a, b, f"{b}#t=0,0.5") == [16000, 32000, 8000]
    opened.clear()
    assert frames(a, b, f"{b}#t=0,0.5", f"{b}#t=0,1") == [16000, 32000, 8000, 16000]
    assert opened == [f"{b}#t=0,1"]

    before = b.stat()
    time.sleep(0.02)  # A tick of the file system's clock.
    save(b, voice(4, 8000), 8000)  # The same size, inode and, below, time of writing.
    os.utime(b, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert frames(a, f"{b}#t=0,0.5") == [16000, 4000]
    assert str(a) not in opened
    with pytest.raises(audio.AudioError, match="truncated"):
        frames(cut(b))


def test_what_is_remembered_is_not_used_when_in_doubt(tmp_path, frames, opened):
    path = save(tmp_path / "a.wav")
    frames(path, later=-1)  # It could change again within the same tick.
    frames(path)
    frames(path, afresh=True)
    cut(tmp_path / "probes")
    assert frames(path) == frames(path) == [8000]
    assert len(opened) == 4


def test_a_folder_need_not_be_named_in_utf8(tmp_path, frames):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    path = save(tmp_path / "a.wav").rename(folder / "a.wav")
    assert frames(path) == frames(path) == [8000]
