"""The documented family, installed by pip."""

import subprocess

import pytest

from tests.ops.training.support import published
from tests.support import ROOT, install_example, step

EXAMPLE = ROOT / "examples" / "voxrecipe-keywords"
PAGE = (ROOT / "docs" / "how-to" / "add-a-model-family.md").read_text()


def test_the_page_shows_the_declaration_that_is_tested():
    assert (EXAMPLE / "voxrecipe_keywords" / "__init__.py").read_text() in PAGE


@pytest.mark.slow
def test_an_installed_family_trains_on_two_ranks_resumes_and_is_scored(project, espeak):
    environment = install_example(EXAMPLE.name, project)
    subprocess.run([EXAMPLE / "make-corpus.sh", project.folder / "words"], check=True)
    project.recipe.write_text("name: test\n" + PAGE.split("```yaml\n")[1].split("```")[0])

    def run(*options, expect=0):
        return project.call(
            "run", project.recipe, "--json", *options, expect=expect, env=environment
        )

    run("--set", "train.max_steps=25")
    metrics = run().steps["train"]["metrics"]
    assert (metrics["ranks"], metrics["ranks_in_sync"], metrics["resumed_from"]) == (2, True, 25)
    assert metrics["held_out_clips"] > 15
    assert metrics["accuracy_before"] < 0.6 < 0.9 < metrics["accuracy_after"]
    resumed = published(project)
    run("--force", "train")
    assert published(project) == resumed

    task = project.folder / "site" / "voxrecipe_keywords" / "task.py"
    task.write_text(task.read_text() + "# Edited.\n")
    assert "starts over: the plugin's code changed" in run().stderr

    checkpoint = project.out / "train" / "checkpoint"
    tune = step("tune", "optimize", checkpoint=checkpoint, data="words", held_out=0.25, max_steps=1)
    project.write(tune)
    before = run().steps["tune"]["metrics"]["held_out_loss_before"]
    assert before == pytest.approx(metrics["held_out_loss_after"], rel=1e-3)
    assert "Install the plugin" in project.run(expect=2).stderr

    project.write(tune, step("file", "export", checkpoint="${steps.tune.checkpoint}"))
    assert "is a keyword classifier, and export is for" in run(expect=2).stderr


def test_a_broken_family_leaves_the_others_working(project):
    (info := project.folder / "site" / "broken-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[voxrecipe.families]\nbroken = nowhere:FAMILY\n")
    environment = {"PYTHONPATH": str(info.parent)}
    recipe = ROOT / "recipes" / "speaker-encoder.yaml"
    assert ": ok" in project.call("validate", recipe, env=environment).stdout
