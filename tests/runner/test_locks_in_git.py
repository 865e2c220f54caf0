"""The lock file as a team meets it: in pull requests and in merges."""

import shutil
import subprocess

import pytest
import yaml

from tests.runner.test_experiments import lock
from tests.support import step


@pytest.fixture
def git(project):
    def git(*args, check=True):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
        done = subprocess.run(command, cwd=project.folder, capture_output=True, check=check)
        return done.stdout.decode()

    git("init", "-qb", "main")
    return git


def commit(project, git, first=1, second=1):
    project.write(step("a", "fit", lr=first), step("b", "fit", lr=second))
    project.run()
    git("add", "--all")
    git("commit", "-qm", "Run")


def test_an_experiment_leaves_git_clean_and_can_be_repeated(project, git):
    commit(project, git)
    project.run("--set=a.lr=2")
    assert git("status", "--porcelain") == ""
    shutil.rmtree(project.out)
    project.run("--locked", "--set=a.lr=2")
    assert "lr 2.0 -> 3.0" in project.run("--locked", "--set=a.lr=3", expect=2).stderr


def test_the_lock_holds_headline_metrics_and_diff_shows_what_a_branch_did(project, git):
    commit(project, git)
    assert lock(project)["steps"]["a"]["metrics"] == {"loss": 2, "steps": 10}
    assert project.cli("diff", "recipe.yaml").stdout == "no differences\n"
    git("switch", "-qc", "topic")
    shutil.copy(project.folder / "recipe.lock", project.folder / "before.lock")
    project.write(step("a", "fit", lr=2), step("b", "fit"))
    project.run()
    expected = "a: lr 1.0 -> 2.0\na: metric loss 2 -> 1 (-1)\n"
    assert project.cli("diff", "recipe.lock").stdout == expected
    git("commit", "-qam", "Raise the rate")
    for pair in (
        ("before.lock", "recipe.lock"),
        ("main:recipe.lock", "recipe.lock"),
        ("HEAD~1:recipe.yaml", f"topic:{project.recipe}"),
    ):
        assert project.cli("diff", *pair).stdout == expected
    assert "a: metric loss" in project.cli("diff", "before.lock", *["recipe.lock"] * 2).stdout


@pytest.mark.parametrize(
    ("first", "words"),
    [
        ("nowhere:recipe.lock", 'git has no recipe.lock at "nowhere"'),
        ("main:other.lock", 'git has no other.lock at "main"'),
        ("recipe.lok.lock", "does not exist"),
        ("runs/test", "Compare it with another lock file"),
    ],
)
def test_diff_says_what_it_cannot_open(project, git, first, words):
    commit(project, git)
    assert words in project.cli("diff", first, "recipe.lock", expect=2).stderr


@pytest.mark.parametrize("style", ["merge", "diff3"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_merge_conflict_is_named_by_locked_and_mended_by_a_run(project, git, style, newline):
    commit(project, git)
    git("switch", "-qc", "topic")
    commit(project, git, first=2)
    git("switch", "-q", "main")
    commit(project, git, first=3)
    git("-c", f"merge.conflictStyle={style}", "merge", "topic", check=False)
    git("checkout", "--theirs", "recipe.yaml")
    path = project.folder / "recipe.lock"
    path.write_text(path.read_text(), newline=newline)
    line = 1 + [each[:7] for each in path.read_text().split("\n")].index("<" * 7)

    assert f"recipe.lock:{line}: git has left" in project.run("--locked", expect=2).stderr
    assert "merge conflict" in project.cli("diff", "recipe.lock", expect=2).stderr
    project.run("--set=b.lr=2")
    assert "<" * 7 in path.read_text()
    project.run("--until=a")
    assert path.read_text() == git("show", "topic:recipe.lock")


@pytest.mark.parametrize("has_wiring", [True, False])
def test_locked_refuses_an_input_from_another_step(project, texts, has_wiring):
    sets = [step(id, "upper", input="texts", ending=id) for id in ("trainset", "testset")]
    project.write(*sets, step("train", "join", data="${steps.trainset.texts}"))
    project.run()
    if not has_wiring:  # As c42c3ad wrote it.
        entries = lock(project)
        del entries["steps"]["train"]["wiring"]
        project.recipe.with_suffix(".lock").write_text(yaml.safe_dump(entries))
    project.run("--locked")
    project.write(*sets, step("train", "join", data="${steps.testset.texts}"))
    assert "${steps.testset.texts}" in project.run("--locked", expect=2).stderr
