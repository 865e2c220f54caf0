"""A write that fails names its file and its cause, whichever library made it."""

import errno
import resource
import shutil
from contextlib import contextmanager

import msgspec
import psutil
import pytest

from tests.ops.training.support import encoder_step, saved, saved_steps, start_agents_anew, work
from voxrecipe.ops.training import session
from voxrecipe.ops.training.job import Job, Said
from voxrecipe.ops.training.launch.local import LocalLaunch
from voxrecipe.runner.api import describe_failed_write, writing

LIMIT = 4096


@contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def by_python(folder):
    return "weights", lambda: (folder / "weights").write_bytes(bytes(2 * LIMIT))


def by_appending(folder):
    def append():
        with (folder / "metrics.jsonl").open("ab") as file:
            file.write(b"{}\n")

    (folder / "metrics.jsonl").write_bytes(bytes(LIMIT))
    (folder / "newer").touch()
    return "metrics.jsonl", append


def by_torch(folder):
    import torch

    return "model.pth", lambda: torch.save({"w": torch.ones(LIMIT)}, folder / "model.pth")


def by_torch_at_the_last_byte(folder):
    import torch

    def save(size):
        torch.save(torch.ones(size, dtype=torch.uint8), folder / "model.pth")
        return (folder / "model.pth").stat().st_size

    size = next(size for size in range(0, LIMIT, 16) if save(size) > LIMIT)
    return "model.pth", lambda: save(size)


def by_safetensors(folder):
    import numpy as np
    from safetensors.numpy import save_file

    # It deletes its temporary file, so that only the folder can be named.
    return "", lambda: save_file({"w": np.ones(LIMIT)}, folder / "w.safetensors")


def by_transformers(folder):
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(n_embd=8, n_layer=1, n_head=1))
    return "", lambda: model.save_pretrained(folder)


def by_tokenizers(folder):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = models.WordLevel({str(n): n for n in range(LIMIT)}, "0")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(words))
    return "tokenizer.json", lambda: tokenizer.save_pretrained(folder)


def by_tensorboard(folder):
    from torch.utils.tensorboard import SummaryWriter

    board = SummaryWriter(str(folder))

    def log():
        try:
            for step in range(LIMIT):
                board.add_scalar("loss", 1.0, step)
                board.flush()
        finally:
            board.file_writer.event_writer._async_writer._worker.join()  # Its error is this test's.

    board.flush()
    return next(folder.iterdir()).name, log


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    "writer",
    [
        by_python,
        by_appending,
        by_torch,
        by_torch_at_the_last_byte,
        by_safetensors,
        by_transformers,
        by_tokenizers,
        by_tensorboard,
    ],
)
def test_each_library_s_failure_is_explained(tmp_path, writer):
    name, write = writer(tmp_path)
    with file_size_limit(LIMIT), pytest.raises(OSError) as caught, writing(tmp_path):
        write()
    message = describe_failed_write(caught.value)
    assert message.startswith(f"{tmp_path / name}: File too large")


def test_a_full_disk_is_named(tmp_path):
    (file := tmp_path / "weights").symlink_to("/dev/full")
    with pytest.raises(OSError) as caught, writing(file):
        file.write_bytes(b"1")
    assert describe_failed_write(caught.value).startswith(f"{file}: the disk is full")


@pytest.mark.slow
@pytest.mark.parametrize("writer", [by_python, by_torch, by_safetensors, by_transformers])
def test_each_library_s_failure_on_a_full_disk_names_the_folder(small_disk, writer):
    _, write = writer(small_disk)
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - LIMIT))
    with pytest.raises(OSError) as caught, writing(small_disk):
        write()
    assert describe_failed_write(caught.value).startswith(f"{small_disk}: the disk is full")


def test_other_errors_are_not_taken_for_failed_writes(tmp_path):
    denied = PermissionError(errno.EACCES, "Permission denied", str(tmp_path / "corpus" / "a.wav"))
    assert describe_failed_write(denied, tmp_path / "run") is None
    assert "Permission denied. Make it writable" in describe_failed_write(denied, tmp_path)
    with pytest.raises(RuntimeError) as caught, writing(tmp_path):
        raise RuntimeError("unexpected pos")
    assert describe_failed_write(caught.value, tmp_path) is None


def limit_the_agent(monkeypatch, size):
    """As `ulimit -f` would, but for the training alone."""

    def launch(job):
        launched = LocalLaunch(job)
        psutil.Process(launched.process.pid).rlimit(psutil.RLIMIT_FSIZE, (size, size))
        return launched

    start_agents_anew(monkeypatch)  # A fork could write before the limit is set.
    monkeypatch.setattr(session, "LocalLaunch", launch)


@pytest.mark.slow
def test_a_training_that_cannot_write_says_so_at_once_and_resumes(project, monkeypatch):
    project.write(encoder_step(max_steps=2))
    project.run()
    limit = (saved(project)[-1] / "training.pt").stat().st_size - 1000
    limit_the_agent(monkeypatch, limit)
    with (work(project) / "logs" / "node-0.log").open("ab") as log:
        log.write(b"\n" * limit)  # No traceback fits either.
    project.write(encoder_step(max_steps=3))
    said = project.run(expect=1).stderr
    assert "training.pt: File too large for `ulimit -f`" in said
    assert "Restarting" not in said
    assert [folder.name for folder in saved(project)[0].parent.iterdir()] == ["step-00000002"]

    monkeypatch.undo()
    assert project.run().steps["train"]["metrics"]["resumed_from"] == 2

    def save_and_fill_the_events(job, plan, save=Job.save):
        save(job, plan)
        event = b" " * limit + msgspec.json.encode(Said("")) + b"\n"
        (job.folder / "events-0.jsonl").write_bytes(event)

    monkeypatch.setattr(Job, "save", save_and_fill_the_events)
    limit_the_agent(monkeypatch, limit)
    project.write(encoder_step(max_steps=4))
    assert "events-0.jsonl: File too large" in project.run(expect=1).stderr
    assert saved_steps(project)[-1] == 3
