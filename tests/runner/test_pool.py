import threading
import time

import pytest

from voxrecipe.runner.api import map_threads

FILES = [str(number) for number in range(20_000)]


def threads_used(delay_of):
    done, threads = [], set()

    def look(file):
        threads.add(threading.get_ident())
        if delay := delay_of(int(file)):
            time.sleep(delay)
        return -int(file)

    assert map_threads(look, FILES, report=done.extend) == [-number for number in range(len(FILES))]
    assert len(done) == len(FILES)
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
        map_threads(lambda file: looked.append(time.sleep(0.001)), FILES, report=stop)
    assert len(looked) < 1000


@pytest.mark.parametrize("ending", [ValueError, KeyboardInterrupt])
def test_the_jobs_in_hand_are_reported_before_an_error_or_a_stop_is_raised(ending):
    stop, cancelled, both_began, done = (
        threading.Event(),
        threading.Event(),
        threading.Barrier(2),
        [],
    )

    def work(number):
        both_began.wait()
        if number:
            return cancelled.wait(60)
        if ending is ValueError:
            raise ValueError
        return stop.set()

    with pytest.raises(ending):
        map_threads(work, range(9), 2, report=done.extend, stop=stop, cancel=cancelled.set)
    assert dict(done)[1] is True
    assert max(dict(done)) == 1
