"""Jobs through submitit and mock Slurm commands. `make slurm` uses a real cluster."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.ops.training.support import (
    encoder_step,
    finish,
    is_gone,
    logged,
    running,
    saved_steps,
    wait_for,
    work,
)
from voxrecipe.ops.training.launch import slurm


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    state, mock = tmp_path_factory.mktemp("slurm"), Path(__file__).with_name("mock_slurm.py")
    for command in ("sbatch", "srun", "squeue", "scancel"):
        line = f'exec "{sys.executable}" "{mock}" "{state}" {command} "$@"'
        (state / command).write_text(f"#!/bin/sh\n{line}\n")
        (state / command).chmod(0o755)
    monkeypatch.setenv("PATH", f"{state}{os.pathsep}{os.environ['PATH']}")
    return state


@pytest.mark.slow
def test_a_signal_to_the_task_alone_saves_and_stops(project, cluster):
    pytest.importorskip("submitit")
    never = {"checkpoint_every": 10**6, "eval_every": 10**6}
    job = {"slurm": {"partition": "hidden"}, "processes": 1, "log_every": 1}
    project.write(encoder_step(max_steps=10**6, **never, **job))
    metrics = work(project) / "metrics.jsonl"
    with running(project) as run:
        wait_for(lambda: (cluster / "pid").exists() and (cluster / "pid").read_text(), run)
        task = psutil.Process(int((cluster / "pid").read_text()))
        try:
            wait_for(lambda: metrics.exists() and '"step":3,' in metrics.read_text(), run)
            run.send_signal(signal.SIGTERM)
            _, said = finish(run, expect=130)
            assert is_gone(task)
        finally:
            if not is_gone(task):
                task.kill()
    last = logged(project, "train")[-1]["step"]
    assert saved_steps(project) == [last]
    assert f"stopped, with step {last} saved" in said


def test_a_job_in_a_hidden_partition_is_found(tmp_path, cluster):
    said = []
    step = SimpleNamespace(work=tmp_path, say=said.append)
    slurm.folder_of(step)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        (cluster / "pid").write_text(str(job.pid))
        (cluster / "name").write_text(slurm._name(step))
        slurm.end_earlier_job(step)
        assert job.poll() == -signal.SIGTERM
    assert "ending the Slurm job" in said[0]
