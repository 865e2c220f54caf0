"""The agent's process, which the trainings of one run share while that is safe."""

import psutil
import pytest

from tests.ops.training.support import (
    encoder_step,
    is_gone,
    published,
)

pytestmark = pytest.mark.slow


def agents():
    children = psutil.Process().children()
    return [each for each in children if "voxrecipe.ops.training.launch" in each.cmdline()]


def test_trainings_share_an_agent_until_the_environment_changes(project, monkeypatch):
    project.write(*(encoder_step(id, processes=1, max_steps=2) for id in "abc"))
    project.run("--until", "a")
    (first,) = agents()
    project.run("--until", "b")
    assert agents() == [first]
    held = [file.path for each in [first, *first.children()] for file in each.open_files()]
    assert not [path for path in held if str(project.folder) in path]

    monkeypatch.setenv("A_SETTING", "1")
    project.run()
    (second,) = agents()
    assert is_gone(first)
    assert second.environ()["A_SETTING"] == "1"
    assert published(project, "b") == published(project, "c")
