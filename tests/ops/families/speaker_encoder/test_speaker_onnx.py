"""Other programs' speaker ONNX files, held to sherpa-onnx and to torchaudio."""

import shutil

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from tests.cpp_check.encoders import relative_l2
from tests.ops.families.speaker_encoder.published import embedded, in_sherpa, kaldi_features, speech
from tests.support import SAMPLE_CORPUS, step

MIXING = np.random.default_rng(0).normal(0, 0.05, (80, 80)).astype(np.float32)
SHERPAS = {"language": "any", "output_dim": "80", "sample_rate": "16000"}
KALDI = SHERPAS | {"framework": "3d-speaker", "normalize_samples": "1"}
NEMO = SHERPAS | {"framework": "nemo", "feat_dim": "80", "window_type": "hann"}
NEMO |= {"window_size_ms": "25", "window_stride_ms": "10", "feature_normalize_type": "per_feature"}


def toy(folder, metadata, names=("x", "y")):
    """Not linear, so that every frame of the features counts."""
    source, result = names
    is_nemo = metadata.get("framework") == "nemo"
    nodes = [
        helper.make_node(
            "Transpose", [source], ["frames"], perm=[0, 2, 1] if is_nemo else [0, 1, 2]
        ),
        helper.make_node("MatMul", ["frames", "mixing"], ["mixed"]),
        helper.make_node("Relu", ["mixed"], ["logits"]),
        helper.make_node("ReduceMean", ["logits"], [result], axes=[1], keepdims=0),
    ]
    inputs = [helper.make_tensor_value_info(source, TensorProto.FLOAT, [1, None, None])]
    inputs += [helper.make_tensor_value_info("length", TensorProto.INT64, [1])] * is_nemo
    outputs = [onnx.ValueInfoProto(name=name) for name in ["logits"] * is_nemo + [result]]
    graph = helper.make_graph(
        nodes, "toy", inputs, outputs, [numpy_helper.from_array(MIXING, "mixing")]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    helper.set_model_props(model, metadata)
    onnx.save(model, folder / "speaker.onnx")
    return folder / "speaker.onnx"


@pytest.mark.parametrize(
    "metadata",
    [
        KALDI | {"feature_normalize_type": "global-mean"},
        KALDI | {"framework": "wespeaker", "normalize_samples": "0"},
        NEMO,
    ],
)
def test_a_file_for_sherpa_onnx_gives_the_vector_that_it_gives_there(project, metadata):
    model = toy(project.folder, metadata)
    assert relative_l2(embedded(project, model, speech()), in_sherpa(model, speech())) < 1e-3


def test_sherpa_onnx_imports_nothing_from_the_users_folder(project):
    model = toy(project.folder, KALDI)
    (project.folder / "sherpa_onnx.py").write_text("raise SystemExit('a script of the user')")
    assert "It was run in sherpa-onnx" in project.cli("verify", model.name).stdout


def test_wespeakers_own_export_gets_its_own_features(project):
    model = toy(project.folder, {}, ("feats", "embs"))
    features = kaldi_features(torch.from_numpy(speech()), 32768, "hamming")[0].numpy()
    expected = np.maximum(features @ MIXING, 0).mean(axis=0)
    assert relative_l2(embedded(project, model, speech()), expected) < 1e-3
    assert "WeSpeaker's features" in project.cli("evaluate", model, "--data", SAMPLE_CORPUS).stdout


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        (
            KALDI | {"feature_normalize_type": "per_feature"},
            "metadata.value feature_normalize_type",
        ),
        (KALDI | {"framework": "kaldi"}, "metadata.value framework"),
        (SHERPAS | {"framework": "wespeaker"}, "metadata.missing normalize_samples"),
        (NEMO | {"window_type": "bay"}, "runtime.sherpa sherpa-onnx"),
        (SHERPAS, "does not say how to make its input"),
    ],
)
def test_metadata_that_would_end_sherpa_onnx_is_named(project, metadata, message):
    model = toy(project.folder, metadata)
    assert message in project.cli("verify", model, expect=1).stdout
    assert message in project.cli("embed", model, SAMPLE_CORPUS, expect=1).stderr


def test_optimize_says_what_does_work_on_one(project):
    project.write(
        step(
            "tune",
            "optimize",
            checkpoint=toy(project.folder, KALDI),
            data=SAMPLE_CORPUS,
            max_steps=1,
        )
    )
    assert "works in embed, identify and evaluate" in project.run(expect=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("each", "eer"), [(2, 0), pytest.param(10, 0.0067, marks=pytest.mark.soak)]
)
def test_a_real_one_scores_what_it_does_in_sherpa_onnx(project, data, each, eer):
    model, clips = data / "models" / "campplus.onnx", project.folder / "clips"
    for speaker in (data / "librispeech" / "test").iterdir():
        (clips / speaker.name).mkdir(parents=True)
        for clip in sorted(speaker.glob("*.flac"))[:each]:
            shutil.copy(clip, clips / speaker.name)
    assert relative_l2(embedded(project, model, speech()), in_sherpa(model, speech())) < 1e-3
    scores = project.cli("evaluate", model, "--data", clips, "--json").json["metrics"]
    assert scores["eer"] == pytest.approx(eer, abs=1e-4)
