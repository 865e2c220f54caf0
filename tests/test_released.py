"""What the released commits stored still opens: run folders, locks, snapshots and caches."""

import json
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.ops.corpus.making import RATE, babble, film, save, tree, voice
from tests.ops.families.token_lm.support import SPEECH, save_language_model, token_clip
from tests.ops.fetch.packing import tar, wav
from tests.ops.speech_codecs.support import save_codec
from tests.ops.training.support import encoder_step, logged, needs_coqui, published, saved
from tests.runner.test_shared_cache import clone_of
from tests.support import ROOT, SAMPLE_CORPUS, manifest, step
from voxrecipe.ops.speech_codecs.token_set import write_token_set

FIRST, SECOND = "0725f88", "c42c3ad"
AUDIO, SHORT = "${steps.audio.dataset}", {"batch_size": 1, "max_steps": 2}
pytestmark = pytest.mark.slow


def install(commit, folder):
    """An interpreter with a release's Python code, and this environment's libraries."""
    (source := folder / "voxrecipe").mkdir()
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {commit}; run `git fetch --unshallow`")
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    groups = re.findall(
        r'\[project.entry-points."(.*)"\]\n((?:.+\n)+)', (source / "pyproject.toml").read_text()
    )
    (info := folder / "voxrecipe-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: voxrecipe\nVersion: 0.1.0\n")
    entries = "".join(f"[{group}]\n{lines}" for group, lines in groups)
    (info / "entry_points.txt").write_text(entries.replace('"', ""))
    (source / "__init__.py").touch()
    venv.create(folder / "venv", symlinks=True)
    (site,) = folder.glob("venv/lib/*/site-packages")
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    fewer_collections = "import gc; gc.set_threshold(100_000)"  # They slow imports by a third.
    (site / "release.pth").write_text("\n".join([str(folder), *libraries, fewer_collections]))
    python = folder / "venv" / "bin" / "python"
    where = "import voxrecipe.runner.api as module; print(module.__file__)"
    assert subprocess.check_output([python, "-c", where], text=True).startswith(str(source))
    return python


