import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time

import pytest

from tests.runner.toys.toy_ops import read_texts
from tests.support import SAMPLE_CORPUS, step


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def fill(texts, count, word):
    for number in range(count):
        (texts / f"{number}.txt").write_text(f"{word} {number} " * 200)


def test_failure_keeps_the_last_good_output_and_the_finished_clips(project, texts):
    project.run()
    good = contents(project.out / "audio" / "texts")
    (texts / "a.txt").write_text("uno")
    (texts / "b.txt").write_text("bad")
    failed = project.run(expect=1)
    assert [each["status"] for each in failed.json["steps"]] == ["failed", "skipped"]
    assert failed.steps["audio"]["metrics"] == {"processed": 1, "reused": 1, "failed": 1}
    assert contents(project.out / "audio" / "texts") == good
    (texts / "b.txt").write_text("two")
    assert project.run().steps["audio"]["metrics"]["processed"] == 0


def test_a_failure_does_not_stop_another_branch(project, texts):
    cross = step("cross", "join", data="${steps.audio.texts}", mood="cross")
    calm = step("calm", "join", data="${steps.audio.texts}")
    project.write(step("audio", "upper", input="texts"), cross, calm)
    steps = project.run(expect=1).steps
    assert (steps["cross"]["error"], steps["calm"]["status"]) == ("not today", "ran")


def test_a_bug_leaves_its_traceback_in_a_file(project, texts):
    error = project.run("--set", "train.mood=buggy", expect=1).steps["train"]["error"]
    with open(error.split()[-1]) as log:
        assert "ZeroDivisionError: oops" in log.read()


def test_a_clip_that_changes_while_it_is_read_is_not_cached(project, texts):
    (texts / "a.txt").write_text("fickle")
    assert "changed while it was being read" in project.run(expect=1).stderr


@pytest.mark.slow
def test_sigkill_at_random_moments(project, texts):
    rng = random.Random(0)
    output, pages = project.out / "audio" / "texts", project.out / "train" / "pages"
    fill(texts, 300, "start")
    started = time.monotonic()
    project.run()
    span, killed = time.monotonic() - started, 0
    for round in range(12):
        old = read_texts(output)
        fill(texts, 300, f"round{round}")
        new = {name: (texts / name).read_text().upper() for name in old}
        process = project.spawn("run", project.recipe)
        claim = project.out / ".voxrecipe" / "running.json"
        wait_for(lambda: claim.exists() or process.poll() is not None)  # noqa: B023
        time.sleep(rng.uniform(0, span))
        process.kill()
        process.communicate()
        killed += process.returncode == -signal.SIGKILL

        assert read_texts(output) in (old, new)
        assert set(map(bytes.decode, contents(pages).values())) in (
            set(old.values()),
            set(new.values()),
        )
        project.run()
        assert read_texts(output) == new
        assert len(contents(output)) == len(new) + 1
        assert (project.out / "train" / "book.txt").read_text() == " ".join(new.values())
    assert killed


@pytest.mark.slow
def test_sigkill_during_resample_ends_in_the_same_dataset(project):
    rng = random.Random(1)
    project.write(step("audio", "resample", input=SAMPLE_CORPUS))
    project.run("--out", "unbroken")
    for _ in range(3):
        process = project.spawn("run", project.recipe)
        process.stderr.readline()
        time.sleep(rng.uniform(0, 0.4))
        process.kill()
        process.communicate()
    project.run()
    dataset = "audio/dataset"
    assert contents(project.out / dataset) == contents(project.folder / "unbroken" / dataset)


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_finished_clips_survive_a_signal(project, texts, sent):
    fill(texts, 400, "word")
    process = project.spawn("run", project.recipe, "--json", "--set", "audio.delay=0.05")
    wait_for(lambda: len(list(project.out.glob("audio/.voxrecipe/pending/texts/*"))) > 40)
    process.send_signal(sent)
    stdout, stderr = process.communicate()
    if sent != signal.SIGKILL:
        assert process.returncode == 130
        assert "Traceback" not in stderr
        assert [each["status"] for each in json.loads(stdout)["steps"]] == ["failed", "skipped"]
        assert json.loads(stdout)["steps"][0]["interrupted"]
        for shown in (stderr, *(path.read_text() for path in project.out.glob("*.md"))):
            assert "interrupted" in shown and "failed" not in shown
        assert 'badge failed"' not in (project.out / "report.html").read_text()
    assert 0 < project.run().steps["audio"]["metrics"]["reused"] < 400


