import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
from onnx import numpy_helper

from tests.cpp_check.encoders import noise, random_weights, relative_l2, save_checkpoint
from tests.cpp_check.test_good_files import CONFIGS
from tests.support import Project, step
from voxrecipe.cpp_check import Encoder
from voxrecipe.ops.families.speaker_encoder.exported import load_exported

SQUARE = "blocks.2.tdnn1.conv.weight"


def export_onnx(folder, checkpoint):
    """The recipe verifies it too."""
    project = Project(folder)
    project.write(
        step("onnx", "export", checkpoint=checkpoint, format="onnx"),
        step("check", "verify", model="${steps.onnx.model}", checkpoint=checkpoint, strict=True),
    )
    exported, checked = project.run().steps.values()
    assert checked["metrics"]["evidence"] == "checkpoint"
    return Path(exported["outputs"]["model"])


@pytest.fixture(scope="module")
def model(small, tmp_path_factory):
    return export_onnx(tmp_path_factory.mktemp("onnx"), small.checkpoint)


def test_onnx_runtime_alone_gives_upstreams_embedding(golden, tmp_path):
    path = export_onnx(tmp_path, golden.checkpoint)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    (batch,) = session.run(None, {"samples": np.stack([golden.samples[::-1], golden.samples])})
    assert relative_l2(batch[1], golden.layers["embedding"]) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("name", ["one block", "scale 1", "sizes of 1", "telephone"])
def test_other_shapes_pass(tmp_path, name):
    config = CONFIGS[name]
    path = export_onnx(tmp_path, save_checkpoint(tmp_path / "c", random_weights(config), config))
    assert load_exported(path).min_samples == config.min_samples


def test_a_bare_file_is_known_by_its_content_and_proved_by_its_probe(model, project):
    (project.folder / "voice.ONNX").write_bytes(model.read_bytes())
    (file,) = project.cli("verify", "voice.ONNX", "--json", "--max-error", 1e-4).json["files"]
    assert (file["evidence"], len(file["layers"])) == ("stored_probe", 8)
    assert "parity.budget" in project.cli("verify", model, "--max-error", 1e-12, expect=1).stdout


@pytest.mark.parametrize("length", [1280, 1537, 50001])
def test_embed_gives_what_ggml_gives_at_any_length(small, model, project, length):
    soundfile.write(project.folder / "a.wav", noise(length), 24000, "FLOAT")
    (result,) = project.cli("embed", model, "a.wav", "--json", "--threads", 1).json
    assert relative_l2(result["embedding"], Encoder(small.paths["f32"]).embed(noise(length))) < 1e-4


def test_either_format_serves_evaluate(small, model):
    onnx_runtime, ggml = load_exported(model), load_exported(small.paths["f32"])
    assert (onnx_runtime.runtime, ggml.runtime) == ("ONNX Runtime", "ggml")
    for ours, theirs in zip(onnx_runtime.embed(noise(5000)), ggml.embed(noise(5000)), strict=True):
        assert ours.shape == theirs.shape and relative_l2(ours, theirs) < 1e-4


def edited(name, edit):
    def damage(model):
        (tensor,) = (each for each in model.graph.initializer if each.name == name)
        tensor.CopyFrom(numpy_helper.from_array(edit(numpy_helper.to_array(tensor)), name))

    return damage


def stated(key, edit):
    def damage(model):
        (entry,) = (each for each in model.metadata_props if each.key == key)
        entry.value = edit(entry.value)

    return damage


def zero_padded(model):
    last = [node for node in model.graph.node if node.op_type == "Pad"][-1]
    last.attribute[0].s = b"constant"


def fixed_length(model):
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 4096


def renamed_input(model):
    model.graph.input[0].name = model.graph.node[0].input[0] = "audio"


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (edited(SQUARE, lambda w: w.transpose(1, 0, 2)), f"record.digest {SQUARE}"),
        (edited(SQUARE, lambda w: w.transpose(1, 0, 2)), "parity.layer blocks.2"),
        (edited("fc.bias", lambda b: b * np.nan), "tensor.finite fc.bias"),
        (edited(SQUARE, lambda w: w[:, :3]), "run.error"),
        (zero_padded, "parity.layer blocks.3"),
        (fixed_length, "run.error"),
        (renamed_input, "interface.encoder"),
        (stated("sample_rate", lambda _: "16000"), "record.settings sample_rate"),
        (stated("min_samples", lambda _: "-1"), "metadata.value min_samples"),
        (stated("voxrecipe.record", lambda text: text[:-9]), "record.damaged"),
        (stated("voxrecipe.record", lambda _: json.dumps({"version": 2})), "record.version"),
    ],
)
def test_a_fault_is_caught_without_the_checkpoint(model, project, damage, expected):
    damage(broken := onnx.load(model))
    onnx.save(broken, project.folder / "bad.onnx")
    assert f"FAIL {expected}" in project.cli("verify", "bad.onnx", expect=1).stdout
    soundfile.write(project.folder / "a.wav", noise(5000), 24000)
    assert f"FAIL {expected}" in project.cli("embed", "bad.onnx", "a.wav", expect=1).stderr


def test_a_cut_file_and_the_wrong_checkpoint_fail(model, project):
    (project.folder / "cut.onnx").write_bytes(model.read_bytes()[:100_000])
    assert "FAIL file.format" in project.cli("verify", "cut.onnx", expect=1).stdout
    other = save_checkpoint(project.folder / "other", random_weights(seed=1))
    lines = project.cli("verify", model, "--checkpoint", other, expect=1).stdout
    assert "and 68 more of checkpoint.values" in lines and "parity.layer blocks.0" in lines
