"""No command loses a finished result that is still wanted, or anything that a person typed."""

import json
import shutil
from pathlib import Path

import pytest

from tests.runner.test_experiments import origins
from tests.runner.toys.toy_ops import read_texts
from tests.support import step


def clean(project, *options):
    return project.cli("clean", project.recipe, *options).stdout


def kept_edits(project):
    paths = filter(Path.is_file, sorted(project.out.glob("*/your-edits/**/*")))
    return {str(path.relative_to(project.out)): path.read_text() for path in paths}


@pytest.mark.parametrize("last", [0, 1])
def test_clean_keeps_the_recipes_result_and_the_experiments(project, last):
    project.write(step("train", "snapshots"))
    runs = [(), ("--set=train.lr=2",)]
    for options in (runs[1 - last], runs[last]):
        project.run(*options)
    assert clean(project).endswith("freed 0 B\n")
    assert origins(project.run(*runs[1 - last])) == ["retired"]
    for options in runs:
        longer = project.run(*options, "--set=train.max_steps=12")
        assert longer.steps["train"]["metrics"]["from"] == 10


def test_clean_keeps_the_results_of_each_corpus_and_the_last_of_a_setting(project, texts):
    for name in ("ann", "bob"):
        (shutil.copytree(texts, project.folder / name) / "a.txt").write_text(name)
    runs = ["corpus=ann", "corpus=bob", "train.title=A", "train.title=B", "train.lr=1"]
    for each in runs:
        project.run("--set", each)
    assert "--experiments would free" in clean(project)
    found = [origins(project.run("--set", runs[at])) for at in (0, 1, 3, 2)]
    assert found == [["retired"] * 2] * 3 + [["cached", "ran"]]


def test_clean_with_experiments_keeps_only_the_recipes_own(project):
    project.write(step("train", "snapshots"))
    for options in ([], ["--set=train.lr=2"], ["--set=train.clips=b"]):
        project.run(*options)
    clean(project, "--experiments")
    assert len(list(project.out.glob("train/work/attempts/*"))) == 2
    assert origins(project.run()) == ["retired"]
    assert project.run("--set=train.lr=2").steps["train"]["metrics"]["from"] == 0


@pytest.mark.parametrize("goes_back", [False, True])
def test_spoiling_an_experiments_output_leaves_the_recipes_result_whole(project, texts, goes_back):
    runs = [[], ["--set=train.lr=2"]]  # Their outputs are alike.
    for options in runs * (1 + goes_back):
        project.run(*options)
    (project.out / "train" / "book.txt").write_text("spoilt")
    shutil.rmtree(project.out / "train" / "pages")
    assert origins(project.run()) == ["cached", "retired"]
    assert (project.out / "train" / "book.txt").read_text() == "ONE TWO THREE"


def test_clean_loses_nothing_once_its_log_is_damaged(project):
    project.write(step("train", "snapshots"))
    project.run()
    project.run("--set=train.lr=2")
    (project.out / "train" / ".voxrecipe" / "attempts.json").write_text("damaged")
    project.run("--set=train.lr=3")
    assert clean(project).endswith("freed 0 B\n")


def test_no_number_of_experiments_displaces_the_recipes_result(project):
    project.write(step("train", "fit"))
    project.run()
    for rate in range(2, 12):
        project.run(f"--set=train.lr={rate}")
    assert len(list(project.out.glob("train/work/retired/results/steps/*"))) == 1 + 5
    assert origins(project.run()) == ["retired"]


def test_clean_keeps_the_instances_of_another_set(project):
    project.write(step("train", "fit", lr="${matrix.lr}") | {"matrix": {"lr": [1, 2]}})
    project.run()
    project.run("--set=train.lr=3")
    clean(project)
    clean(project, "--set=train.lr=3", "--experiments")
    assert origins(project.run()) + origins(project.run("--set=train.lr=3")) == ["cached"] * 3
    clean(project, "--experiments")
    assert not (project.out / "train-3").exists()


