"""The agent's process, which lasts for one training."""

import os
import signal

import psutil
import pytest

from tests.ops.training.support import (
    descendants,
    encoder_step,
    finish,
    running,
    saved_steps,
    start_agents_anew,
    wait_for_step,
)

pytestmark = pytest.mark.slow


def test_a_training_leaves_no_process_behind(project, monkeypatch):
    start_agents_anew(monkeypatch)
    before = set(psutil.Process().children(recursive=True))
    project.write(encoder_step(max_steps=1))
    project.run()
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_to_the_agent_and_every_rank_saves_the_step(project, sent):
    project.write(encoder_step(max_steps=100_000, checkpoint_every=5))
    with running(project) as run:
        wait_for_step(project, run, 5)
        os.killpg(os.getpgid(descendants(run)[0].pid), sent)
        _, said = finish(run, expect=1)
    assert f"stopped, with step {saved_steps(project)[-1]} saved" in said
    assert "a signal stopped it" in said
