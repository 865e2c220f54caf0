"""Writing, pruning and sending snapshots, without launching anything."""

import pickle
from types import SimpleNamespace

import pytest

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Job, RunFolder
from voxrecipe.ops.training.params import TrainingParams

IDENTITY = {"lr": 0.1, "model": {"channels": 8}, "clips": "#aa"}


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
