import hashlib
import re
import shutil
import subprocess

import msgspec
import yaml

from tests.support import step


def lock(project):
    return project.recipe.with_suffix(".lock")


def test_lock_file_is_the_same_wherever_the_run_was(project, texts, tmp_path_factory):
    args = ("--set", "train.base=owner/name", "--set", "train.copy_to=copy.txt")
    project.run(*args)
    text = lock(project).read_text()
    assert str(project.folder) not in text
    assert not re.search(r"\d{4}-\d\d-\d\d", text)
    train = yaml.safe_load(text)["steps"]["train"]
    assert train["params"]["lr"] == 0.001
    assert train["outputs"]["book"] == "sha256:" + hashlib.sha256(b"ONE TWO THREE").hexdigest()
    assert train["revisions"] == {"owner/name": "latest"}
    assert train["libraries"]["msgspec"] == msgspec.__version__

    lock(project).unlink()
    clone = shutil.copytree(texts, tmp_path_factory.mktemp("other") / "clone")
    project.run(*args, "--set", f"corpus={clone}", "--set", "audio.workers=1", "--out", "other")
    assert lock(project).read_text() == text


def test_locked_refuses_every_difference_before_running(project, texts):
    assert "Run once without it" in project.run("--locked", expect=2).stderr
    project.run("--set", "train.lr=1e-5")
    project.run("--locked", "--set", "train.lr=1e-5", "--out", "fresh")
    (texts / "a.txt").write_text("uno")
    stderr = project.run("--locked", expect=2).stderr
    assert "audio: the content of input differs" in stderr
    assert "train: lr 1e-05 -> 0.001" in stderr
    assert (project.out / "train" / "book.txt").read_text() == "ONE TWO THREE"


def test_locked_holds_a_hub_model_to_its_commit(project, texts):
    args = ("--set", "train.base=owner/name")
    project.run(*args)
    lock(project).write_text(lock(project).read_text().replace("latest", "abc123"))
    assert project.run(*args, "--locked").steps["train"]["reasons"] == [
        "owner/name latest -> abc123"
    ]
    assert project.run(*args, "--locked").steps["train"]["status"] == "cached"


def test_lock_file_keeps_steps_that_did_not_run(project, texts):
    project.run()
    before = lock(project).read_text()
    project.run("--until", "audio")
    project.run("--set", "train.mood=cross", expect=1)
    assert lock(project).read_text() == before


def test_unreadable_lock_file_is_not_overwritten(project, texts):
    for text, words in [("<<<<<<< HEAD\n", "Restore it"), ("version: 9", "Upgrade voxrecipe")]:
        lock(project).write_text(text)
        assert words in project.run(expect=None).stderr
        assert lock(project).read_text() == text


def test_record_has_the_git_commit_and_dirty_state(project, texts):
    def git(*args):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
        return subprocess.check_output(command, cwd=project.folder, text=True).strip()

    git("init", "-q")
    git("commit", "--allow-empty", "-qm", "Start")
    assert project.run().json["git"]["dirty"] is True
    git("add", "recipe.yaml")
    git("commit", "-qm", "Add a recipe")
    assert project.run().json["git"] == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    project.recipe.write_text(project.recipe.read_text() + "# edited\n")
    assert project.run().json["git"]["dirty"] is True


def test_diff(project, texts):
    project.run()
    assert "fewer than two runs" in project.cli("diff", project.out, expect=2).stderr
    project.run("--out", "other")
    assert project.cli("diff", project.out, "other").stdout == "no differences\n"
    for _ in range(2):
        project.run("--set", "train.lr=0.003")
    expected = "train: lr 0.001 -> 0.003\ntrain: metric score 1 -> 3 (+2)\n"
    assert project.cli("diff", project.out).stdout == expected
    assert project.cli("diff", "other/run.json", project.out).stdout == expected
    assert project.cli("diff", project.out, "--json").json[1]["after"] == 3
    assert "holds no run" in project.cli("diff", "texts", "other", expect=2).stderr


def test_clean_deletes_only_what_it_wrote_and_no_step_uses(project, texts):
    project.run()
    project.run("--set", "train.mood=cross", expect=1)
    project.cli("clean", project.recipe)
    assert not list(project.out.glob("train/work/retired/*"))
    assert project.run().steps["train"]["status"] == "cached"

    mine = [project.out / name for name in ("notes.md", "plots/a.png", "train/pages/mine.txt")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    project.write(step("audio", "upper", input="texts"))
    assert "book.txt" in project.cli("clean", project.recipe, "--dry-run").stdout
    assert (project.out / "train" / "book.txt").exists()
    project.cli("clean", project.recipe)
    assert [path for path in (project.out / "train").rglob("*") if path.is_file()] == mine[-1:]
    assert all(path.exists() for path in mine)
    assert project.run().steps["audio"]["status"] == "cached"


def test_clean_keeps_an_old_output_that_a_step_names_by_path(project, texts):
    project.run()
    project.write(step("train", "join", data="runs/test/audio/texts"))
    project.cli("clean", project.recipe)
    assert project.run().steps["train"]["status"] == "cached"