@pytest.fixture(scope="module")
def run_released(tmp_path_factory):
    pythons = {each: install(each, tmp_path_factory.mktemp(each)) for each in (FIRST, SECOND)}

    def run(commit, project, *options):
        command = [pythons[commit], "-m", "voxrecipe.runner", "run", project.recipe, "--json"]
        done = subprocess.run([*command, *options], cwd=project.folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return {each["id"]: each for each in json.loads(done.stdout)["steps"]}

    return run


def origins(steps):
    return {id: each["restored_from"] or each["status"] for id, each in steps.items()}


@needs_coqui
@pytest.mark.parametrize("commit", [FIRST, SECOND])
def test_a_released_run_stays_finished_resumes_and_verifies(project, run_released, commit):
    corpus = shutil.copytree(SAMPLE_CORPUS, project.folder / "corpus")
    save_codec("mimi", project.folder / "codec")
    save_language_model(project.folder / "lm")
    tuning = {"checkpoint": "${steps.encoder.checkpoint}", "data": "corpus", "crop_seconds": 0.25}
    project.write(
        step("audio", "resample", input="corpus/uz-male", sample_rate=22050, language="uz"),
        step("tokens", "tokenize", data="corpus/uz-female", tokenizer="codec"),
        encoder_step("encoder", data="corpus", max_steps=2),
        encoder_step("peaked", data="corpus", max_steps=2, eval_every=1, lr=0.3),
        step("tune", "optimize", **tuning, **SHORT),
        step("voice", "train-ddp", task="vits", data=AUDIO, model={"preset": "tiny"}, **SHORT),
        step("lm", "optimize", checkpoint="lm", data="${steps.tokens.tokens}", lr=0.01, **SHORT),
        step("gguf", "export", checkpoint="${steps.tune.checkpoint}"),
    )
    run_released(commit, project)
    trainings = ("encoder", "tune", "voice", "lm")
    weights = {id: published(project, id)["model.safetensors"] for id in trainings}
    lock = project.recipe.with_suffix(".lock").read_bytes()

    found = project.run("--locked").steps
    assert project.recipe.with_suffix(".lock").read_bytes() == lock
    redone = {id: each for id, each in found.items() if each["status"] != "cached"}
    # Both misread some corpora, so each is read again. No clip and no step is computed again.
    assert redone["audio"]["reasons"] == ["this release reads a dataset differently"]
    assert redone.keys().isdisjoint({"voice", "gguf"})
    for each in redone.values():
        assert (each["metrics"].get("processed", 0), each["lineage"]) == (0, [])
        assert each["metrics"].get("resumed_from", 2) == 2
    assert {id: published(project, id)["model.safetensors"] for id in trainings} == weights
    project.cli("clean", project.recipe, "--experiments")
    assert set(origins(project.run().steps).values()) == {"cached"}
    assert found["gguf"]["params"]["dtype"] == "f16"

    rows = [row for row in logged(project, "eval", "peaked") if row["step"]]
    assert min(rows, key=lambda row: row["held_out_loss"])["step"] == 1
    best = (Path(found["peaked"]["outputs"]["best"]), saved(project, "peaked")[0])
    assert len({(each / "model.safetensors").read_bytes() for each in best}) == 1
    for id in ("voice", "lm"):
        assert Path(found[id]["outputs"]["best"], "voxrecipe.json").is_file()

    model, checkpoint = found["gguf"]["outputs"]["model"], found["tune"]["outputs"]["checkpoint"]
    assert "through the stored probe" in project.cli("verify", model).stdout
    assert "OK" in project.cli("verify", model, "--checkpoint", checkpoint).stdout
    project.cli("speak", found["voice"]["outputs"]["checkpoint"], "salom")

    resumed = project.run(*(f"--set={id}.max_steps=3" for id in trainings[1:])).steps
    resumed["encoder"] = project.run("--set=encoder.max_steps=3", "--until=encoder").steps[
        "encoder"
    ]
    for id in trainings:
        assert (resumed[id]["metrics"]["resumed_from"], resumed[id]["metrics"]["steps"]) == (2, 3)
    back = origins(project.run("--locked").steps)
    assert {back[id] for id in trainings} == {"retired"}

    shutil.copy(corpus / "uz-male" / "16.flac", corpus / "uz-female")
    metrics = project.run("--until=tokens").steps["tokens"]["metrics"]
    assert (metrics["processed"], metrics["reused"]) == (1, 6)


@pytest.mark.parametrize("commit", [FIRST, SECOND])
def test_a_training_that_a_release_left_unfinished_goes_on(project, run_released, commit):
    project.write(encoder_step(processes=1, schedule="cosine"))
    stopped = run_released(commit, project, "--set=train.max_time=0.01")["train"]["metrics"][
        "steps"
    ]
    train = project.run().steps["train"]
    assert (stopped, train["metrics"]["resumed_from"], train["metrics"]["steps"]) == (1, 1, 4)
    assert train["lineage"] == ["an earlier release began it"]


@needs_coqui
def test_a_voice_on_the_systems_phonemes_is_not_passed_off_as_todays(project, run_released, espeak):
    model = {"preset": "tiny", "use_phonemes": True, "phoneme_language": "en-us"}
    project.write(
        step("audio", "resample", input=SAMPLE_CORPUS / "en-us-male", sample_rate=22050),
        step("voice", "train-ddp", task="vits", data=AUDIO, model=model, **SHORT),
    )
    run_released(SECOND, project)
    project.run("--until=audio")
    assert "voice differently" in str(project.run("--dry-run").steps["voice"]["reasons"])


def test_a_token_model_of_the_former_default_rate_is_not_passed_off_as_todays(
    project, run_released
):
    save_language_model(project.folder / "lm")
    clips = [token_clip(project.folder, f"c{n}", [[n] * 4] * 2) for n in range(8)]
    write_token_set(project.folder / "tokens", SPEECH, clips)
    info = project.folder / "tokens" / "tokens.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | {"version": 1}))
    info.with_name("manifest.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(clips))
    project.write(step("train", "optimize", checkpoint="lm", data="tokens", **SHORT))
    run_released(SECOND, project)
    assert "lr 0.01 -> 0.0003" in project.run().stderr
    continued = project.run("--set=train.lr=0.01", "--set=train.max_steps=3").steps["train"]
    assert continued["metrics"]["resumed_from"] == 2


def test_what_the_first_release_misread_is_read_again_and_not_pulled(
    project, run_released, tmp_path_factory
):
    for number, speaker in enumerate(["p225", "p280"]):
        for path in (f"wav48_silence_trimmed/{speaker}", f"txt/{speaker}"):
            (project.folder / "vctk" / path).mkdir(parents=True)
        (project.folder / f"vctk/txt/{speaker}/{speaker}_001.txt").write_text("Ask her.")
        for microphone in (1, 2):
            name = f"vctk/wav48_silence_trimmed/{speaker}/{speaker}_001_mic{microphone}.flac"
            save(project.folder / name, voice(seed=2 * number + microphone))
    project.write(step("audio", "resample", input="vctk"))
    cache = ("--cache", tmp_path_factory.mktemp("cache"))
    misread = manifest(run_released(FIRST, project)["audio"])
    assert manifest(run_released(SECOND, project, *cache)["audio"]) == misread

    clone = clone_of(project, tmp_path_factory.mktemp("clones") / "clone")
    for each in (clone, project):
        clips = manifest(each.run(*cache).steps["audio"])
        assert [(clip["speaker"], clip["text"]) for clip in clips] == [
            ("p225", "Ask her."),
            ("p280", "Ask her."),
        ]
        assert clips != misread


def test_only_the_files_that_are_now_decoded_differently_are_converted_again(project, run_released):
    corpus, sounds = project.folder / "corpus", [babble(1, seed) for seed in range(5)]
    save(corpus / "plain.mp3", np.stack([sounds[0]] * 2, 1), RATE)
    save(corpus / "opposed.wav", np.stack([sounds[1], -0.9 * sounds[1]], 1), RATE)
    film(corpus / "late.mp4", [(1, sounds[2])])
    film(corpus / "dubbed.mp4", [(0, sounds[3])], [(0, sounds[4])], default=1)
    project.write(step("audio", "resample", input="corpus"))
    before = manifest(run_released(SECOND, project)["audio"])
    after = project.run().steps["audio"]
    assert (after["metrics"]["processed"], after["metrics"]["reused"]) == (3, 1)
    assert [clip["id"] for clip in manifest(after) if clip in before] == ["plain"]
    upgraded = (manifest(after), Path(after["outputs"]["audit"]).read_bytes())
    fresh = project.run("--force=audio").steps["audio"]
    assert upgraded == (manifest(fresh), Path(fresh["outputs"]["audit"]).read_bytes())


def test_the_second_releases_cache_earlier_results_and_experiments_open(
    project, run_released, tmp_path_factory
):
    shutil.copytree(SAMPLE_CORPUS / "uz-female", project.folder / "corpus")
    save_codec("mimi", project.folder / "codec")
    save_language_model(project.folder / "lm")
    training = {"checkpoint": "lm", "data": "${steps.tokens.tokens}", "schedule": "cosine"}
    project.write(
        step("cut", "segment", input="corpus/01.flac"),
        step("audio", "resample", input="corpus"),
        step("tokens", "tokenize", data=AUDIO, tokenizer="codec"),
        step("train", "optimize", **training, **SHORT, lr=0.01, eval_every=1),
    )
    (project.folder / "corpus" / "01.txt").unlink()
    cache = ("--cache", tmp_path_factory.mktemp("cache"))
    run_released(SECOND, project, *cache)
    first, longer = published(project), "--set=train.max_steps=3"
    assert run_released(SECOND, project, *cache, longer)["train"]["metrics"]["resumed_from"] == 2
    assert "experiments:" in project.recipe.with_suffix(".lock").read_text()

    clone = clone_of(project, tmp_path_factory.mktemp("clones") / "clone")
    pulled = origins(clone.run(*cache, "--locked", "--until=train").steps)
    assert [pulled[id] for id in ("audio", "tokens", "train")] == ["ran", "cache", "cache"]
    assert published(clone)["model.safetensors"] == first["model.safetensors"]
    for other in (longer, "--set=train.eval_every=2"):  # The first was continued.
        reasons = clone.run(*cache, other, "--dry-run").steps["train"]["reasons"]
        assert "the cache has this result" not in reasons

    assert origins(project.run("--locked", longer, "--until=train").steps)["train"] == "cached"
    project.cli("clean", project.recipe)
    assert (origins(project.run().steps)["train"], published(project)) == ("retired", first)
    assert "experiments:" not in project.recipe.with_suffix(".lock").read_text()
    assert origins(project.run("--locked", longer, "--until=train").steps)["train"] == "retired"


def test_what_the_second_release_let_go_stale_is_made_again_before_it_is_shared(
    project, run_released, tmp_path_factory
):
    (project.folder / "corpus").mkdir()
    save(project.folder / "corpus" / "public.wav")
    single = save(project.folder / "first.wav")
    shared = [
        step("get", "fetch", source="corpus"),
        step("audio", "resample", input="${steps.get.files}"),
    ]
    project.write(*shared, step("one", "resample", input="first.wav"))
    run_released(SECOND, project, "--until=get")
    save(project.out / "get" / "files" / "private.wav", voice(seed=1))
    assert len(manifest(run_released(SECOND, project)["audio"])) == 2
    single.rename(project.folder / "second.wav")
    project.write(*shared, step("one", "resample", input="second.wav"))

    cache = ("--cache", tmp_path_factory.mktemp("cache"))
    clone = clone_of(project, tmp_path_factory.mktemp("clones") / "clone")
    for each in (project, clone):
        steps = each.run(*cache).steps
        assert [clip["id"] for id in ("audio", "one") for clip in manifest(steps[id])] == [
            "public",
            "second",
        ]


def test_a_test_split_that_the_second_release_merged_is_set_apart(project, run_released):
    shards = {f"{name}-000.tar": tar({f"{name}.wav": wav(len(name))}) for name in ("train", "test")}
    tree(project.folder / "corpus", **shards)
    project.write(
        step("get", "fetch", source="corpus"), step("audio", "resample", input="${steps.get.files}")
    )
    assert len(manifest(run_released(SECOND, project)["audio"])) == 2
    steps = project.run().steps
    assert [clip["id"] for clip in manifest(steps["audio"])] == ["shards/train-000/train"]
    assert [each["metrics"]["processed"] for each in steps.values()] == [0, 0]


def test_clean_loses_nothing_that_the_second_release_made(project, run_released):
    for name, seed in (("corpus", 0), ("mine", 1)):
        (project.folder / name).mkdir()
        save(project.folder / name / "a.wav", voice(seed=seed))
    audio, mine = step("audio", "resample", input="corpus"), "--set=audio.input=mine"
    project.write(audio, step("anothers", "resample", input="corpus"))
    run_released(SECOND, project, mine)
    project.write(audio)
    project.run(mine)
    project.run()
    project.cli("clean", project.recipe)
    assert origins(project.run(mine).steps) == {"audio": "retired"}
    assert (project.out / "anothers" / "dataset" / "manifest.jsonl").exists()
