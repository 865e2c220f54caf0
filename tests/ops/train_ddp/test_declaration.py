import dataclasses
import subprocess
import sys

import pytest

from tests.ops.training.support import encoder_step, needs_coqui
from tests.support import ROOT, SAMPLE_CORPUS, step


@pytest.mark.parametrize(
    "name", ["speaker-encoder", "uzbek-vits", "uzbek-vits-tiny", "piper-voice"]
)
def test_the_shipped_recipes_are_valid(project, name):
    project.cli("validate", "--recipe-only", ROOT / "recipes" / f"{name}.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_steps": None}, "give max_steps or epochs"),
        ({"nodes": 2}, "several nodes need"),
        ({"nodes": 2, "rendezvous": "127.0.0.1:99999"}, "between 1 and 65535"),
        ({"slurm": {"partition": "a\nb"}}, "partition"),
        ({"max_time": "0m"}, "longer than zero"),
        ({"max_time": "soon"}, "max_time"),
        ({"resume_from": "nowhere"}, "is not a folder"),
        ({"model": {"channels": 20}}, "multiple of 8"),
        ({"encoding": "klingon"}, "klingon"),
        ({"task": "vits", "model": {"hiden_channels": 8}}, 'Did you mean "hidden_channels"'),
    ],
)
def test_mistakes_are_refused_before_anything_runs(project, change, message):
    project.write(encoder_step(**change))
    result = project.cli("validate", project.recipe, expect=2)
    assert message in result.stderr + result.stdout


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"data": SAMPLE_CORPUS / "uz-male"}, "at least two speakers"),
        ({"data": "damaged"}, "1 clip cannot be used"),
        ({"eval_data": "singles"}, "a speaker with two clips"),
        ({"eval_data": "nested"}, "may be one speaker or several"),
    ],
)
def test_a_corpus_that_cannot_train_an_encoder_is_refused(project, params, message):
    clip = next(SAMPLE_CORPUS.glob("*/*.flac")).read_bytes()
    files = {
        "damaged/ann/a": clip,
        "damaged/bob/b": b"",
        "singles/ann/a": clip,
        "singles/bob/b": clip,
        **{f"nested/{name}/a": clip for name in ("red/ann", "red/bob", "blue/cy", "blue/di")},
    }
    for name, content in files.items():
        (project.folder / name).parent.mkdir(parents=True)
        (project.folder / f"{name}.flac").write_bytes(content)
    project.write(encoder_step(**params))
    assert message in project.run(expect=1).stderr


@pytest.mark.slow
@needs_coqui
def test_the_declarations_are_light(project):
    project.write(step("train", "train-ddp", task="vits", data=SAMPLE_CORPUS, epochs=1))
    script = (
        "import sys, voxrecipe.ops.optimize, voxrecipe.ops.speak\n"
        "from voxrecipe.runner.cli import main\n"
        f"assert main(['validate', {str(project.recipe)!r}]) == 0\n"
        "assert not {'torch', 'numpy', 'TTS'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@needs_coqui
def test_every_coqui_model_setting_is_offered_or_knowingly_left_out():
    from TTS.tts.configs.vits_config import VitsArgs, VitsConfig

    from voxrecipe.ops.families.vits.settings import AUDIO, CONFIG, MODEL_ARGS

    derived = {"num_chars", "out_channels", "init_discriminator", "num_speakers", "num_languages"}
    unsupported = (
        "d_vector",
        "language",
        "speaker_encoder",
        "_file",
        "encoder_sample_rate",
        "interpolate_z",
    )
    names = {field.name for field in dataclasses.fields(VitsArgs)} - derived
    assert set(MODEL_ARGS) == {
        name for name in names if not any(word in name for word in unsupported)
    }
    assert set(CONFIG) < set(VitsConfig())
    assert set(AUDIO) < set(VitsConfig().audio)
