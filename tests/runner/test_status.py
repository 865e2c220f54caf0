"""`voxrecipe status`, from a second terminal."""

import re

from tests.ops.training.support import running, wait_for


def test_status_shows_a_running_steps_progress_and_then_how_it_ended(project, texts):
    def status():
        return project.cli("status", project.recipe, expect=None)

    assert "holds no run" in status().stderr
    for number in range(400):
        (texts / f"{number}.txt").write_text(str(number))
    with running(project, "--set=audio.delay=0.5") as run:
        wait_for(lambda: " left" in status().stdout, run)
        shown = status().stdout
    assert shown.startswith(f"test: running, as process {run.pid}\naudio  running")
    done, minutes = re.search(r"audio: processing (\d+)/403, (\d+) min \d+ s left", shown).groups()
    assert int(done) < 400 and int(minutes) >= 1
    assert status().stdout.startswith("test: killed")
    project.run()
    assert re.match(r"test: passed.*\naudio +ran.*\ntrain +ran", status().stdout)
