"""Ranks are forked from a server, so that they and their restarts share its slow imports."""

import gc
import importlib
import os
import signal
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing import connection, forkserver, resource_tracker
from pathlib import Path
from typing import Any

import torch

from voxrecipe.ops.training.job import Job
from voxrecipe.ops.training.launch.local import KEEP_FREED_MEMORY, STOP_SIGNALS, print_to


def start(job: Job, device: str, log: Path) -> bool:
    """Call it before any thread starts. Returns whether the server has made the ranks' imports."""
    # The server and the ranks inherit this. Slurm and systemd signal every process at once, and
    # the ranks must live to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    print_to(os.devnull)  # What may outlast this job must not hold its log open.
    resource_tracker.ensure_running()
    print_to(log)
    # A fork breaks CUDA if any import has touched it, and macOS's libraries in any case.
    if device == "cpu" and sys.platform == "linux" and not torch.cuda.is_initialized():
        _fork(["voxrecipe.ops.training.loop", job.task.partition(":")[0], "torch._dynamo"])
        return True
    for name, _ in KEEP_FREED_MEMORY.items() & os.environ.items():
        del os.environ[name]
    forkserver.ensure_running()
    return False


def _fork(modules: Iterable[str]) -> None:
    """As `forkserver.ensure_running`, whose new interpreter would import torch a second time."""
    address = connection.arbitrary_address("AF_UNIX")  # type: ignore[attr-defined]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        alive_read, alive_write = os.pipe()
        if not (pid := os.fork()):
            try:
                os.close(alive_write)
                _preload(modules)
                print_to(os.devnull)
                forkserver.main(listener.detach(), alive_read, [])
            finally:
                os._exit(0)
    os.close(alive_read)
    server: Any = forkserver._forkserver
    server._forkserver_address, server._forkserver_pid = address, pid
    server._forkserver_alive_fd = alive_write


def _preload(modules: Iterable[str]) -> None:
    gc.disable()
    for module in modules:
        with suppress(Exception):  # A rank will meet the same error, and report it.
            importlib.import_module(module)
    gc.freeze()  # Or each rank's first collection would copy every page.
    gc.enable()
