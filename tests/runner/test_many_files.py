import hashlib
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from voxrecipe.runner.engine import hashing


@pytest.mark.parametrize("delay", [0, 0.001])
def test_each_of_many_small_files_is_hashed_once_on_any_drive(tmp_path, monkeypatch, delay):
    names = [f"{number}.txt" for number in range(1203)]
    for name in names:
        (tmp_path / name).write_text(name)
    read, done, file_digest = [], [], hashing.file_digest

    def slowly(path):
        read.append(path)
        time.sleep(delay)
        return file_digest(path)

    monkeypatch.setattr(hashing, "file_digest", slowly)
    console = SimpleNamespace(progress=lambda *_: nullcontext(SimpleNamespace(advance=done.append)))
    hasher = hashing.Hasher(tmp_path / "cache", console, threading.Event())
    found = hasher.snapshot("texts", f"{tmp_path}/", names).digest_list
    assert found == [hashlib.sha256(name.encode()).hexdigest() for name in names]
    assert len(read) == len(names)
    if delay:  # A moment's work shows no progress.
        assert sum(done) >= len(names)
