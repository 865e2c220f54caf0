"""What a training goes on from, and what it then says of itself. Its snapshots are stand-ins."""

import json
import shutil

import pytest
import yaml

from tests.support import Project, step


class Trainer:
    def __init__(self, project):
        self.project, self.written = project, {}

    def edit(self, **params):
        self.written |= params
        return self

    def __call__(self, *options, **changes):
        """Returns the step that it went on from."""
        self.project.write(step("train", "snapshots", **self.written))
        sets = [f"--set=train.{name}={value}" for name, value in changes.items()]
        result = self.project.run(*sets, *options, expect=int("dies_at" in changes))
        self.step, self.said = result.steps["train"], result.stderr
        return self.step["metrics"]["from"]

    def die(self, at, **changes):
        self(dies_at=at, **changes)

    @property
    def model(self):
        return (self.project.out / "train" / "model.txt").read_text()

    @property
    def work(self):
        return self.project.out / "train" / "work"


@pytest.fixture
def train(project):
    return Trainer(project)


@pytest.fixture
def other(tmp_path_factory):
    return Trainer(Project(tmp_path_factory.mktemp("other")))


@pytest.mark.parametrize("experiment", [{"lr": 0.5}, {"lr": 0.5, "dies_at": 0}, {"max_steps": 8}])
def test_an_unfinished_training_goes_on_after_an_experiment(train, experiment):
    train.edit(schedule="cosine").die(6)
    train(**experiment)
    assert (train(), train.step["lineage"]) == (6, [])


def test_an_unfinished_experiment_outlasts_going_back(train):
    train()
    train(lr=0.25)
    train(lr=0.5, dies_at=4)
    train()
    assert train(max_steps=12) == 10
    assert train(lr=0.5) == 4


@pytest.mark.parametrize(("end", "start"), [(14, 10), (6, 6), (5, 4)])
def test_another_end_is_an_unbroken_run_if_the_schedule_ignores_it(train, other, end, start):
    train()
    assert (train.edit(max_steps=end)(), train.step["lineage"]) == (start, [])
    other(max_steps=end)
    assert train.model == other.model


def test_steps_past_a_lowered_end_are_still_there(train):
    train()
    train(max_steps=4)
    assert train(max_steps=12) == 10


def test_a_longer_cosine_goes_on_says_so_and_is_not_shared(train, other, tmp_path_factory):
    cache = ("--cache", tmp_path_factory.mktemp("cache"))
    train.edit(schedule="cosine", max_steps=6)(*cache)
    assert train.edit(max_steps=12)(*cache) == 6
    lock = yaml.safe_load(train.project.recipe.with_suffix(".lock").read_text())
    assert train.step["lineage"] == lock["steps"]["train"]["lineage"]
    assert train.step["lineage"] == ["max_steps 6 -> 12 at step 6"]
    assert "max_steps 6 -&gt; 12 at step 6" in (train.project.out / "report.html").read_text()
    continued = train.model
    train(lr=2)
    train(*cache)
    assert (train.step["restored_from"], train.model) == ("retired", continued)

    shutil.copy(train.project.recipe.with_suffix(".lock"), other.project.folder)
    assert other.edit(**train.written)(*cache, "--locked") == 0
    assert (other.step["status"], other.step["lineage"]) == ("ran", [])
    assert other.model != continued
    assert "no unbroken run's: max_steps 6 -> 12" in other.said


@pytest.mark.parametrize("usual", [{}, {"lr": 2}])
def test_a_short_trial_is_no_ancestor_of_the_long_run(train, other, usual):
    train.edit(schedule="cosine", max_steps=12)(max_steps=6, **usual)
    assert (train(**usual), train.step["lineage"]) == (0, [])
    other.edit(**train.written)(**usual)
    assert train.model == other.model


def test_what_goes_on_from_an_experiment_is_not_the_recipes_result(train):
    train.edit(schedule="cosine", max_steps=12)(max_steps=4, lr=2)
    assert train(lr=2, max_steps=12) == 4
    assert (train.edit(lr=2)(), train.step["status"], train.step["lineage"]) == (0, "ran", [])
    assert "its result continued an experiment" in train.said


def test_a_longer_end_that_was_tried_and_then_written_down_is_not_trained_twice(train):
    train.edit(schedule="cosine", max_steps=4)()
    assert train(max_steps=12) == 4
    train.edit(max_steps=12)()
    assert (train.step["status"], len(train.step["lineage"])) == ("cached", 1)


