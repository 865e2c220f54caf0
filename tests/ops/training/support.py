"""Tiny trainings, and ways to look inside and to interrupt them."""

import json
import subprocess
import time
from contextlib import contextmanager
from importlib.util import find_spec

import psutil
import pytest

from tests.support import SAMPLE_CORPUS, step
from voxrecipe.ops.training.launch import local

needs_coqui = pytest.mark.skipif(not find_spec("TTS"), reason='needs the extra "vits"')


def start_agents_anew(monkeypatch):
    """As the runner's own children, and not by the fork server."""
    monkeypatch.setattr(local, "subprocess", subprocess)


def encoder_step(id="train", **params):
    defaults = {
        "task": "speaker-encoder",
        "data": SAMPLE_CORPUS,
        "model": {"channels": 16, "embedding_dim": 16},
        "crop_seconds": 0.25,
        "batch_size": 4,
        "processes": 2,
        "device": "cpu",  # A machine with one GPU would start one rank.
        "max_steps": 4,
    }
    return step(id, "train-ddp", **defaults | params)


def work(project, id="train"):
    return project.out / id / "work" / "training"


def saved(project, id="train"):
    return sorted((work(project, id) / "checkpoints").glob("step-*"))


def saved_steps(project, id="train"):
    return [int(folder.name.removeprefix("step-")) for folder in saved(project, id)]


def logged(project, kind, id="train"):
    lines = (work(project, id) / "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if row["kind"] == kind]


def published(project, id="train"):
    folder = project.out / id / "checkpoint"
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@contextmanager
def running(project, *args):
    """A run in the background, which a failing test does not leave behind."""
    process = project.spawn("run", project.recipe, "--json", *args)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


def wait_for(condition, process=None, seconds=400):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_step(project, process, step):
    wait_for(lambda: any(found >= step for found in saved_steps(project)), process)


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def ranks_of(process):
    """The runner starts an agent, and that the ranks."""
    (agent,) = psutil.Process(process.pid).children()
    return [rank for rank in agent.children() if "resource_tracker" not in rank.cmdline()[-1]]


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def finish(process, expect=0):
    """The training step's record, and what the run said."""
    stdout, stderr = process.communicate()
    assert process.returncode == expect, stderr
    assert "Traceback" not in stderr
    return json.loads(stdout)["steps"][-1], stderr
