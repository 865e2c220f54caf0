import os
import random
import shutil
import time

import pytest

from tests.runner.toys.toy_ops import read_texts
from tests.support import step
from voxrecipe.runner import RecipeError, run_recipe
from voxrecipe.runner.store import hashing


def statuses(result):
    return [each["status"] for each in result.json["steps"]]


def counts(result):
    metrics = result.steps["audio"]["metrics"]
    return metrics["processed"], metrics["reused"]


def book(project):
    return (project.out / "train" / "book.txt").read_text()


def why(project, *args):
    return project.cli("run", project.recipe, "--dry-run", *args).stdout.splitlines()


def test_second_run_is_cached_with_the_same_outputs_and_metrics(project, texts):
    first, second = project.run(), project.run()
    assert (statuses(first), statuses(second)) == (["ran", "ran"], ["cached", "cached"])
    assert book(project) == "ONE TWO THREE"
    assert second.steps["train"]["outputs"]["book"] == str(project.out / "train" / "book.txt")
    assert second.steps["train"]["metrics"] == first.steps["train"]["metrics"] == {"score": 1.0}


def test_one_changed_clip_costs_one_and_a_removed_one_leaves(project, texts):
    project.run()
    (texts / "a.txt").write_text("uno")
    (texts / "deep" / "c.txt").unlink()
    assert counts(project.run()) == (1, 1)
    assert book(project) == "UNO TWO"
    assert len(os.listdir(project.out / "audio" / "texts")) == 3