def test_kill_between_the_two_renames_of_a_swap(project, texts):
    project.run()
    replaced = project.out / "train" / ".voxrecipe" / "replaced"
    replaced.mkdir()
    (project.out / "train" / "pages").rename(replaced / "pages")
    assert project.run().steps["train"]["status"] == "cached"
    assert (project.out / "train" / "pages" / "0.txt").read_text() == "ONE"


@pytest.mark.slow
def test_full_disk_at_every_stage(project, texts, small_disk):
    out, ballast = small_disk / "out", small_disk / "ballast"
    fill(texts, 20, "start")
    project.run("--out", out)
    failures = 0
    for free_pages in range(0, 70, 3):
        old = read_texts(out / "audio" / "texts")
        fill(texts, 20, f"round{free_pages}")
        new = {name: (texts / name).read_text().upper() for name in old}
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 4096 * free_pages))
        result = project.cli("run", project.recipe, "--out", out, expect=None)
        if result.status:
            failures += 1
            assert result.status == 1
            assert "is full" in result.stderr
        assert read_texts(out / "audio" / "texts") in (old, new)
        ballast.unlink()
        project.run("--out", out)
        assert (out / "train" / "book.txt").read_text() == " ".join(new.values())
    assert failures > 5


@pytest.mark.slow
def test_second_run_on_one_folder_is_refused(project, texts):
    cafe = project.folder / "cafe"
    cafe.mkdir()
    first = project.spawn("run", project.recipe, "--set", "train.meet=cafe")
    wait_for((cafe / "train").exists)
    assert f"in use by another run (process {first.pid})" in project.run(expect=2).stderr
    project.cli("clean", project.recipe, expect=2)
    project.cli("report", project.out)
    assert "<title>test: running</title>" in (project.out / "report.html").read_text()
    shutil.copytree(project.out, project.folder / "copy")
    copied = project.run("--out", "copy")
    assert f"was copied from {project.out} in the middle of a run" in copied.stderr
    assert [each["status"] for each in copied.json["steps"]] == ["cached", "ran"]
    (cafe / "guest").touch()
    first.communicate()
    assert first.returncode == 0


def test_claim_of_a_dead_machine_lapses(project, texts):
    project.run()
    claim = project.out / ".voxrecipe" / "running.json"
    claim.write_text('{"host": "elsewhere", "pid": 1, "started": 0}')
    assert "process 1 on elsewhere" in project.run(expect=2).stderr
    os.utime(claim, (time.time() - 61,) * 2)
    project.run()
    assert not claim.exists()


@pytest.mark.parametrize("corpus_and_out", [("texts", "texts/out"), (".", "runs/test")])
def test_output_inside_the_input_is_not_read_back(project, texts, corpus_and_out):
    corpus, out = corpus_and_out
    project.run("--set", f"corpus={corpus}", "--out", out)
    again = project.run("--set", f"corpus={corpus}", "--out", out, "--locked")
    assert again.steps["audio"]["status"] == "cached"
    assert again.steps["audio"]["metrics"]["processed"] == 3


@pytest.mark.parametrize("out", ["texts", "texts/deep", "mine", "texts/a.txt"])
def test_users_files_are_never_written_among(project, texts, out):
    (project.folder / "mine" / "audio").mkdir(parents=True)
    (project.folder / "mine" / "audio" / "take1.wav").write_text("precious")
    before = contents(project.folder)
    assert "another --out" in project.run("--out", out, expect=2).stderr
    assert contents(project.folder) == before