@pytest.mark.parametrize(
    "name", ["audio/texts/manifest.json", "train/book.txt", "train/pages/0.txt"]
)
@pytest.mark.parametrize("options", [[], ["--set=audio.ending=!"]])
def test_an_edit_of_an_output_is_kept_and_the_run_says_where(project, texts, name, options):
    project.run("--set=audio.ending=!")
    project.run()
    id, _, inside = name.partition("/")
    for number in (1, 2):
        (project.out / name).write_text(f"correction {number}")
        result = project.run(*options)
        place = project.out / id / "your-edits" / str(number) / inside
        assert str(place) in result.stderr
        assert str(place) in result.steps[id]["warnings"][-1]
    clean(project, "--work", "--experiments")
    assert list(kept_edits(project).values()) == ["correction 1", "correction 2"]
    assert "warning" not in project.run(*options).stderr


def test_an_edit_made_while_its_step_runs_is_kept(project, texts):
    project.run()
    project.run("--set", f"train.copy_to={project.out}/train/book.txt")
    assert kept_edits(project) == {"train/your-edits/1/book.txt": "copy"}


def test_clean_keeps_an_edit_in_a_step_that_has_left_the_recipe(project, texts):
    project.run()
    (project.out / "train" / "book.txt").write_text("mine")
    project.write(step("audio", "upper", input="texts"))
    assert "you had edited it" in clean(project)
    assert kept_edits(project) == {"train/your-edits/1/book.txt": "mine"}


def test_a_file_put_into_an_output_reaches_no_later_step_and_no_cache(project, texts):
    project.write(
        step("audio", "upper", input="texts"), step("again", "upper", input="${steps.audio.texts}")
    )
    project.run("--until=audio")
    (private := project.folder / "private").mkdir()
    (private / "diary.txt").write_text("secret")
    shutil.copytree(private, project.out / "audio" / "texts" / "copied")
    (project.out / "audio" / "texts" / "linked").symlink_to(private)

    result = project.run("--cache=cache")
    assert len(read_texts(project.out / "again" / "texts")) == 3
    shared = filter(Path.is_file, (project.folder / "cache").rglob("*"))
    assert not any(b"secret" in path.read_bytes().lower() for path in shared)
    assert "audio/your-edits/1/texts/copied/diary.txt" in result.stderr
    assert (project.out / "audio/your-edits/1/texts/linked/diary.txt").read_text() == "secret"
    assert (private / "diary.txt").exists()


@pytest.fixture
def languages(project):
    for language, rate in (("en", 1), ("uz", 2)):
        (project.folder / language).mkdir()
        steps = [step("train", "fit", lr=rate), step(f"only-{language}", "fit")]
        (project.folder / language / "recipe.yaml").write_text(
            json.dumps({"version": 1, "steps": steps})
        )
    return lambda *arguments: project.cli(*arguments, *["--json"] * (arguments[0] == "run"))


def test_two_recipes_of_one_name_get_a_folder_each(project, languages):
    outs = [languages("run", f"{each}/recipe.yaml").json["out"] for each in ("en", "uz")]
    assert outs == [str(project.folder / "runs" / name) for name in ("recipe", "recipe-uz")]
    for each in ("uz", "en"):
        languages("clean", f"{each}/recipe.yaml", "--work", "--experiments")
    for each in ("en", "uz"):
        assert origins(languages("run", f"{each}/recipe.yaml")) == ["cached", "cached"]
    (project.folder / "uz").rename(project.folder / "uzbek")
    assert languages("run", "uzbek/recipe.yaml").json["out"] == outs[1]
    (project.folder / "uzbek").rename(project.folder / "uz")
    languages("run", "uz/recipe.yaml")
    shutil.rmtree(project.folder / "en")
    assert languages("run", "uz/recipe.yaml").json["out"] == outs[1]


def test_two_recipes_that_are_given_one_folder_keep_their_results(project, languages):
    (project.folder / "far" / "away").mkdir(parents=True)
    (project.folder / "both").symlink_to("far/away")
    for each in ("en", "uz"):
        languages("run", f"{each}/recipe.yaml", "--out=both")
    languages("clean", "uz/recipe.yaml", "--out=both", "--experiments")
    assert origins(languages("run", "en/recipe.yaml", "--out=both")) == ["retired", "cached"]


def test_a_renamed_recipe_and_a_copied_project_keep_their_folder(project, texts, tmp_path_factory):
    project.run()
    project.recipe = project.recipe.rename(project.folder / "renamed.yaml")
    assert origins(project.run()) == ["cached", "cached"]
    project.folder = shutil.copytree(project.folder, tmp_path_factory.mktemp("copy") / "project")
    project.recipe = project.folder / "renamed.yaml"
    assert origins(project.run()) == ["cached", "cached"]