def test_edit_that_keeps_size_and_mtime_is_seen(project, texts):
    time.sleep(0.05)  # Past the clock tick in which every file is read again anyway.
    project.run()
    before = (texts / "a.txt").stat()
    (texts / "a.txt").write_text("uno")
    os.utime(texts / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    project.run()
    assert book(project) == "UNO TWO THREE"


def test_unchanged_files_are_not_read_again(project, texts, monkeypatch):
    project.run()
    time.sleep(0.05)
    project.run()
    read = []
    monkeypatch.setattr(hashing, "file_digest", read.append)
    assert statuses(project.run()) == ["cached", "cached"]
    assert read == []


def test_a_slow_drive_is_read_concurrently(project, texts, monkeypatch):
    for number in range(100):
        (texts / f"{number}.txt").write_text(str(number))
    busy, most = [], {}

    def slow(name):
        quick = getattr(hashing, name)

        def call(path):
            busy.append(path)
            most[name] = max(most.get(name, 0), len(busy))
            time.sleep(0.005)
            busy.pop()
            return quick(path)

        monkeypatch.setattr(hashing, name, call)

    slow("stamp")
    slow("file_digest")
    why(project)
    assert most["stamp"] > 1
    assert most["file_digest"] > 1


def test_touched_or_moved_corpus_and_moved_output_stay_cached(project, texts):
    project.run()
    (texts / "a.txt").touch()
    (texts / ".DS_Store").write_text("noise")
    assert statuses(project.run()) == ["cached", "cached"]
    shutil.copytree(texts, project.folder / "clone")
    shutil.move(project.out, project.folder / "elsewhere")
    assert statuses(project.run("--set", "corpus=clone", "--out", "elsewhere")) == ["cached"] * 2


def test_renamed_and_duplicated_clips_are_not_processed(project, texts):
    (texts / "twin.txt").write_text("one")
    assert counts(project.run()) == (3, 1)
    (texts / "b.txt").rename(texts / "z.txt")
    assert counts(project.run()) == (0, 4)
    assert book(project) == "ONE THREE ONE TWO"


@pytest.mark.parametrize("damage", ["delete", "alter", "delete all"])
def test_damaged_output_is_rebuilt_and_what_follows_stays_cached(project, texts, damage):
    project.run()
    folder = project.out / "audio" / "texts"
    victim = next(folder.glob("a.*"))
    if damage == "delete all":
        shutil.rmtree(folder)
    elif damage == "delete":
        victim.unlink()
    else:
        victim.write_text("UNO")
    again = project.run()
    assert statuses(again) == ["ran", "cached"]
    assert counts(again) == ((3, 0) if damage == "delete all" else (1, 2))
    assert victim.read_text() == "ONE"


def test_neutral_and_spelled_out_default_parameters_change_nothing(project, texts):
    project.run()
    assert statuses(project.run("--set", "audio.workers=1", "--set", "train.lr=1e-3")) == [
        "cached",
        "cached",
    ]


def test_parameter_added_by_a_later_release_is_in_no_identity_until_it_is_set(project, texts):
    project.run()
    assert "footer" not in (project.out / "train" / ".voxrecipe" / "record.json").read_text()
    assert why(project, "--set", "train.footer=.")[1] == "train: cached"
    assert why(project, "--set", "train.footer=A")[1] == "train: footer unset -> A"


def test_dry_run_says_why_and_writes_nothing(project, texts):
    assert statuses(project.run("--dry-run")) == ["pending", "pending"]
    assert sorted(os.listdir(project.folder)) == ["recipe.yaml", "texts"]
    project.run()
    assert why(project, "--set", "train.lr=5e-4") == ["audio: cached", "train: lr 0.001 -> 0.0005"]
    for name in "xyz":
        (texts / f"{name}.txt").write_text(name)
    (texts / "a.txt").write_text("uno")
    (texts / "notes.csv").write_text("")
    assert why(project) == [
        "audio: 3 clips new, 1 changed, notes.csv new",
        'train: data may change when "audio" runs',
    ]


def test_force_and_until(project, texts):
    assert statuses(project.run("--until", "audio")) == ["ran", "skipped"]
    project.run()
    forced = project.run("--force", "audio")
    assert (statuses(forced), counts(forced)) == (["ran", "cached"], (3, 0))
    assert 'Did you mean "train"?' in project.run("--force", "trian", expect=2).stderr


def test_until_does_not_need_the_inputs_of_later_steps(project, texts):
    project.run("--set", "train.base=absent", expect=2)
    assert statuses(project.run("--set", "train.base=absent", "--until", "audio"))[0] == "ran"


def test_unfinished_step_publishes_and_runs_again(project, texts):
    project.run("--set", "train.mood=tired")
    assert book(project) == "ONE TWO THREE"
    assert why(project, "--set", "train.mood=tired")[1] == "train: it stopped before the end"


def test_tracked_file_outside_the_output(project, texts):
    args = ("--set", "train.copy_to=copy.txt")
    project.run(*args)
    assert statuses(project.run(*args)) == ["cached", "cached"]
    (project.folder / "copy.txt").unlink()
    assert statuses(project.run(*args)) == ["cached", "ran"]


def test_warnings_are_repeated_when_cached(project, texts):
    project.run("--set", "train.title=A")
    assert "warning: train: titled A" in project.run("--set", "train.title=A").stderr


@pytest.mark.parametrize("pattern", ["*/.voxrecipe/items.sqlite", ".voxrecipe/digests/*", "*.json"])
def test_damaged_indexes_are_rebuilt(project, texts, pattern):
    project.run()
    paths = list(project.out.glob(pattern))
    assert paths
    for path in paths:
        path.write_bytes(b"rubbish" * 200)
    (texts / "a.txt").write_text("uno")
    project.run()
    assert book(project) == "UNO TWO THREE"


def test_newer_record_is_refused(project, texts):
    project.run()
    record = project.out / "audio" / ".voxrecipe" / "record.json"
    record.write_text(record.read_text().replace('"version": 2', '"version": 3', 1))
    assert "Upgrade voxrecipe" in project.run(expect=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_edits_always_give_what_a_fresh_run_would(project, texts, seed):
    rng = random.Random(seed)
    for _ in range(25):
        path = texts / rng.choice(["p.txt", "q.txt", "deep/r.txt", "deep/p.txt"])
        action = rng.choice(["write", "write", "remove", "damage", "fail"])
        if action == "write":
            path.write_text(rng.choice(["x", "y", "z"]))
        elif action == "remove":
            path.unlink(missing_ok=True)
        elif action == "fail":
            path.write_text("bad")
            project.run("--set", "audio.ending=?", expect=1)
            path.unlink()
        elif outputs := sorted(project.out.glob("audio/texts/**/*.*")):
            rng.choice(outputs).write_text("X")
        ending = rng.choice(["!", "!", "?"])
        project.run("--set", f"audio.ending={ending}")
        expected = {
            str(each.relative_to(texts)): each.read_text().upper() + ending
            for each in sorted(texts.rglob("*.txt"), key=str)
        }
        assert read_texts(project.out / "audio" / "texts") == expected
        assert len(list(project.out.glob("audio/texts/**/*.txt"))) == len(expected)
        assert book(project) == " ".join(expected.values())


def test_jobs_run_independent_steps_side_by_side(project, texts):
    (project.folder / "cafe").mkdir()
    both = [step(id, "join", data="${steps.audio.texts}", meet="cafe") for id in ("ann", "bob")]
    project.write(step("audio", "upper", input="texts"), *both)
    assert statuses(project.run("--jobs", "2")) == ["ran"] * 3


def test_python_api(project, texts):
    out = project.folder / "out"
    result = run_recipe(project.recipe, variables={"corpus": texts, "train.lr": 0.5}, out=out)
    assert result.ok
    assert [(each.id, each.status) for each in result.steps] == [("audio", "ran"), ("train", "ran")]
    assert result.steps[1].metrics == {"score": 500}
    assert result.steps[1].outputs["book"] == str(out / "train" / "book.txt")
    with pytest.raises(RecipeError, match='Did you mean "corpus"'):
        run_recipe(project.recipe, variables={"corpsu": "x"}, out=out)