def test_a_users_file_that_no_step_reads_survives_reruns(project, texts):
    project.run()
    notes = [project.out / "train" / "pages" / "notes.md", project.out / "audio" / "texts" / ".x"]
    for note in notes:
        note.write_text("mine")
    assert project.run().steps["audio"]["status"] == "cached"
    project.run("--set", "audio.ending=!")
    assert [note.read_text() for note in notes] == ["mine", "mine"]


@pytest.mark.parametrize("keep", [[], ["deep"]])
def test_an_emptied_input_is_an_error(project, texts, keep):
    project.run()
    shutil.rmtree(texts)
    texts.joinpath(*keep).mkdir(parents=True)
    assert "Is its drive mounted?" in project.run(expect=2).stderr
    assert len(read_texts(project.out / "audio" / "texts")) == 3


@pytest.mark.parametrize("prefix", ["../../../", "/", "..\\..\\", "x" * 300 + "/", "a:b/ ./"])
def test_an_item_cannot_escape_its_output(project, texts, prefix):
    project.run("--set", f"audio.prefix={prefix}")
    output = project.out / "audio" / "texts"
    assert sorted(contents(output).values())[:3] == [b"ONE", b"THREE", b"TWO"]


def test_odd_files_in_an_input(project, texts):
    os.mkfifo(texts / "pipe")
    (texts / "loop").symlink_to(texts)
    (texts / "dangling").symlink_to("nowhere")
    (texts / os.fsdecode(b"caf\xe9.csv")).write_text("")
    project.run()
    assert project.run().steps["audio"]["status"] == "cached"
    (texts / os.fsdecode(b"caf\xe9.csv")).write_text("new")
    assert project.run().steps["audio"]["reasons"] == ["caf\\udce9.csv changed"]


def test_a_copy_without_its_hidden_folders(project, texts):
    project.run()
    shutil.copytree(project.out, project.folder / "bare", ignore=shutil.ignore_patterns(".*"))
    before = contents(project.folder / "bare")
    assert "copied without its hidden folders" in project.run("--out", "bare", expect=2).stderr
    assert contents(project.folder / "bare") == before
    subprocess.run("mkdir top && cp -r runs/test/* top", shell=True, cwd=project.folder, check=True)
    assert {each["status"] for each in project.run("--out", "top").json["steps"]} == {"cached"}


def run_within(project, most_bytes, *args):
    """A process of its own, since the limit would also stop pytest's files."""
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))  # noqa: E731
    return project.call("run", project.recipe, *args, expect=1, preexec_fn=limit)


@pytest.mark.slow
def test_an_ops_failed_write_names_the_file_and_the_cause(project):
    (project.folder / "big").write_bytes(bytes(1 << 20))
    ways = ["pathlib", "copy", "replacing", "numpy", "its own words"]
    project.write(step("s", "spill", way="${matrix.way}", source="big") | {"matrix": {"way": ways}})
    errors = {
        id: each["error"] for id, each in run_within(project, 1 << 17, "--json").steps.items()
    }
    assert len(errors) == len(ways)
    for id, error in errors.items():
        assert error.startswith(f"{project.out}/{id}/.voxrecipe/staging/big.bin: File too large")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("most_bytes", "file"), [(10, "running.json"), (900, "run.json"), (4000, "items.sqlite")]
)
def test_the_runners_failed_write_names_the_file_and_the_cause(project, texts, most_bytes, file):
    assert f"/{file}: File too large" in run_within(project, most_bytes).stderr
    project.run()


@pytest.mark.slow
def test_a_failed_write_of_the_result_is_named(project):
    with open("/dev/full", "w") as full:
        stderr = project.call("init", stdout=full, expect=1).stderr
    assert stderr.startswith("standard output: the disk is full")
    assert "Exception" not in stderr
