"""What is in a step's identity changes its result, and what is left out changes nothing."""

import shutil

import msgspec
import pytest
import yaml

from tests.histories.worlds import comparable
from tests.ops.corpus.making import save
from tests.ops.fetch import servers
from tests.ops.fetch.packing import tar
from tests.ops.speech_codecs.support import save_codec
from tests.ops.training.support import encoder_step, logged, published
from tests.ops.training.test_slurm import cluster  # noqa: F401
from tests.support import SAMPLE_CORPUS, Project, manifest, step
from voxrecipe.runner.plugins import OPS

LOOP = {
    "checkpoint_every": 1,
    "keep_checkpoints": 1,
    "log_every": 1,
    "max_restarts": 0,
    "max_time": "1h",
    "rendezvous": "127.0.0.1:1",
    "timeout": "1h",
    "workers": 1,
    "tracker": "wandb",
}
LEFT_OUT = {
    "fetch": {"anonymous": True, "max_unpacked_gb": 1, "workers": 1},
    "resample": {"workers": 1},
    "tokenize": {"device": "cpu", "python": shutil.which("sh"), "timeout": 1, "workers": 1},
    "train-ddp": LOOP,
    "optimize": LOOP,
}
"""Another value than the default for each parameter that is in no identity."""
TESTED_BY_RESUMING = {"resume_from", "slurm"}


def left_out(kind):
    for child in (getattr(kind, "type", None), *getattr(kind, "types", ())):
        yield from left_out(child) if child else ()
    for field in getattr(kind, "fields", ()):
        role = (getattr(field.type, "extra", None) or {}).get("role")
        is_left_out = role and not (role.value_matters or role.is_input)
        yield from [field.name] if is_left_out else left_out(field.type)


def test_every_parameter_that_is_left_out_is_tested_here():
    for name, op in OPS.items():
        if op.run.__module__.startswith("voxrecipe."):
            found = set(left_out(msgspec.inspect.type_info(op.params)))
            assert found - TESTED_BY_RESUMING == set(LEFT_OUT.get(name, ())), name


def outputs(project):
    paths = (path for path in project.out.glob("[!.]*/[!.]*/**/*") if path.is_file())
    return {
        str(name): comparable(path)
        for path in paths
        if (name := path.relative_to(project.out)).parts[1] != "work"
    }


