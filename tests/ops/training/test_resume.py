"""What continues a run and what restarts it, decided on snapshots without launching anything."""

import json
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.resume import choose_snapshots
from voxrecipe.runner.api import UserError

IDENTITY = {"lr": 0.1, "model": {"channels": 8}, "clips": "#aa"}


@dataclass
class FakeStep:
    retired: Path
    forced: bool = False
    said: list = field(default_factory=list)

    def say(self, message):
        self.said.append(message)

    warn = say

    def retire(self, path):
        self.retired.mkdir(exist_ok=True)
        return path.rename(self.retired / path.name)


def job_in(folder, identity=IDENTITY, batch_size=2, **params):
    return Job(
        params=TrainingParams(**params),
        task="",
        identity=identity,
        conditions={"batch_size": batch_size},
        folder=folder,
        run=RunFolder(folder / "training"),
        output=folder,
        best_output=folder,
    )


def save(job, step, score=None):
    position = snapshots.Position(step, epoch=step // 10, offset=step % 10)
    record = snapshots.SnapshotRecord(
        position=position, identity=job.identity, conditions=job.conditions, score=score
    )
    fill = lambda folder: (folder / "weights").write_text(str(step))  # noqa: E731
    return snapshots.write(job.run.checkpoints, record, fill)


def steps_in(folder):
    return [snapshot.step for snapshot in snapshots.find(folder)]


@pytest.fixture
def earlier(tmp_path):
    job = job_in(tmp_path / "old")
    for step, score in [(5, 1.0), (15, 2.0), (20, None)]:
        save(job, step, score)
    return job


@pytest.mark.parametrize(
    ("change", "left", "message"),
    [
        ({"max_steps": 30}, [20, 15, 5], ""),
        ({"epochs": 3}, [20, 15, 5], ""),
        ({"max_steps": 20, "processes": 4}, [20, 15, 5], ""),
        ({"max_steps": 30, "identity": IDENTITY | {"added_later": 1}}, [20, 15, 5], ""),
        ({"max_steps": 30, "batch_size": 1}, [20, 15, 5], "batch_size 2 -> 1, and training goes"),
        ({"max_steps": 20, "batch_size": 1}, [], "starts over: batch_size 2 -> 1"),
        ({"epochs": 2, "batch_size": 1}, [], "starts over: batch_size 2 -> 1"),
        ({"max_steps": 16}, [15, 5], "step 20 lies past the new end"),
        ({"epochs": 1}, [5], "step 15 lies past the new end"),
        ({"identity": IDENTITY | {"model": {"channels": 9}}}, [], "model.channels 8 -> 9"),
        ({"max_steps": 30, "identity": IDENTITY | {"op version": 1}}, [20, 15, 5], ""),
        ({"identity": IDENTITY | {"op version": 2}}, [], "starts over: op version 1 -> 2"),
        ({"identity": IDENTITY | {"clips": "#bb"}}, [], "starts over: clips changed"),
    ],
)
def test_a_change_continues_or_restarts_and_deletes_nothing(earlier, change, left, message):
    step = FakeStep(earlier.folder / "retired")
    choose_snapshots(job_in(earlier.folder, **change), step)
    assert steps_in(earlier.run.checkpoints) == left
    assert steps_in(earlier.folder) == [20, 15, 5]
    assert message in " ".join(step.said) if message else not step.said


def test_force_starts_over(earlier):
    choose_snapshots(earlier, FakeStep(earlier.folder / "retired", forced=True))
    assert (steps_in(earlier.run.root), steps_in(earlier.folder)) == ([], [20, 15, 5])


def test_resume_from_takes_the_newest_intact_and_the_best_of_this_training(earlier, tmp_path):
    save(job_in(earlier.folder / "other-step", IDENTITY | {"lr": 1}), 25)
    save(job_in(earlier.folder / "retired"), 25)
    (earlier.run.checkpoints / "step-00000020" / "weights").write_text("cut")
    job, step = job_in(tmp_path / "new", resume_from=str(earlier.folder)), FakeStep(tmp_path)
    choose_snapshots(job, step)
    assert steps_in(job.run.root) == [15, 5]
    assert "step-00000020 is damaged" in step.said[0]

    save(job, 40)
    choose_snapshots(job, step)
    assert steps_in(job.run.root) == [40, 15, 5]


def test_resume_from_accepts_other_clips_and_nothing_else(earlier, tmp_path):
    job = job_in(tmp_path / "new", IDENTITY | {"clips": "#bb"}, resume_from=str(earlier.folder))
    step = FakeStep(tmp_path)
    with pytest.raises(UserError, match=r"another training: .*lr 0\.1 -> 0\.2"):
        choose_snapshots(replace(job, identity=job.identity | {"lr": 0.2}), step)
    choose_snapshots(job, step)
    assert "other clips" in step.said[0]
    assert snapshots.find(job.run.root)[0].record.identity == job.identity


def test_resume_from_never_starts_over_in_silence(earlier, tmp_path):
    (tmp_path / "empty").mkdir()
    for source, message in [(tmp_path / "empty", "no checkpoint"), (earlier.folder, "lies past")]:
        with pytest.raises(UserError, match=message):
            choose_snapshots(
                job_in(tmp_path, resume_from=str(source), max_steps=2), FakeStep(tmp_path)
            )


def test_pruning_keeps_the_newest_and_the_best(earlier):
    snapshots.prune(earlier.run.checkpoints, keep=1, best_step=5)
    assert steps_in(earlier.folder) == [20, 5]


def test_a_half_written_snapshot_is_never_found(earlier):
    def fail(folder):
        (folder / "weights").write_text("half")
        raise OSError

    record = snapshots.SnapshotRecord(position=snapshots.Position(25), identity={}, conditions={})
    with pytest.raises(OSError):
        snapshots.write(earlier.run.checkpoints, record, fail)
    assert steps_in(earlier.folder) == [20, 15, 5]
    assert save(earlier, 25).damage() is None


def test_a_private_file_gets_the_permissions_of_the_others(earlier):
    record = snapshots.SnapshotRecord(position=snapshots.Position(25), identity={}, conditions={})
    saved = snapshots.write(earlier.run.checkpoints, record, lambda to: (to / "w").touch(0o600))
    assert len({file.stat().st_mode for file in saved.folder.iterdir()}) == 1


def test_a_newer_format_is_refused(earlier):
    (earlier.run.checkpoints / "step-00000020" / "snapshot.json").write_text(
        json.dumps({"version": 2})
    )
    with pytest.raises(UserError, match="Upgrade voxrecipe"):
        choose_snapshots(earlier, FakeStep(earlier.folder))


def test_a_state_reaches_other_ranks_as_tensors_and_not_in_a_pickle(monkeypatch):
    import torch

    from voxrecipe.ops.training import ranks

    wire = []

    def broadcast_as(rank, value):
        def objects(box, source):
            if rank == source:
                wire.append(pickle.dumps(box))
            else:
                box[:] = pickle.loads(wire.pop(0))

        def tensors(tensor, source):
            assert tensor.is_contiguous()
            wire.append(tensor.clone()) if rank == source else tensor.copy_(wire.pop(0))

        monkeypatch.setattr(ranks.dist, "broadcast_object_list", objects)
        monkeypatch.setattr(ranks.dist, "broadcast", tensors)
        own = SimpleNamespace(rank=rank, size=2, heartbeat=lambda: None)
        return ranks.Ranks.broadcast(own, value, 1)

    moments = {"step": torch.tensor(3.0), "mean": torch.randn(300, 200).T, "none": torch.ones(0)}
    state = {"state": {0: moments, 1: [torch.randn(9).bfloat16()]}, "betas": (0.8, 0.99)}
    assert broadcast_as(1, state)["state"][0]["mean"] is moments["mean"]
    assert len(wire[0]) < 2000
    received = broadcast_as(0, {})
    torch.testing.assert_close(received, state, rtol=0, atol=0, check_stride=True)
    assert (received["betas"], wire) == ((0.8, 0.99), [])
