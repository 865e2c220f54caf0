"""Faults that no restart cures end the job, with their first cause."""

import os
import shutil
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.ops.training.support import (
    descendants,
    encoder_step,
    finish,
    is_gone,
    logged,
    running,
    saved,
    wait_for,
    wait_for_step,
    work,
)
from tests.support import SAMPLE_CORPUS, Project
from voxrecipe.runner.api import UserError

pytestmark = pytest.mark.slow


def test_a_loss_that_stays_non_finite_ends_the_job(project):
    project.write(encoder_step(lr=1e30, max_steps=100_000))
    said = project.run(expect=1).stderr
    assert said.count("training has diverged: by step 50") == 1
    assert "Restarting" not in said


def test_running_out_of_memory_says_what_to_lower(project):
    project.write(encoder_step(model={"channels": 16, "embedding_dim": 2**50}))
    said = project.run(expect=1).stderr
    assert said.count("ran out of memory") == 1
    assert "batch_size" in said
    assert "Restarting" not in said


def test_an_fp16_overflow_only_skips_the_step(project):
    import torch

    project.write(encoder_step(precision="fp16", max_steps=14, log_every=1, batch_size=2))
    metrics = project.run().steps["train"]["metrics"]
    skipped = metrics["skipped_steps"]
    assert metrics["ranks_in_sync"]
    assert logged(project, "train")[0]["skipped"]  # The scale starts too high on purpose.
    state = torch.load(saved(project)[-1] / "training.pt")["parts"]["encoder"]
    assert state["scaler"]["scale"] == 2.0 ** (16 - skipped)
    assert state["optimizer"]["state"][0]["step"] == 14 - skipped


def test_a_hang_ends_the_job_and_leaves_its_stack(project):
    corpus = shutil.copytree(SAMPLE_CORPUS / "uz-male", project.folder / "corpus" / "one").parent
    shutil.copytree(SAMPLE_CORPUS / "uz-female", corpus / "other")
    limits = {"timeout": 10, "max_restarts": 0, "checkpoint_every": 2, "max_steps": 100_000}
    project.write(encoder_step(data=corpus, held_out=0, **limits))
    with running(project) as run:
        wait_for_step(project, run, 2)
        family = descendants(run)
        os.mkfifo(project.folder / "dead-drive")
        (project.folder / "dead-drive").replace(next((corpus / "one").glob("*.flac")))
        _, said = finish(run, expect=1)
    assert said.count("made no progress for 10 s") == 1
    assert any("load" in file.read_text() for file in (work(project) / "logs").glob("rank-*"))
    wait_for(lambda: all(map(is_gone, family)), seconds=30)


def test_a_node_that_waits_in_vain_gives_up(project):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    project.write(encoder_step(nodes=2, rendezvous=address, timeout=1))
    assert f"2 nodes did not all meet at {address}" in project.run(expect=1).stderr


def test_differing_weights_are_found_to_the_last_bit():
    import torch

    from voxrecipe.ops.training.ranks import Ranks

    model, other = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    other.load_state_dict(model.state_dict())
    other.bias.data[1] = other.bias.data[1].nextafter(torch.tensor(9.0))
    sent = []

    class InTurn(Ranks):
        def gather(self, value):
            sent.append(value)
            return sent

    ranks = object.__new__(InTurn)
    assert ranks.differing_weights(model) == ranks.differing_weights(model) == []
    assert ranks.differing_weights(other) == ["bias"]


def test_nodes_whose_clips_hold_other_audio_do_not_train(tmp_path_factory):
    import soundfile

    with socket.create_server(("127.0.0.1", 0)) as probe:
        together = {"nodes": 2, "processes": 1, "rendezvous": f"127.0.0.1:{probe.getsockname()[1]}"}
    first, second = (Project(tmp_path_factory.mktemp("node")) for _ in range(2))
    for node in (first, second):
        shutil.copytree(SAMPLE_CORPUS, node.folder / "corpus")
        node.write(encoder_step(data="corpus", timeout=120, **together))
    clip = second.folder / "corpus" / "uz-male" / "01.flac"
    samples, rate = soundfile.read(clip)
    soundfile.write(clip, samples[::-1], rate)
    with running(first) as one, running(second) as other:
        said = finish(one, expect=1)[1] + finish(other, expect=1)[1]
    assert "the nodes disagree about data." in said


@pytest.mark.parametrize(
    ("others", "expected"), [(["fp16"], "fp16"), (["bf16"], "bf16"), (["fp16", "fp32"], "fp32")]
)
def test_auto_precision_is_one_that_every_rank_has(monkeypatch, others, expected):
    import torch

    from voxrecipe.ops.training.updates import choose_precision

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    ranks = SimpleNamespace(device=torch.device("cuda"), gather=lambda own: [own, *others])
    assert choose_precision("auto", ranks) == expected
    if "fp16" in others:
        with pytest.raises(UserError, match="rank 1 has no bf16"):
            choose_precision("bf16", ranks)


def test_a_raised_op_version_starts_the_training_over(project, monkeypatch):
    from voxrecipe.ops import train_ddp

    project.write(encoder_step(processes=1, max_steps=1))
    project.run()
    monkeypatch.setattr(train_ddp, "OP", replace(train_ddp.OP, version=2))
    result = project.run()
    assert "starts over: op version 1 -> 2" in result.stderr
    assert result.steps["train"]["metrics"]["resumed_from"] == 0