@pytest.mark.slow
def test_those_parameters_change_no_output(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    codec, audio = save_codec("mimi", tmp_path_factory.mktemp("codec")), "${steps.audio.dataset}"
    short = {"data": audio, "max_steps": 3, "eval_every": 1, "lr": 0.05}
    tuning = {"checkpoint": "${steps.train.best}", "crop_seconds": 0.25, "batch_size": 2}
    results = []
    with servers.serving(servers.Web()) as web:
        clips = sorted(SAMPLE_CORPUS.glob("en-*/0[1-3].flac"))
        web.files["c.tar"] = tar({f"{c.parent.name}/{c.name}": c.read_bytes() for c in clips})
        for others in ({}, LEFT_OUT):
            steps = [
                step("get", "fetch", source=f"{web.url}/c.tar"),
                step("audio", "resample", input="${steps.get.files}", sample_rate=24000),
                step("tokens", "tokenize", data=audio, tokenizer=codec),
                encoder_step(**short, processes=1),
                step("tune", "optimize", **short, **tuning),
            ]
            for each in steps:
                each["with"] |= others.get(each["op"], {})
            (project := Project(tmp_path_factory.mktemp("project"))).write(*steps)
            project.run()
            results.append(outputs(project))
    assert len(results[0]) > 30
    assert results[0] == results[1]


@pytest.mark.slow
@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(
    ("ranks", "stop", "elsewhere"),
    [(2, {"max_steps": 1}, {}), (1, {"max_time": 0.01}, {"slurm": {"partition": "hidden"}})],
)
def test_a_stop_a_copy_and_slurm_change_neither_checkpoint_nor_best(
    project, ranks, stop, elsewhere
):
    settings = {"processes": ranks, "max_steps": 2, "eval_every": 2, "lr": 0.3}
    project.write(encoder_step("whole", **settings), encoder_step("first", **settings | stop))
    whole, first = (each["metrics"] for each in project.run().steps.values())
    if ranks == 2:  # The evaluation at the stop is the best, and an unbroken run never makes it.
        assert first["held_out_loss_after"] < whole["held_out_loss_best"]
    project.write(
        encoder_step("second", **settings, **elsewhere, resume_from=project.out / "first")
    )
    second = project.run().steps["second"]
    assert (second["metrics"]["resumed_from"], second["lineage"]) == (1, [])
    found = outputs(project)
    for name in ("checkpoint/model.safetensors", "best/model.safetensors"):
        assert found[f"second/{name}"] == found[f"whole/{name}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [{"eval_every": 1}, {"best_by": "accuracy"}, {"processes": 2}, {"precision": "bf16"}],
    ids=str,
)
def test_a_finished_training_with_other_conditions_is_a_fresh_runs(finished, tmp_path, change):
    project = Project(shutil.copytree(finished.folder, tmp_path / "copy", symlinks=True))
    project.write(*(encoder_step(id, **FINISHED | change) for id in ("train", "fresh")))
    result = project.run()
    assert f"starts over: {next(iter(change))}" in result.stderr
    assert result.steps["train"]["metrics"]["resumed_from"] == 0
    assert logged(project, "eval") == logged(project, "eval", "fresh")
    found = outputs(project)
    assert found["train/best/model.safetensors"] == found["fresh/best/model.safetensors"]
    assert published(project) == published(project, "fresh")


FINISHED = {"processes": 1, "max_steps": 4, "eval_every": 2, "lr": 0.3}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    (project := Project(tmp_path_factory.mktemp("finished"))).write(encoder_step(**FINISHED))
    project.run()
    return project


@pytest.mark.slow
def test_the_lock_has_a_trainings_scores_and_its_own_libraries(finished):
    entry = yaml.safe_load(finished.recipe.with_suffix(".lock").read_text())["steps"]["train"]
    assert {"steps", "best_step", "held_out_loss_best", "accuracy_after"} <= entry["metrics"].keys()
    assert not {"data_wait_share", "resumed_from", "loss_last"} & entry["metrics"].keys()
    assert "torch" in entry["libraries"]
    assert not {"coqui-tts", "transformers"} & entry["libraries"].keys()


def test_a_renamed_single_input_gives_a_clip_of_the_new_name(project):
    save(project.folder / "monday.wav")
    project.write(step("audio", "resample", input="monday.wav"))
    project.run()
    (project.folder / "monday.wav").rename(project.folder / "friday.wav")
    project.write(step("audio", "resample", input="friday.wav"))
    assert "renamed from monday.wav to friday.wav" in project.run("--locked", expect=2).stderr
    audio = project.run().steps["audio"]
    assert ([clip["id"] for clip in manifest(audio)], audio["metrics"]["reused"]) == (["friday"], 1)


def test_renamed_subtitles_are_chosen_anew(project):
    shutil.copy(SAMPLE_CORPUS / "en-gb-male" / "01.flac", project.folder / "talk.flac")
    for language, text in (("en", "Hello."), ("uz", "Salom.")):
        cue = f"1\n00:00:00,000 --> 00:00:09,000\n{text}\n"
        (project.folder / f"talk.{language}.srt").write_text(cue)
    project.write(step("cut", "segment", input="talk.flac", language="uz", speakers=1))
    assert [clip["text"] for clip in manifest(project.run().steps["cut"])] == ["Salom."]
    (project.folder / "talk.uz.srt").rename(project.folder / "talk.zu.srt")
    (project.folder / "talk.en.srt").rename(project.folder / "talk.uz.srt")
    assert [clip["text"] for clip in manifest(project.run().steps["cut"])] == ["Hello."]
