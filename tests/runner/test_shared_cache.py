import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from tests.support import Project, step
from voxrecipe.runner import run_recipe
from voxrecipe.runner.store import bundle

PIPELINE = [
    step("audio", "upper", input="texts"),
    step("train", "join", data="${steps.audio.texts}"),
    step("index", "index", data="${steps.audio.texts}"),
    step("found", "lookup", index="${steps.index.index}"),
]
ALL_BUT_THE_LAST = ["cache", "cache", "cache", "ran"]
"""`index` writes absolute paths, so in each clone it gives `found` another input."""


def origins(result):
    return [each["restored_from"] or each["status"] for each in result.json["steps"]]


def clone_of(project, folder):
    shutil.copytree(project.folder, folder, ignore=shutil.ignore_patterns("runs"))
    return Project(folder)


@pytest.fixture
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def clone(project, texts, tmp_path_factory):
    project.write(*PIPELINE)
    return clone_of(project, tmp_path_factory.mktemp("clones") / 'a "clöne"')


def check_sharing(project, clone, location):
    assert origins(project.run("--cache", location)) == ["ran"] * 4
    shutil.rmtree(project.out)
    pulled = clone.run("--cache", location)
    assert origins(pulled) == ALL_BUT_THE_LAST
    assert pulled.steps["index"]["summary"].startswith(f"kept in {clone.out}")
    assert (clone.out / "train" / "book.txt").read_text() == "ONE TWO THREE"
    assert origins(clone.run()) == ["cached"] * 4

    assert origins(clone.run("--cache", location, "--set", "found.ending=!"))[-1] == "ran"
    assert (clone.out / "found" / "book.txt").read_text() == "ONE TWO THREE!"
    assert origins(project.run("--cache", location, "--set", "found.ending=!")) == ALL_BUT_THE_LAST
    (clone.folder / "texts" / "a.txt").write_text("uno")
    assert clone.run("--cache", location).steps["audio"]["metrics"]["processed"] == 1


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_clone_pulls_and_builds_on_what_it_pulled(project, clone, cache, scheme):
    check_sharing(project, clone, f"{scheme}{cache}")


def test_it_is_off_unless_named_and_takes_what_was_run_before(project, clone, cache, monkeypatch):
    project.run()
    monkeypatch.setenv("VOXRECIPE_CACHE", str(cache))
    project.run("--cache", "")
    project.run("--dry-run")
    assert not os.listdir(cache)
    project.run()
    assert clone.run("--dry-run").steps["audio"]["reasons"][-1] == "the cache has this result"
    assert origins(clone.run("--force", "train")) == ["cache", "ran", "cache", "ran"]
    shutil.rmtree(cache)
    assert project.run().stderr.count("pushed") == 4


def test_what_would_not_work_elsewhere_is_not_shared(project, clone, cache):
    args = ["--cache", cache, "--set=train.copy_to=copy.txt"]
    project.run(*args)
    assert origins(clone.run(*args)) == ["cache", "ran", "cache", "ran"]
    tired = ["--cache", cache, "--until=train", "--set=train.mood=tired"]
    project.run(*tired)
    assert clone.run(*tired).steps["train"]["status"] == "ran"


def test_locked_takes_only_the_locked_commit_of_a_hub_model(project, clone, cache):
    args = ("--cache", cache, "--set", "train.base=owner/name")
    project.run(*args)
    locked = project.recipe.with_suffix(".lock").read_text()
    clone.recipe.with_suffix(".lock").write_text(locked.replace("latest", "abc123"))
    assert origins(clone.run(*args, "--locked"))[:2] == ["cache", "ran"]


@pytest.mark.parametrize("part", ["steps/*", "files/*/*"])
@pytest.mark.parametrize("damage", ["flip", "cut", "swap"])
def test_a_damaged_entry_costs_the_work_and_is_repaired(project, clone, cache, part, damage):
    args = ("--cache", cache, "--until", "train")
    project.run(*args)
    paths = sorted(cache.glob(f"*/{part}"))
    contents = [path.read_bytes() for path in paths]
    for path, own, other in zip(paths, contents, [*contents[1:], contents[0]], strict=True):
        flipped = own[:-1] + bytes([own[-1] ^ 1])
        path.write_bytes({"flip": flipped, "cut": own[:-1], "swap": other}[damage])
    result = clone.run(*args)
    assert origins(result)[:2] == ["ran", "ran"]
    assert "is damaged" in result.stderr
    assert (clone.out / "train" / "book.txt").read_text() == "ONE TWO THREE"
    assert origins(clone.run(*args, "--out", "third"))[:2] == ["cache", "cache"]


@pytest.mark.parametrize("field", ["output", "work", "filename", "digest"])
def test_an_entry_cannot_name_a_file_outside_its_step(project, cache, field):
    project.write(step("train", "fit"))
    project.run("--cache", cache)
    (path,) = cache.glob("*/steps/*")
    good, victim = path.read_bytes(), project.folder / "victim"
    victim.write_text("mine")
    for name in [*("../" * depth + "victim" for depth in range(2, 7)), str(victim)]:
        entry = bundle.decode(good)
        (file,) = entry.outputs["model"]
        renamed = msgspec.structs.replace(file, raw_name=name.encode())
        if field == "output":
            entry.outputs["model"].append(renamed)
        elif field == "work":
            entry.work.append(renamed)
        elif field == "filename":
            entry.record.filenames["model"] = name
        else:
            entry.outputs["model"] = [msgspec.structs.replace(file, digest=name)]
        path.write_bytes(entry.encode())
        shutil.rmtree(project.out)
        result = project.run("--cache", cache)
        assert (origins(result), "is damaged" in result.stderr) == (["ran"], True)
        assert [each.read_text() for each in project.folder.rglob("victim")] == ["mine"]


def test_writers_side_by_side_leave_whole_entries(project, clone, cache):
    def write(number):
        out, forced = project.folder / f"out{number}", [each["id"] for each in PIPELINE]
        return run_recipe(project.recipe, out=out, cache=cache, force=forced).ok

    with ThreadPoolExecutor() as pool:
        assert all(pool.map(write, range(4)))
    assert origins(clone.run("--cache", cache)) == ALL_BUT_THE_LAST
    assert not list(cache.rglob("*.partial"))


def test_a_cache_that_does_not_work_costs_one_warning(project, clone):
    for location in ("recipe.yaml/below", "nosuch://ann:hunter2@bucket/cache"):
        result = project.run("--cache", location, "--out", f"out{len(location)}")
        assert (origins(result), result.stderr.count("warning")) == (["ran"] * 4, 1)
        assert "hunter2" not in result.stderr
    assert "is a file" in project.run("--cache", "recipe.yaml", expect=2).stderr


def test_a_cache_inside_the_corpus_is_no_part_of_it(project, texts):
    project.run("--cache", "texts/cache")
    assert origins(project.run("--cache", "texts/cache")) == ["cached", "cached"]
