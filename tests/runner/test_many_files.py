import hashlib
import os
import random
import threading
import time
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from voxrecipe.runner.api import UserError
from voxrecipe.runner.store import hashing, reader_processes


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


@pytest.fixture
def many(tmp_path, monkeypatch):
    """Hashes as if a few files were a great many. `advance` stands for the progress bar."""
    monkeypatch.setattr(reader_processes, "FEWEST_FILES", 1)
    stop = threading.Event()

    def snapshot(names, advance=int):
        console = SimpleNamespace(progress=lambda *_: nullcontext(SimpleNamespace(advance=advance)))
        return hashing.Hasher(tmp_path / "cache", console, stop).snapshot("", f"{tmp_path}/", names)

    return SimpleNamespace(snapshot=snapshot, stop=stop)


@pytest.fixture
def readers(monkeypatch):
    """Gives the reading processes that have been started, and not yet awaited."""
    started = []

    start = reader_processes._start
    monkeypatch.setattr(reader_processes, "_start", lambda: started.append(start()) or started[-1])
    yield lambda: [process for process in started if process.returncode is None]
    assert started


def test_processes_find_the_digests_and_stamps_that_one_finds(tmp_path, many, readers):
    rng = random.Random(0)
    sizes = [0, 1 << 17, (1 << 18) + 1, *(rng.randrange(300) for _ in range(800))]
    contents = {f"{number} é\n\udcff": rng.randbytes(size) for number, size in enumerate(sizes)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "folder").mkdir()
    (tmp_path / "failing").symlink_to("/proc/self/mem")  # It opens, and cannot be read.
    names, done = ["missing", "fifo", "folder", "failing", *contents], []

    found = many.snapshot(names, done.append)
    digests = [hashlib.sha256(content).hexdigest() for content in contents.values()]
    assert found.digest_list == [""] * 4 + digests
    assert found.stamp_list[4:] == [hashing.stamp(f"{tmp_path}/{name}") for name in contents]
    assert sum(done) >= len(names) + len(contents)
    assert not readers()


@pytest.mark.parametrize(
    ("stops", "kills", "error"),
    [(True, False, KeyboardInterrupt), (True, True, KeyboardInterrupt), (False, True, UserError)],
)
def test_a_stop_or_a_killed_reader_ends_the_hashing_at_once(
    tmp_path, many, readers, stops, kills, error
):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(1 << 40)

    def interfere():
        time.sleep(1)  # The stamp is taken by then, and the hashing has begun.
        if stops:
            many.stop.set()
        for reader in readers() * kills:
            reader.kill()

    threading.Thread(target=interfere).start()
    with pytest.raises(error):
        many.snapshot(["huge"])
    assert not readers()