def test_clean_keeps_the_checkpoints_of_a_recipe_that_was_changed_back(train, project):
    train.die(8)
    train.edit(lr=10).die(0)
    project.write(step("train", "snapshots"))
    project.cli("clean", project.recipe)
    assert train.edit(lr=1)() == 8


def test_a_shorter_cosine_starts_over(train):
    train.edit(schedule="cosine")()
    assert train.edit(max_steps=6)() == 0
    assert "starts over: max_steps 10 -> 6" in train.said


def test_another_batch_size_goes_on_only_with_steps_left(train):
    train.die(4)
    assert train.edit(batch_size=1)() == 4
    assert train.step["lineage"] == ["batch_size 2 -> 1 at step 4"]
    assert "--force would start it over" in train.said
    assert (train.edit(batch_size=3)(), train.step["lineage"]) == (0, [])
    assert "starts over: batch_size 1 -> 3" in train.said


@pytest.mark.parametrize(
    ("change", "why"), [({"lr": 2}, "lr 1.0 -> 2.0"), ({"clips": "b"}, "clips")]
)
def test_another_training_starts_over_and_deletes_nothing(train, change, why):
    train.die(6)
    assert train.edit(**change)() == 0
    assert f"starts over: {why}" in train.said
    assert len(list(train.work.glob("attempts/*/checkpoints/step-*"))) == 3 + 5


def test_what_force_gave_up_is_not_gone_back_to(train):
    train()
    train(max_steps=14)
    train.project.write(step("train", "snapshots", dies_at=2))
    train.project.run("--force=train", expect=1)
    train(lr=0.5)
    assert train(max_steps=12) == 2


def test_a_longer_training_keeps_only_the_end_of_the_one_that_it_replaces(train):
    train()
    train(max_steps=12)
    assert len(list(train.work.glob("attempts/*/checkpoints/step-*"))) == 5 + 2
    train.edit(lr=2)()
    train.edit(max_steps=12)()
    assert len(list(train.work.glob("attempts/*/checkpoints/step-*"))) == 5 + 2 + 1 + 2


def test_a_damaged_snapshot_of_another_attempt_is_passed_over(train):
    train()
    (train.work / "training/checkpoints/step-00000010/history").write_text("cut")
    assert train(max_steps=12) == 8
    assert "step-00000010 is damaged" in train.said


def test_a_copy_that_followed_the_link_goes_on(train, other):
    train.die(6)
    shutil.copytree(train.project.out, other.project.out)
    assert other() == 6
    assert (other.work / "training/checkpoints/step-00000010").exists()


def test_resume_from_takes_this_trainings_newest_intact_snapshot(train, other):
    other.die(8, lr=2)
    other.die(6)
    (other.work / "training/checkpoints/step-00000006/history").write_text("cut")
    assert (train(resume_from=other.project.out), train.step["lineage"]) == (4, [])
    assert "step-00000006 is damaged" in train.said


def test_resume_from_does_not_take_a_run_back_that_has_come_further(train, other):
    other.die(4)
    assert train.edit(resume_from=other.project.out)() == 4
    assert train.edit(max_steps=12)() == 10


def test_resume_from_other_clips_is_a_lineage_and_is_not_shared(train, other, tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")
    other.die(6)
    assert train.edit(clips="b", resume_from=other.project.out)("--cache", cache) == 6
    assert train.step["lineage"] == ["clips changed at step 6"]
    assert not list(cache.iterdir())


def test_resume_from_does_not_guess_between_two_corpora(train, project):
    train(clips="other")
    train.die(4)
    mine = (train.work / "training").resolve()
    project.write(step("train", "snapshots", clips="fewer", resume_from=project.out / "train"))
    assert str(mine) in project.run(expect=1).stderr
    assert train.edit(clips="fewer", resume_from=mine)() == 4


def test_resume_from_never_starts_over_in_silence(train, other, project):
    other.die(6)
    for source, params, message in [
        (other.project.out / ".voxrecipe", {}, "no checkpoint"),
        (other.project.out, {"max_steps": 1}, "lies past"),
        (other.project.out, {"lr": 2}, "another training: lr 1.0 -> 2.0"),
    ]:
        project.write(step("train", "snapshots", resume_from=source, **params))
        assert message in project.run(expect=1).stderr


def test_a_snapshot_of_a_newer_format_is_refused(train):
    train.die(2)
    record = train.work / "training/checkpoints/step-00000002/snapshot.json"
    record.write_text(json.dumps({"version": 2}))
    train.project.write(step("train", "snapshots"))
    assert "Upgrade voxrecipe" in train.project.run(expect=1).stderr
