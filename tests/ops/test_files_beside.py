"""A step runs again when a file changes that it reads beside one of its inputs."""

import shutil
from pathlib import Path

import pytest

from tests.cpp_check.encoders import random_weights, save_checkpoint
from tests.ops.families.vits.support import edit_json, save_voice
from tests.ops.training.support import needs_coqui
from tests.support import SAMPLE_CORPUS, step


def rerun(project):
    (found,) = project.run().steps.values()
    return found


@pytest.mark.slow
@needs_coqui
@pytest.mark.parametrize("given", ["model.pth", "config.json"])
def test_a_voice_s_licence_speakers_and_weights(project, given):
    import torch

    save_voice(voice := project.folder / "voice", "abc ", speakers=("ann", "bob"), use_sdp=False)
    (voice / "voxrecipe.json").unlink()
    edit_json(voice / "config.json", lambda config: config.update(speakers=[]))
    (voice / "speakers.json").write_text('{"ann": 0, "bob": 1}')
    project.write(step("onnx", "export", checkpoint=voice / given))
    model = Path(rerun(project)["outputs"]["model"])
    assert rerun(project)["status"] == "cached"

    for card, licence in (("README.md", "CC BY-NC 4.0"), ("MODEL_CARD", "Apache-2.0")):
        (voice / card).write_text(f"license: {licence}\n")
        rerun(project)
        assert licence in model.with_name("MODEL_CARD").read_text()

    (voice / "speakers.json").write_text('{"ann": 0, "cyd": 1}')
    rerun(project)
    assert "cyd" in Path(f"{model}.json").read_text()

    before, saved = model.read_bytes(), torch.load(voice / "model.pth")
    saved["model"]["emb_g.weight"] += 1
    torch.save(saved, voice / "model.pth")
    rerun(project)
    assert model.read_bytes() != before


def test_an_encoder_s_weights_but_no_readme(project):
    folder = Path(save_checkpoint(project.folder / "encoder", random_weights()))
    (folder / "config.json").write_text("{}")
    project.write(step("gguf", "export", checkpoint=folder / "config.json"))
    before = Path(rerun(project)["outputs"]["model"]).read_bytes()
    (folder / "README.md").write_text("Notes, which an encoder's loader never opens.")
    assert rerun(project)["status"] == "cached"

    other = Path(save_checkpoint(project.folder / "other", random_weights(seed=1)))
    shutil.copy(other / "model.safetensors", folder)
    assert Path(rerun(project)["outputs"]["model"]).read_bytes() != before


def test_the_text_rules_beside_a_manifest(project):
    project.write(step("audio", "resample", input=SAMPLE_CORPUS / "uz-male", language="uz"))
    dataset = shutil.copytree(rerun(project)["outputs"]["dataset"], project.folder / "dataset")
    project.write(step("again", "resample", input=dataset / "manifest.jsonl"))
    header = Path(rerun(project)["outputs"]["dataset"], "dataset.json")
    assert '"uz"' in header.read_text()

    edit_json(dataset / "dataset.json", lambda content: content.update(text_rules=None))
    rerun(project)
    assert '"uz"' not in header.read_text()
