"""The encoders that people start from, held to their makers' own pipelines."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from gguf import GGUFReader
from safetensors.torch import load_file

from tests.cpp_check.encoders import relative_l2
from tests.ops.families.speaker_encoder.published import (
    embedded,
    in_sherpa,
    speech,
    speechbrain,
    wespeaker,
)
from tests.ops.training.support import encoder_step
from tests.support import SAMPLE_CORPUS, Project, step
from voxrecipe import cpp_check

MAKERS = {
    "speechbrain": speechbrain,
    "60 mels, other dilations": partial(speechbrain, mels=60, dilations=(1, 3, 2, 5, 1)),
    "3d-speaker": partial(speechbrain, as_3d_speaker=True),
    "wespeaker": wespeaker,
    "no context, emb_bn": partial(wespeaker, context=False, emb_bn=True),
}
FULL_SIZE = {
    "speechbrain 1024": partial(speechbrain, channels=1024),
    "wespeaker 512": partial(wespeaker, channels=512),
    "wespeaker 1024": partial(wespeaker, channels=1024),
}


def exported(project, checkpoint, **wanted):
    """Each file, once `verify` has passed it."""
    steps = []
    for id, params in wanted.items():
        model = f"${{steps.{id}.model}}"
        steps.append(step(id, "export", checkpoint=checkpoint, **params))
        steps.append(step(f"{id}-check", "verify", model=model, checkpoint=checkpoint))
    project.write(*steps)
    return project.run().steps


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return speechbrain(tmp_path_factory.mktemp("published") / "model")


@pytest.mark.parametrize(
    "name", [*MAKERS, *(pytest.param(name, marks=pytest.mark.slow) for name in FULL_SIZE)]
)
def test_pytorch_ggml_and_onnx_give_the_makers_vector(project, name):
    theirs = (MAKERS | FULL_SIZE)[name](project.folder / "model")
    found = exported(project, theirs.folder, gguf={"dtype": "f32"}, onnx={"format": "onnx"})
    assert "0 wrong, 0 unexplained, 0 missing" in found["gguf-check"]["summary"]
    files = [found[id]["outputs"]["model"] for id in ("gguf", "onnx")]
    quiet = np.concatenate([np.zeros(3001, np.float32), speech(1) / 30])
    for samples in (speech(), quiet):
        for model in (theirs.folder, *files):
            assert relative_l2(embedded(project, model, samples), theirs.embed(samples)) < 1e-3
    assert not list(project.folder.rglob("a-tag-was-run"))


@pytest.mark.parametrize("name", ["speechbrain", "no context, emb_bn"])
def test_narrow_types_are_proved_and_stay_near(project, name):
    theirs = MAKERS[name](project.folder / "model")
    wanted = {"f16": {}, "q8_0": {"dtype": "q8_0"}, "int8": {"format": "onnx", "dtype": "int8"}}
    found = exported(project, theirs.folder, **wanted)
    for id, bound in {"f16": 1e-2, "q8_0": 0.2, "int8": 0.1}.items():
        vector = embedded(project, found[id]["outputs"]["model"], speech())
        assert 1e-5 < relative_l2(vector, theirs.embed(speech())) < bound


@pytest.mark.parametrize("name", ["speechbrain", "wespeaker"])
@pytest.mark.parametrize("dtype", ["f32", "int8"])
def test_sherpa_onnx_loads_our_export_and_verify_says_what_its_features_cost(project, name, dtype):
    theirs = MAKERS[name](project.folder / "model")
    params = {"format": "onnx", "layout": "sherpa-onnx", "dtype": dtype}
    phone, check = exported(project, theirs.folder, phone=params).values()
    model = phone["outputs"]["model"]
    ours = embedded(project, model, speech())
    assert relative_l2(ours, in_sherpa(model, speech())) < 1e-3
    assert "agrees" in check["summary"]
    assert f"learnt on {name}'s features" in phone["warnings"][0]

    audio = ("--audio", "clip.wav", "--checkpoint", theirs.folder)
    own = theirs.embed(speech())
    cosine = ours @ own / np.linalg.norm(ours) / np.linalg.norm(own)
    stated = project.cli("verify", model, *audio).stdout.partition("a cosine of ")[2][:5]
    assert float(stated) == pytest.approx(cosine, abs=0.002 if dtype == "f32" else 0.02)
    assert 0.5 < cosine < 0.9999


@pytest.mark.slow
def test_tuning_on_two_ranks_resumes_exactly_and_carries_the_licence(project, small):
    def tuned(project, *lengths):
        settings = {"processes": 2, "device": "cpu", "batch_size": 3, "crop_seconds": 0.25}
        tune = {"checkpoint": small.folder, "data": SAMPLE_CORPUS, "features": "sherpa-onnx"}
        model, last = "${steps.tune.checkpoint}", None
        for max_steps in lengths:
            project.write(
                step("tune", "optimize", **tune, **settings, accumulate=2, max_steps=max_steps),
                step("gguf", "export", checkpoint=model),
                step("onnx", "export", checkpoint=model, format="onnx"),
                step("phone", "export", checkpoint=model, format="onnx", layout="sherpa-onnx"),
                *(
                    step(f"{id}-ok", "verify", model=f"${{steps.{id}.model}}", checkpoint=model)
                    for id in ("gguf", "onnx", "phone")
                ),
            )
            last = project.run(*["--until=tune"] * (max_steps != lengths[-1])).steps
        return last

    (project.folder / "other").mkdir()
    whole, resumed = tuned(project, 4), tuned(Project(project.folder / "other"), 2, 4)
    assert (
        whole["tune"]["metrics"]["ranks_in_sync"],
        resumed["tune"]["metrics"]["resumed_from"],
    ) == (True, 2)
    folders = [Path(each["tune"]["outputs"]["checkpoint"]) for each in (whole, resumed)]
    assert len({(folder / "model.safetensors").read_bytes() for folder in folders}) == 1
    learnt = load_file(folders[0] / "model.safetensors")["encoder.mfa.norm.running_mean"]
    assert not torch.equal(learnt, small.state["mfa.norm.norm.running_mean"])

    assert whole["phone"]["warnings"] + whole["phone-ok"]["warnings"] == []
    phone = whole["phone"]["outputs"]["model"]
    assert relative_l2(in_sherpa(phone, speech()), embedded(project, folders[0], speech())) < 1e-3
    licence = GGUFReader(whole["gguf"]["outputs"]["model"]).fields["general.license"].contents()
    stated = {entry.key: entry.value for entry in onnx.load(phone).metadata_props}
    assert (licence, stated["license"]) == ("apache-2.0", "apache-2.0")


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "batch_size"), [("speechbrain", 4), ("wespeaker", 1)])
def test_a_new_encoder_trains_and_hears_no_level(project, architecture, batch_size):
    model = {"architecture": architecture, "channels": 16}
    project.write(encoder_step(model=model, batch_size=batch_size))
    trained = project.run().steps["train"]
    assert trained["metrics"]["ranks_in_sync"]
    folder = Path(trained["outputs"]["checkpoint"])
    config = json.loads((folder / "voxrecipe.json").read_text())["model"]
    assert [config[key] for key in ("features", "sample_rate", "embedding_dim")] == [
        architecture,
        16000,
        192,
    ]
    hiss = speech() + np.random.default_rng(0).normal(0, 1e-2, len(speech())).astype(np.float32)
    assert relative_l2(embedded(project, folder, hiss / 4), embedded(project, folder, hiss)) < 1e-3


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": {"architecture": "wespeaker", "sample_rate": 24000}}, "hears 16,000 Hz"),
        ({"features": "sherpa-onnx"}, "needs model.architecture"),
    ],
)
def test_settings_that_do_not_go_together(project, params, message):
    project.write(encoder_step(**params))
    assert message in project.cli("validate", project.recipe, expect=2).stderr


def edit_settings(old, new):
    def damage(folder):
        file = folder / "hyperparams.yaml"
        file.write_text(file.read_text().replace(old, new))

    return damage


def edit_weights(edit):
    def damage(folder):
        file = folder / "embedding_model.ckpt"
        torch.save(edit(torch.load(file)), file)

    return damage


VARIANCE = "blocks.2.tdnn1.norm.norm.running_var"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "hyperparams.yaml").unlink(), "SpeechBrain and 3D-Speaker save"),
        (edit_settings("spread: False", "spread: True"), "std_norm is True, and only false"),
        (edit_settings("compute_features", "mel_spectrogram"), "has no compute_features"),
        (edit_settings("    n_mels: !ref", "    n_fft: 512\n    n_mels: !ref"), "n_fft is 512"),
        (edit_settings("[1, 2, 3, 4, 1]", "[1, 2"), "hyperparams.yaml: cannot be read"),
        (
            edit_weights(lambda all: {k: all[k] for k in all if k != VARIANCE}),
            f"{VARIANCE} is missing",
        ),
        (edit_weights(lambda all: all | {VARIANCE: -all[VARIANCE]}), "holds a negative variance"),
        (edit_weights(lambda all: {"seg_1.weight": torch.ones(2, 2)}), "is a ResNet, and only"),
    ],
)
def test_a_checkpoint_that_cannot_be_run_as_it_was_trained_is_named(
    project, small, damage, message
):
    damage(folder := shutil.copytree(small.folder, project.folder / "model"))
    project.write(step("tune", "optimize", checkpoint=folder, data=SAMPLE_CORPUS, max_steps=1))
    assert message in project.run(expect=1).stderr


def test_a_hub_id_is_fetched_and_credited(project, small, monkeypatch):
    def snapshot_download(repository, allow_patterns, **options):
        (snapshot := project.folder / "hub" / "0123abcd").mkdir(parents=True, exist_ok=True)
        for file in (file for pattern in allow_patterns for file in small.folder.glob(pattern)):
            shutil.copy(file, snapshot)
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    model = exported(project, "someone/ecapa", gguf={})["gguf"]["outputs"]["model"]
    assert GGUFReader(model).fields["general.base_model.0.name"].contents() == "someone/ecapa"
    assert not list(project.folder.glob("hub/*/classifier.ckpt"))
    assert relative_l2(cpp_check.Encoder(model).embed(speech()), small.embed(speech())) < 1e-2


def test_the_settings_beside_a_single_file_are_inputs(project, small):
    folder = shutil.copytree(small.folder, project.folder / "model")
    project.write(step("gguf", "export", checkpoint=folder / "embedding_model.ckpt"))
    project.run()
    (folder / "README.md").write_text("license: cc-by-nc-4.0\n")
    assert "non-commercial use only" in project.run().steps["gguf"]["warnings"][0]
