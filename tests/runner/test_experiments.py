"""Trying another setting, and going back."""

import shutil
import subprocess

import pytest
import yaml

from tests.runner.toys.toy_ops import read_texts
from tests.support import step
from voxrecipe.runner.store import earlier_results, outputs


def lock(project):
    return yaml.safe_load(project.recipe.with_suffix(".lock").read_text())


def origins(result):
    return [each["restored_from"] or each["status"] for each in result.json["steps"]]


def test_locked_accepts_the_recipe_and_each_experiment_and_nothing_else(project, texts):
    project.run()
    committed = project.recipe.with_suffix(".lock").read_bytes()
    shutil.copytree(texts, project.folder / "more")
    (project.folder / "more" / "d.txt").write_text("four")
    rate, corpus = ("--set", "train.lr=0.002"), ("--set", f"corpus={project.folder}/more")
    for experiment in (rate, corpus, rate):
        project.run(*experiment)
    assert project.recipe.with_suffix(".lock").read_bytes() == committed
    own = [path.read_text() for path in project.folder.glob(".experiments/*.lock")]
    assert len(own) == 2
    assert str(project.folder) not in "".join(own)

    for accepted in ((), rate, corpus):
        assert "warning" not in project.run("--locked", *accepted, "--out", "fresh").stderr
    project.run("--locked", *rate, *corpus, expect=2)
    assert "-> 0.004" in project.run("--locked", "--set", "train.lr=0.004", expect=2).stderr
    project.recipe.write_text(project.recipe.read_text().replace("corpus: texts", "corpus: more"))
    project.run("--locked", expect=2)


def test_an_experiment_outlasts_an_edit_of_the_recipe(project):
    project.write(step("a", "fit", lr=1), step("b", "fit", lr=1))
    project.run()
    project.run("--set", "b.lr=2")
    project.write(step("a", "fit", lr=3), step("b", "fit", lr=1))
    project.run()
    project.run("--locked", "--set", "b.lr=2", expect=2)
    project.run("--locked", "--set", "b.lr=2", "--set", "a.lr=1")


def test_the_value_used_for_null_is_recorded_and_changes_nothing(project):
    project.write(step("train", "fit"))
    for status in ("ran", "cached"):
        train = project.run().steps["train"]
        assert (train["status"], train["params"]["seed"]) == (status, 7)
    entry = lock(project)["steps"]["train"]
    assert (entry["params"]["seed"], entry["defaults"]) == (7, ["seed"])
    assert "<th>seed<td>7" in (project.out / "report.html").read_text()
    project.run("--locked")
    assert "seed unset -> 8" in project.run("--locked", "--set", "train.seed=8", expect=2).stderr


@pytest.mark.parametrize("has_links", [True, False])
def test_going_back_restores_every_kind_of_output(project, texts, monkeypatch, has_links):
    def no_links(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(outputs.os, "link", no_links)
    first, other = project.run(), ("--set", "audio.ending=!")
    (mine := project.out / "train" / "pages" / "mine.md").write_text("mine")
    project.run(*other)
    assert "an earlier run has" in project.run("--dry-run").steps["audio"]["reasons"][-1]
    for args, ending in [((), ""), (other, "!"), ((), "")]:
        back = project.run(*args)
        assert origins(back) == ["retired", "retired"]
        assert read_texts(project.out / "audio" / "texts")["a.txt"] == f"ONE{ending}"
        assert (project.out / "train" / "pages" / "0.txt").read_text() == f"ONE{ending}"
    assert (project.out / "train" / "book.txt").read_text() == "ONE TWO THREE"
    assert (back.steps["audio"]["metrics"], mine.read_text()) == (
        first.steps["audio"]["metrics"],
        "mine",
    )
    assert "<td>THREE<" in (project.out / "report.html").read_text().replace("\n", "<")
    assert origins(project.run()) == ["cached", "cached"]
    (texts / "a.txt").write_text("uno")
    assert project.run().steps["audio"]["metrics"]["processed"] == 1


def test_the_work_of_a_result_is_found_again_with_it(project):
    project.write(step("train", "snapshots", max_steps=2))
    for rate, origin in [(1, "ran"), (2, "ran"), (3, "ran"), (1, "retired"), (3, "retired")]:
        assert origins(project.run("--set", f"train.lr={rate}")) == [origin]
        (history,) = project.out.glob("train/work/training/checkpoints/*/history")
        assert history.read_text() == (project.out / "train" / "model.txt").read_text()
        assert history.read_text().startswith(f"2 {rate}.0")


@pytest.mark.parametrize("what", ["steps/*", "files/*/*", "clean", "force", "too old"])
def test_an_earlier_result_that_is_gone_or_unwanted_is_made_again(project, monkeypatch, what):
    monkeypatch.setattr(earlier_results, "KEPT_RESULTS", 1)
    project.write(step("train", "fit"))
    project.run()
    for rate in [2, 3] if what == "too old" else [2]:
        project.write(step("train", "fit", lr=rate))
        project.run()
    for path in project.out.glob(f"train/work/retired/results/{what}"):
        path.write_text("9")
    if what == "clean":
        assert "earlier settings" in project.cli("clean", project.recipe).stdout
    elif what == "too old":
        assert len(list(project.out.glob("train/work/retired/results/files/*/*"))) == 1
    project.write(step("train", "fit"))
    assert origins(project.run(*["--force=train"] * (what == "force"))) == ["ran"]
    assert (project.out / "train" / "model" / "weights.txt").read_text() == "1"


def test_a_removed_clip_is_not_kept(project, texts):
    project.run()
    (texts / "a.txt").unlink()
    project.run()
    assert not list(project.out.glob("audio/work/retired/*"))


def test_diff_says_that_an_input_changed(project, texts):
    project.run("--out", "before")
    project.run()
    (texts / "a.txt").write_text("uno")
    project.run()
    lines = project.cli("diff", project.out).stdout.splitlines()
    assert lines[0].startswith("audio: the content of input changed (")
    assert lines[-1].startswith("train: the content of data changed (")
    assert project.cli("diff", project.out, "--json").json[0]["kind"] == "input"
    assert "audio: input input" in project.cli("diff", "before", "before", project.out).stdout


def test_diff_names_another_commit_of_a_hub_model(project, texts):
    hub, path = ("--set", "train.base=owner/name"), project.recipe.with_suffix(".lock")
    project.run(*hub)
    path.write_text(path.read_text().replace("latest", "abc123"))
    project.run(*hub, "--locked")
    assert "(owner/name@latest -> owner/name@abc123)" in project.cli("diff", project.out).stdout
    project.run(*hub, "--set", "train.mood=cross", expect=1)
    assert "base" not in project.cli("diff", project.out).stdout


def sweep(project):
    train = step("train", "fit", lr="${matrix.lr}") | {"matrix": {"lr": [0.03, 2]}}
    project.write(train, step("score", "grade", model="${steps.train.model}"))


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("train.lr=4", {"train-4": 4, "score-4": 1000}),
        ("train.lr=[2, 4]", {"train-2": 2, "train-4": 4, "score-2": 1000, "score-4": 1000}),
        ("score-2.at_most=9", {"train-0_03": 0.03, "train-2": 2, "score-0_03": 1000, "score-2": 9}),
    ],
)
def test_set_changes_an_axis_or_one_instance(project, assignment, expected):
    sweep(project)
    steps = project.run("--dry-run", "--set", assignment).steps
    params = {id: each["params"] for id, each in steps.items()}
    assert {id: each.get("lr", each.get("at_most")) for id, each in params.items()} == expected


