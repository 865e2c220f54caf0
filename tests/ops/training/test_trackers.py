"""MLflow with its real local store, and Weights & Biases offline."""

import json
import os
import shutil
import socket
import struct
from dataclasses import replace

import pytest

from tests.ops.training.support import encoder_step, logged, wait_for, work
from tests.ops.training.test_snapshots import IDENTITY, job_in, save
from voxrecipe.ops.training.params import TrackerParams
from voxrecipe.ops.training.trackers import training_id
from voxrecipe.ops.training.trackers.process import tracked
from voxrecipe.runner.api import Outcome, UserError


@pytest.fixture(autouse=True)
def nothing_leaves_this_machine(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("MLFLOW_", "WANDB_"))]:
        monkeypatch.delenv(name)
    settings = {
        "DO_NOT_TRACK": "true",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{name}_DIR": str(tmp_path / name) for name in ("CACHE", "CONFIG", "DATA")},
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


class FakeStep:
    id, forced, stop_requested = "train", False, False

    def __init__(self):
        self.warnings = []
        self.warn = self.warnings.append


def pretend_to_train(folder, tracker, steps, ending):
    """Write the rows that ranks would, under a real tracker. Returns the warnings."""
    job = job_in(folder, IDENTITY | {"optimizer": {"name": "adamw"}}, tracker=tracker, lr=0.1)
    job.run.logs.mkdir(parents=True, exist_ok=True)
    step = FakeStep()

    def train():
        rows = [
            {"step": n, "epoch": 0, "kind": "train", "loss": n / 2} for n in range(1, steps + 1)
        ]
        rows.append({"step": steps, "epoch": 0, "kind": "eval", "accuracy": 0.5})
        job.run.metrics.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        if isinstance(ending, BaseException):
            raise ending
        return ending

    try:
        assert tracked(job, step, train) is ending
    except (UserError, KeyboardInterrupt) as error:
        assert error is ending
    return step.warnings


@pytest.mark.slow
def test_a_resumed_training_is_one_mlflow_run_with_each_row_once(project):
    mlflow = pytest.importorskip("mlflow")
    tracker = {"name": "mlflow", "project": "voices", "timeout": 400}
    settings = {"tracker": tracker, "processes": 1, "log_every": 1, "checkpoint_every": 2}
    project.write(encoder_step(**settings, max_steps=3))
    project.run()
    client = mlflow.MlflowClient(f"sqlite:///{project.folder}/mlflow.db")
    experiment = client.get_experiment_by_name("voices").experiment_id

    # Another machine has only the snapshot of step 2, so it takes step 3 again.
    (project.folder / "copy").mkdir()
    (work(project) / "checkpoints" / "step-00000002").rename(project.folder / "copy/step-00000002")
    shutil.rmtree(project.out)
    project.write(encoder_step(**settings, max_steps=5, resume_from="copy"))
    step = project.run().steps["train"]
    assert not [warning for warning in step["warnings"] if "mlflow" in warning]

    (run,) = client.search_runs([experiment])
    points = client.get_metric_history(run.info.run_id, "train/loss")
    rows = logged(project, "train")
    assert sorted((p.step, p.value) for p in points) == [(r["step"], r["loss"]) for r in rows]
    assert (run.info.status, run.info.run_name) == ("FINISHED", "train")
    assert run.data.metrics["final/resumed_from"] == 2
    assert run.data.metrics["eval/accuracy"] == step["metrics"]["accuracy_after"]
    assert (run.data.params["model.channels"], run.data.params["max_steps"]) == ("16", "3")
    assert run.data.tags["now.max_steps"] == "5"
    assert project.run("--set", "train.tracker=null").steps["train"]["status"] == "cached"


@pytest.mark.slow
def test_mlflow_gets_rows_while_training_and_hears_of_a_failure(tmp_path):
    mlflow = pytest.importorskip("mlflow")

    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    experiment = client.create_experiment("voxrecipe")
    job = job_in(tmp_path, IDENTITY | {"optimizer": {}}, tracker="mlflow")
    job.run.logs.mkdir(parents=True)

    def train():
        job.run.metrics.write_text('{"step": 1, "epoch": 0, "kind": "train", "loss": 2}\n{"st')
        wait_for(lambda: any(run.data.metrics for run in client.search_runs([experiment])))
        assert client.search_runs([experiment])[0].info.status == "RUNNING"
        raise UserError("diverged")

    with pytest.raises(UserError, match="diverged"):
        tracked(job, FakeStep(), train)
    assert client.search_runs([experiment])[0].info.status == "FAILED"


def offline_records(file):
    """A .wandb file has a 7-byte header, then LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place = file.read_bytes(), 7
    assert len(content) < 2**15  # One block, so no record is split.
    while place < len(content):
        (length,) = struct.unpack_from("<H", content, place + 4)
        yield Record.FromString(content[place + 7 : (place := place + 7 + length)])


def values_of(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.slow
def test_a_resumed_training_is_one_wandb_run_with_each_row_once(tmp_path):
    pytest.importorskip("wandb")
    tracker = TrackerParams(name="wandb", timeout=400)
    assert not pretend_to_train(tmp_path, tracker, 2, KeyboardInterrupt())
    assert not pretend_to_train(tmp_path, tracker, 4, Outcome({"steps": 4}))

    files = sorted(tmp_path.glob("training/wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in offline_records(file)]

    def of(kind):
        return [getattr(record, kind) for record in records if record.HasField(kind)]

    assert len({run.run_id for run in of("run")}) == 1
    rows = [values_of(history.item) for history in of("history")]
    losses = [(row["step"], row["train/loss"]) for row in rows if "train/loss" in row]
    assert losses == [(1, 0.5), (2, 1), (3, 1.5), (4, 2)]
    assert [row["step"] for row in rows if "eval/accuracy" in row] == [2, 4]
    assert [each.exit_code for each in of("exit")] == [255, 0]
    assert values_of(item for each in of("config") for item in each.update)["lr"] == 0.1
    assert values_of(item for each in of("summary") for item in each.update)["final/steps"] == 4


@pytest.mark.slow
def test_a_tracker_that_fails_only_warns(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-scheme:store")
    (warning,) = pretend_to_train(
        tmp_path, TrackerParams(name="mlflow", timeout=400), 1, Outcome({})
    )
    assert "mlflow may lack some of this training: Unsupported" in warning


def test_a_tracker_that_hangs_only_warns(tmp_path, monkeypatch):
    pytest.importorskip("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        job = job_in(tmp_path, {"optimizer": {}}, tracker=TrackerParams(name="mlflow", timeout=0.5))
        job.run.logs.mkdir(parents=True)
        step, outcome, held = FakeStep(), Outcome({}), []
        assert tracked(job, step, lambda: held.append(silent.accept()[0]) or outcome) is outcome
        held[0].close()
    assert "had not finished 0.5 s after the training" in step.warnings[0]


def test_only_a_training_that_starts_over_gets_a_new_id(tmp_path):
    job = job_in(tmp_path, tracker="mlflow")
    first = training_id.choose(job, is_forced=False)
    assert training_id.choose(job, is_forced=False) == first
    forced = training_id.choose(job, is_forced=True)
    other = replace(job, identity=IDENTITY | {"lr": 1})
    changed = training_id.choose(other, is_forced=False)
    assert len({first, forced, changed}) == 3
    save(other, 5)
    assert training_id.choose(job_in(tmp_path, other.identity), is_forced=False) == changed


@pytest.mark.parametrize("tracker", ["mlflow", {"name": "wandb"}])
def test_validate_names_the_missing_extra(project, monkeypatch, tracker):
    name = tracker if isinstance(tracker, str) else tracker["name"]
    monkeypatch.setattr(
        "voxrecipe.runner.contract.op.find_spec", lambda module: module != name or None
    )
    project.write(encoder_step(tracker=tracker))
    said = project.cli("validate", project.recipe, expect=2)
    assert f'needs the extra "{name}"' in said.stderr + said.stdout
