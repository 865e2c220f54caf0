"""A training opens each clip once, however often it is run."""

import os
import shutil

import pytest

from tests.ops.corpus.making import cut, save, voice
from tests.support import step
from voxrecipe.ops.corpus import audio
from voxrecipe.runner.api import UserError


@pytest.fixture
def run(project, monkeypatch):
    """Gives the files that a run opens, and the frames that it finds in `eval_data`."""
    opened, plans, probe = [], [], audio.probe

    def launch(params, plan, step, **options):
        plans.append(plan)
        raise UserError("not launched")

    def run(*options):
        opened.clear()
        assert "not launched" in project.run(*options, expect=1).stderr
        frames = [crop.frames for crop in plans[-1].setup.benchmark]
        return sorted(map(os.path.basename, opened)), frames

    monkeypatch.setattr(audio, "probe", lambda path: opened.append(path) or probe(path))
    monkeypatch.setattr("voxrecipe.ops.training.session.train", launch)
    for seconds, name in enumerate(["a/1", "b/2", "c/3", "c/4", "d/5"], 1):
        folder = project.folder / ("data" if seconds < 3 else "eval")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        save(folder / f"{name}.wav", voice(seconds))
    settings = {"task": "speaker-encoder", "data": "data", "eval_data": "eval", "max_steps": 1}
    project.write(step("train", "train-ddp", **settings, on_error="skip"))
    return run


EVERY_CLIP = [f"{number}.wav" for number in range(1, 6)]


def test_only_new_changed_and_bad_clips_are_opened_again(project, run):
    assert run() == (EVERY_CLIP, [48000, 64000, 80000])
    assert run() == ([], [48000, 64000, 80000])

    changed = project.folder / "eval/d/5.wav"
    before = changed.stat()
    save(changed, voice(2.5, 8000), 8000)
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    cut(save(project.folder / "data/a/6.wav", voice(6)))
    assert run() == (["5.wav", "6.wav"], [48000, 64000, 20000])

    shutil.move(project.folder / "data", project.folder / "moved")
    assert run("--set", "train.data=moved")[0] == ["6.wav"]


def test_what_is_remembered_is_not_used_when_forced_or_damaged(project, run):
    first = run()
    assert run("--force", "train") == first
    (project.out / "train/.voxrecipe/items.sqlite").write_text("damaged" * 1000)
    assert run() == first
