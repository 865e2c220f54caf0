import json
import re
import sys
from pathlib import Path

import pytest

from tests.cpp_check.encoders import random_weights, save_checkpoint
from tests.cpp_check.gguf_writer import File
from tests.cpp_check.models import convert, llama
from tests.ops.training.support import encoder_step
from tests.support import SAMPLE_CORPUS, step
from voxrecipe import cpp_check
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig


def export_and_verify(project, source, dtype="f16", **params):
    project.write(
        step("gguf", "export", checkpoint=source, dtype=dtype),
        step("check", "verify", model="${steps.gguf.model}", **params),
    )


@pytest.mark.slow
def test_a_full_size_encoder_exports_and_verifies(project):
    config = EcapaConfig()
    checkpoint = save_checkpoint(project.folder / "full", random_weights(config), config)
    export_and_verify(project, checkpoint, checkpoint=checkpoint, strict=True)
    exported, checked = project.run().steps.values()
    assert (exported["metrics"]["tensors"], exported["metrics"]["parameters"]) == (76, 8_854_336)
    assert 17e6 < Path(exported["outputs"]["model"]).stat().st_size < 18e6

    assert checked["metrics"]["evidence"] == "checkpoint"
    assert 1e-5 < checked["metrics"]["embedding_error"] < 1e-2
    report = json.loads(Path(checked["outputs"]["report"]).read_text())
    assert (report["version"], report["ok"], report["files"][0]["path"]) == (1, True, "model.gguf")
    assert {entry["status"] for entry in project.run().steps.values()} == {"cached"}


@pytest.mark.slow
def test_the_export_of_our_own_training_lacks_nothing(project):
    trained = "${steps.train.checkpoint}"
    project.write(
        encoder_step(max_steps=1, processes=1),
        step("gguf", "export", checkpoint=trained),
        step("check", "verify", model="${steps.gguf.model}", checkpoint=trained, complete=True),
    )
    assert "0 wrong, 0 unexplained, 0 missing" in project.run().steps["check"]["summary"]
    lock = project.recipe.with_suffix(".lock").read_text()
    assert "embedding_error" in lock
    assert "onnxruntime" not in lock


def test_the_files_beside_a_model_are_proved_with_it(project):
    whole, parts = convert(llama()), project.folder / "parts"
    parts.mkdir()
    head = File({}, {"output.weight": whole.tensors.pop("output.weight")})
    model, checkpoint = whole.write(parts / "m.gguf"), llama().save(project.folder / "llama")
    head.write(parts / "head.gguf")
    project.write(
        step("check", "verify", model=model, beside=parts, checkpoint=checkpoint, complete=True)
    )
    report = json.loads(Path(project.run().steps["check"]["outputs"]["report"]).read_text())
    assert [file["coverage"]["proved"] for file in report["files"]] == [29, 1]
    assert "largest error" in (project.out / "report.html").read_text(encoding="utf-8")

    head.change("output.weight", lambda weight: -weight)
    head.write(parts / "head.gguf")
    assert "head.gguf did not pass checkpoint.values" in project.run(expect=1).stderr


def test_a_failed_check_fails_the_step_and_reaches_the_report(small, project):
    export_and_verify(project, small.checkpoint, "q8_0", max_error=1e-4)
    result = project.run(expect=1)
    assert result.steps["check"]["status"] == "failed"
    assert result.steps["check"]["metrics"]["failures"] == 1
    assert "FAIL parity.budget embedding" in result.stderr
    assert re.match(r"model\.gguf did not pass .*parity\.budget", result.steps["check"]["error"])
    page = (project.out / "report.html").read_text(encoding="utf-8")
    assert "parity.budget" in page and "Error by layer" in page


def test_audio_without_a_checkpoint_is_refused_before_any_step(small, project):
    export_and_verify(project, small.checkpoint, audio=SAMPLE_CORPUS)
    assert "needs the checkpoint" in project.run(expect=2).stderr


def test_without_the_cpp_only_what_needs_it_refuses(small, project, monkeypatch):
    monkeypatch.setitem(sys.modules, "voxrecipe.cpp_check._native", None)
    export_and_verify(project, small.checkpoint)
    model = small.paths["f16"]
    for args in (["run", project.recipe], ["verify", model], ["embed", model, SAMPLE_CORPUS]):
        assert "VOXRECIPE_NO_CPP" in project.cli(*args, expect=2).stderr
    assert not (project.out / "gguf").exists()
    with pytest.raises(cpp_check.NotBuiltError):
        cpp_check.verify(model)

    project.write(step("gguf", "export", checkpoint=small.checkpoint))
    assert project.run().steps["gguf"]["status"] == "ran"
