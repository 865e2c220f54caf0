"""Starts a training's agent as a fork of a process that has its imports.

A new agent imports for 5 to 10 s, and the tests start over a hundred. Only `Project.cli` gets
these forks. A command in a process of its own starts its agents as a user's does.
"""

import gc
import importlib
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from voxrecipe.ops.training.launch.local import KEEP_FREED_MEMORY

_FAMILIES = ("speaker_encoder", "vits", "token_lm", "qwen3_tts")
_IMPORTS = (
    "voxrecipe.ops.training.launch.agent",
    "voxrecipe.ops.training.loop",
    "torch._dynamo",
    *(f"voxrecipe.ops.families.{family}.task" for family in _FAMILIES),
)


def _read_on_import(environment):
    return {name: value for name, value in environment.items() if name.startswith(("HF_", "OMP_"))}


class ForkServer:
    """Stands in for the module `subprocess` in the launcher. The first agent starts the server."""

    DEVNULL = subprocess.DEVNULL

    def __init__(self):
        self._environment = KEEP_FREED_MEMORY | os.environ
        self._lock, self._process = threading.Lock(), None
        self._requests, self._theirs = socket.socketpair()

    def Popen(self, command, **options):
        if _read_on_import(options["env"]) != _read_on_import(self._environment):
            return subprocess.Popen(command, **options)
        ours, theirs = socket.socketpair()
        with self._lock, theirs:
            self._process = self._process or self._start()
            socket.send_fds(self._requests, [b"."], [theirs.fileno(), options["stdout"].fileno()])
        return _Agent(Connection(ours.detach()), (command, options["cwd"], options["env"]))

    def _start(self):
        with self._theirs:
            return subprocess.Popen(
                [sys.executable, "-m", __name__, str(self._theirs.fileno())],
                cwd=Path(__file__).parents[1],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[self._theirs.fileno()],
            )

    def close(self):
        self._requests.close()
        self._theirs.close()
        if self._process:
            self._process.kill()
            self._process.wait()


class _Agent:
    """As much of `Popen` as the launcher uses."""

    def __init__(self, parent, request):
        parent.send(request)
        self._parent, self.pid, self.returncode = parent, parent.recv(), None

    def poll(self):
        return self.wait() if self.returncode is None and self._parent.poll() else self.returncode

    def wait(self):
        if self.returncode is None:
            with self._parent:
                self.returncode = self._parent.recv()
        return self.returncode

    def terminate(self):
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGTERM)


def _serve(requests):
    gc.disable()
    for module in _IMPORTS:
        with suppress(ModuleNotFoundError):  # An extra that is not installed.
            importlib.import_module(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # No child stays as a zombie.
    while files := socket.recv_fds(requests, 1, 2)[1]:
        if not os.fork():
            try:
                requests.close()
                _be_parent(Connection(files[0]), files[1])
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for file in files:
            os.close(file)


def _be_parent(runner, log):
    """An agent ends once its parent has gone, so it gets one that lives as long as the runner."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    request, parent = runner.recv(), os.getpid()
    if not (agent := os.fork()):
        os.setsid()  # Before the runner knows the pid, since it kills the group.
        runner.send(os.getpid())
        runner.close()
        _be_agent(*request, parent, log)

    def exit_with_runner():
        runner.poll(None)
        os._exit(1)

    threading.Thread(target=exit_with_runner, daemon=True).start()
    runner.send(os.waitstatus_to_exitcode(os.waitpid(agent, 0)[1]))
    os._exit(0)


def _be_agent(command, folder, environment, parent, log):
    _python, _m, module, _runner, *arguments = command
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.argv[1:] = [str(parent), *arguments]
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
