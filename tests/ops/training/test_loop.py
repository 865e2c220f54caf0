"""Real ranks, on a speaker encoder small enough for each test to be mostly start-up."""

import json
import math
import shutil
import signal
import socket
from ipaddress import ip_address

import psutil
import pytest

from tests.ops.training.support import (
    descendants,
    encoder_step,
    finish,
    is_gone,
    logged,
    published,
    ranks_of,
    running,
    saved,
    saved_steps,
    wait_for,
    wait_for_step,
    work,
)
from tests.support import SAMPLE_CORPUS, Project

pytestmark = pytest.mark.slow


def test_a_run_learns_and_records_its_course(unbroken):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    metrics, rows = unbroken.metrics, logged(unbroken, "train")
    assert (metrics["ranks"], metrics["ranks_in_sync"], metrics["resumed_from"]) == (2, True, 0)
    assert metrics["loss_last"] < metrics["loss_first"] / 2
    assert metrics["accuracy_after"] > 3 * metrics["chance"]
    for row in rows:
        warm, done = row["step"] / 5, (row["step"] - 6) / 95
        assert row["lr"] == pytest.approx(
            0.003 * (warm if warm <= 1 else math.cos(math.pi * done / 2) ** 2)
        )

    evaluations = logged(unbroken, "eval")
    assert [row["step"] for row in evaluations] == [0, 50, 100]
    best = min(evaluations, key=lambda row: row["held_out_loss"])["step"]
    assert saved_steps(unbroken) == sorted({best, 98, 100})

    board = EventAccumulator(str(work(unbroken) / "tensorboard")).Reload()
    losses = [event.value for event in board.Scalars("train/loss")]
    assert losses == pytest.approx([row["loss"] for row in rows])
    assert "Training loss" in (unbroken.out / "report.html").read_text()
    assert unbroken.run("--set", "train.workers=1").steps["train"]["status"] == "cached"


def test_two_ranks_give_the_gradients_of_one_at_twice_the_batch(project):
    import torch

    layouts = {"one": (1, 8, 1), "two": (2, 4, 1), "accumulated": (2, 2, 2)}
    common = {"max_steps": 1, "max_grad_norm": 1e9, "eval_batch_size": 3, "held_out": 0.3}
    project.write(
        *(
            encoder_step(id, processes=processes, batch_size=size, accumulate=accumulate, **common)
            for id, (processes, size, accumulate) in layouts.items()
        )
    )
    steps = project.run().steps

    def gradient(id):
        """After one step, AdamW's first moment is a tenth of the gradient that it was given."""
        state = torch.load(saved(project, id)[0] / "training.pt")["parts"]["encoder"]["optimizer"]
        assert len(state["state"]) == 76 + 1
        return torch.cat([each["exp_avg"].flatten() for each in state["state"].values()])

    for id in ("two", "accumulated"):
        assert (gradient(id) - gradient("one")).norm() / gradient("one").norm() < 1e-5
        # The held-out clips make an odd number of batches, so padding would count some twice.
        for name in ("loss_first", "held_out_loss_before", "accuracy_before"):
            assert steps[id]["metrics"][name] == pytest.approx(steps["one"]["metrics"][name], 1e-5)


def test_a_killed_run_leaves_nothing_running_and_resumes_bit_for_bit(
    project, unbroken, reference_step
):
    project.write(reference_step(keep_checkpoints=20))
    with running(project) as run:
        wait_for_step(project, run, 21)
        family = descendants(run)
        sockets = [each for member in family for each in member.net_connections()]
        run.kill()
    listening = [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]
    assert listening
    assert all(ip_address(address).is_loopback for address in listening)
    wait_for(lambda: all(map(is_gone, family)), seconds=30)

    *_, intact, unreadable, flipped = saved(project)
    (unreadable / "snapshot.json").write_bytes(b"")
    weights = bytearray((flipped / "model.safetensors").read_bytes())
    weights[-1] ^= 1
    (flipped / "model.safetensors").write_bytes(weights)

    result = project.run()
    assert f"{flipped.name} is damaged" in result.stderr
    assert f"{unreadable.name} is damaged" in result.stderr
    assert result.steps["train"]["metrics"]["resumed_from"] == int(intact.name[5:])
    assert published(project) == published(unbroken)
    losses = [
        [(row["step"], row["loss"]) for row in logged(p, "train")] for p in (project, unbroken)
    ]
    assert losses[0] == losses[1]


