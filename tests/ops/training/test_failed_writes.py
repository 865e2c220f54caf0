"""A write that fails names its file and its cause, whichever library made it."""

import errno
import resource
from contextlib import contextmanager

import msgspec
import psutil
import pytest

from tests.ops.training.support import encoder_step, saved, saved_steps, work
from voxrecipe.ops.training.failed_writes import explain
from voxrecipe.ops.training.job import Job, Said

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

    return "w.safetensors", lambda: save_file({"w": np.ones(LIMIT)}, folder / "w.safetensors")


def by_transformers(folder):
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(n_embd=8, n_layer=1, n_head=1))
    return "model.safetensors", lambda: model.save_pretrained(folder)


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
    with file_size_limit(LIMIT):
        with pytest.raises(Exception) as caught:
            write()
        message = explain(caught.value, [tmp_path])
    assert message.startswith(f"{tmp_path / name} cannot be written: the file is too large")


def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "weights").symlink_to("/dev/full")
    with pytest.raises(OSError) as caught:
        (tmp_path / "weights").write_bytes(b"1")
    assert "weights cannot be written: the disk is full" in explain(caught.value, [tmp_path])


def test_other_errors_are_not_taken_for_failed_writes(tmp_path):
    denied = PermissionError(errno.EACCES, "Permission denied", str(tmp_path / "corpus" / "a.wav"))
    assert explain(denied, [tmp_path / "run"]) is None
    assert "permission is denied" in explain(denied, [tmp_path])
    assert explain(RuntimeError("unexpected pos"), [tmp_path]) is None


def limit_the_waiting_agent(size):
    """As `ulimit -f` would, without the cost of a new agent."""
    for agent in psutil.Process().children():
        if "voxrecipe.ops.training.launch" in agent.cmdline():
            for process in [agent, *agent.children()]:
                process.rlimit(psutil.RLIMIT_FSIZE, (size, size))


@pytest.mark.slow
def test_a_training_that_cannot_write_says_so_at_once_and_resumes(project, monkeypatch):
    project.write(encoder_step(max_steps=2))
    project.run()
    limit = (saved(project)[-1] / "training.pt").stat().st_size - 1000
    limit_the_waiting_agent(limit)
    with (work(project) / "logs" / "node-0.log").open("ab") as log:
        log.write(b"\n" * limit)  # No traceback fits either.
    project.write(encoder_step(max_steps=3))
    said = project.run(expect=1).stderr
    assert "training.pt cannot be written: the file is too large. Raise `ulimit -f`" in said
    assert "Restarting" not in said
    assert [folder.name for folder in saved(project)[0].parent.iterdir()] == ["step-00000002"]

    assert project.run().steps["train"]["metrics"]["resumed_from"] == 2

    def save_and_fill_the_events(job, plan, save=Job.save):
        save(job, plan)
        event = b" " * limit + msgspec.json.encode(Said("")) + b"\n"
        (job.folder / "events-0.jsonl").write_bytes(event)

    monkeypatch.setattr(Job, "save", save_and_fill_the_events)
    limit_the_waiting_agent(limit)
    project.write(encoder_step(max_steps=4))
    assert "events-0.jsonl cannot be written: the file is" in project.run(expect=1).stderr
    assert saved_steps(project)[-1] == 3
