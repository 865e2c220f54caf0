import os
import threading
import time

import pytest

from voxrecipe.runner.api import map_files

FILES = [str(number) for number in range(20_000)]


def threads_used(delay_of):
    done, threads = [], set()

    def look(file):
        threads.add(threading.get_ident())
        if delay := delay_of(int(file)):
            time.sleep(delay)
        return -int(file)

    assert map_files(look, FILES, done.append) == [-number for number in range(len(FILES))]
    assert sum(done) == len(FILES)
    return len(threads)


def test_threads_join_in_once_files_prove_slow_and_the_order_holds():
    assert threads_used(lambda number: 0.01 * (number < 200)) > 2


def test_a_stall_among_quick_files_brings_in_no_threads():
    assert threads_used(lambda number: 0.003 * (15_000 < number < 15_100)) == 1


def test_a_report_can_stop_the_work():
    def stop(done):
        raise KeyboardInterrupt

    looked = []
    with pytest.raises(KeyboardInterrupt):
        map_files(lambda file: looked.append(time.sleep(0.001)), FILES, stop)
    assert len(looked) < 1000


def test_prefetching_passes_over_what_cannot_be_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    files = [str(tmp_path / name) for name in ("missing", "pipe", "")] * 40
    assert map_files(len, files, prefetch_bytes=4096) == list(map(len, files))