def test_a_rank_that_dies_is_restarted_and_named_once(project, unbroken, reference_step):
    project.write(reference_step())
    with running(project) as run:
        wait_for_step(project, run, 7)
        ranks_of(run)[-1].kill()
        _, said = finish(run)
    (fault,) = [line for line in said.splitlines() if "Restarting" in line]
    assert "was killed by SIGKILL" in fault
    assert "resuming from step" in said
    assert published(project) == published(unbroken)


def test_a_run_moves_to_a_new_machine_and_goes_on(project, tmp_path_factory):
    """SIGTERM, then a read-only copy on fewer ranks until max_time, then more epochs."""
    project.write(encoder_step(max_steps=None, epochs=100_000, log_every=1))
    with running(project) as run:
        metrics_file = work(project) / "metrics.jsonl"
        wait_for(lambda: metrics_file.exists() and '"step":3,' in metrics_file.read_text(), run)
        for member in [run, *descendants(run)]:  # As Slurm and systemd do.
            member.send_signal(signal.SIGTERM)
        finish(run, expect=130)
    (stopped_at,) = saved_steps(project)
    assert stopped_at == logged(project, "train")[-1]["step"]

    moved = Project(tmp_path_factory.mktemp("moved"))
    shutil.copytree(SAMPLE_CORPUS, moved.folder / "corpus")
    shutil.copytree(project.out, moved.folder / "input")
    copy = [moved.folder / "input", *(moved.folder / "input").rglob("*")]
    for path in copy:
        path.chmod(0o555)
    untouched = [path.stat().st_mtime_ns for path in copy]
    elsewhere = {"data": "corpus", "resume_from": "input", "processes": 1, "max_steps": None}
    moved.write(encoder_step(**elsewhere, epochs=100_000, max_time=0.01))
    metrics = moved.run().steps["train"]["metrics"]
    assert (metrics["resumed_from"], metrics["steps"]) == (stopped_at, stopped_at + 1)
    assert moved.run("--dry-run").steps["train"]["status"] == "pending"
    assert published(moved)

    epochs = logged(moved, "train")[-1]["epoch"] + 2
    moved.write(encoder_step(**elsewhere, epochs=epochs))
    assert moved.run().steps["train"]["metrics"]["resumed_from"] == stopped_at + 1
    position = json.loads((saved(moved)[-1] / "snapshot.json").read_text())["position"]
    assert (position["epoch"], position["offset"]) == (epochs, 0)
    assert [path.stat().st_mtime_ns for path in copy] == untouched


def test_two_nodes_finish_one_job_and_outlive_a_rank(tmp_path_factory, unbroken, reference_step):
    """One node brings a checkpoint and the other an empty disk."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        together = {"nodes": 2, "processes": 1, "rendezvous": f"127.0.0.1:{probe.getsockname()[1]}"}
    together["timeout"] = 120  # If one launcher fails, so does the test, without a long wait.
    first, second = (Project(tmp_path_factory.mktemp("node")) for _ in range(2))
    first.write(reference_step(**together, max_steps=200))
    second.write(reference_step(**together, max_steps=200, resume_from=unbroken.out))
    with running(first) as one, running(second) as other:
        wait_for_step(first, one, 105)
        ranks_of(other)[0].kill()
        (record, _), (_, said) = finish(one), finish(other)
    assert "was killed by SIGKILL" in said
    metrics = record["metrics"]
    assert (metrics["ranks"], metrics["resumed_from"], metrics["steps"]) == (2, 100, 200)
    assert metrics["loss_first"] == unbroken.metrics["loss_first"]
    assert published(first) == published(second)


def test_three_ranks_resume_bit_for_bit(project):
    """With two, the order in which gradients are added cannot matter."""
    common = {"processes": 3, "batch_size": 2, "checkpoint_every": 2, "held_out": 0}
    project.write(encoder_step("whole", **common))
    project.run()
    resumed = encoder_step("resumed", **common, resume_from=saved(project, "whole")[0])
    project.write(encoder_step("whole", **common), resumed)
    assert project.run().steps["resumed"]["metrics"]["resumed_from"] == 2
    assert published(project, "resumed") == published(project, "whole")