def test_set_reruns_only_the_instance_that_it_names(project):
    sweep(project)
    project.run()
    assert origins(project.run("--set", "train-0_03.seed=1")) == ["ran", *["cached"] * 3]


@pytest.mark.parametrize(
    ("assignment", "words"),
    [
        ("train-0_3.seed=1", 'Did you mean "train-0_03"?'),
        ("train-2.sed=1", '--set:1:1: step "train-2": unknown parameter "sed"'),
        ("train-2.lr=1", "Set train.lr to change the matrix"),
        ("score-2.model=${steps.train.model}", "Set score.model"),
    ],
)
def test_errors_in_set_on_a_matrix(project, assignment, words):
    sweep(project)
    assert words in project.run("--set", assignment, expect=2).stderr


def test_set_cannot_make_instances_identical(project):
    project.write(step("train", "fit", family="size-${matrix.n}") | {"matrix": {"n": [1, 2]}})
    assert "the same for every" in project.run("--set", "train.family=a", expect=2).stderr


def test_clean_offers_the_work_of_finished_steps_only(project, texts):
    project.write(
        step("done", "fit", family="resumable"),
        step("broken", "fit", family="resumable"),
        step("audio", "upper", input="texts"),
        step("index", "index", data="${steps.audio.texts}"),
    )
    project.run()
    project.run("--set", "broken.lr=500", expect=1)
    (project.out / "done" / "work" / "link").hardlink_to(project.recipe)
    offer = project.cli("clean", project.recipe)
    assert "done holds 1 B of outputs and 5 kB of work" in offer.stderr
    assert "--work would free 5 kB more" in offer.stdout
    assert project.cli("clean", project.recipe, "--work", "--dry-run").stdout.endswith("5 kB\n")
    assert project.cli("clean", project.recipe, "--work").stdout.endswith("freed 5 kB\n")
    assert [path.parts[-3] for path in project.out.glob("*/work/state")] == ["broken"]
    assert set(origins(project.run())) == {"cached"}


def test_outputs_stay_out_of_git_and_the_users_files_do_not(project, texts):
    (project.folder / "mine").mkdir()
    (project.folder / "mine" / "notes.md").write_text("mine")
    project.run()
    project.run("--out", "mine")
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    status = subprocess.check_output(["git", "status", "-suall"], cwd=project.folder, text=True)
    assert "mine/notes.md" in status
    assert "runs/" not in status


def test_a_later_step_can_read_what_was_just_restored(project, texts):
    project.write(
        step("audio", "upper", input="texts"), step("again", "upper", input="${steps.audio.texts}")
    )
    project.run("--until=audio")
    project.run("--until=audio", "--set", "audio.ending=!")
    result = project.run()
    assert origins(result) == ["retired", "ran"]
    assert result.steps["again"]["metrics"]["processed"] == 3


@pytest.mark.parametrize("how", ["linked", "moved"])
def test_clean_keeps_tracked_files_however_the_folder_is_named(project, texts, how):
    project.write(
        step("audio", "upper", input="texts"), step("index", "index", data="${steps.audio.texts}")
    )
    project.run()
    other = project.folder / "other"
    other.symlink_to(project.out) if how == "linked" else project.out.rename(other)
    project.cli("clean", project.recipe, "--work", "--out", other)
    assert (other / "index" / "work" / "cache" / "all.txt").exists()
