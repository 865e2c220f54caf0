import argparse
import hashlib
import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import save_file

from tests.cpp_check.encoders import DTYPES, SMALL, export, random_weights, save_checkpoint
from tests.cpp_check.gguf_writer import ARCH, File, Type, Value
from tests.cpp_check.ports import PORTS
from tests.support import step
from voxrecipe.cpp_check import verify


def run_export(project, checkpoint, expect=0, **params):
    project.write(step("gguf", "export", checkpoint=checkpoint, **params))
    return project.run(expect=expect)


def as_torch(weights, prefix=""):
    return {prefix + name: torch.tensor(values) for name, values in weights.items()}


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_the_file_is_as_documented(small, dtype):
    ours, expected = small.files[dtype], File.foreign(small.weights, dtype)
    assert ours.keys.items() >= expected.keys.items()
    assert ours.tensors == expected.tensors


@pytest.mark.slow
def test_long_biases_stay_f32_and_the_keys_follow_the_weights(tmp_path):
    config = replace(SMALL, embedding_dim=2048)
    torch.save(as_torch(random_weights(config)), tmp_path / "wide.pt")
    file = File.read(export(tmp_path / "wide.pt", tmp_path, ["f16"])["f16"])
    assert file.keys[f"{ARCH}.embedding_dim"] == (Value.UINT32, 2048)
    assert (file.tensors["fc.weight"].type, file.tensors["fc.bias"].type) == (Type.F16, Type.F32)


def test_q8_0_flattens_kernels_and_says_so(project):
    weights = random_weights(config := replace(SMALL, attention_channels=24))
    result = run_export(
        project, save_checkpoint(project.folder / "c", weights, config), dtype="q8_0"
    )
    assert "needs a reader that knows" in result.stderr
    file = File.read(result.steps["gguf"]["outputs"]["model"])
    assert file.keys[f"{ARCH}.quantized_layout"][1] == "out,in*kernel"

    first, awkward = file.tensors["blocks.0.conv.weight"], file.tensors["asp.conv.weight"]
    assert (first.type, first.shape) == (Type.Q8_0, (64, 640))
    original = weights["blocks.0.conv.weight"]
    np.testing.assert_allclose(first.values.reshape(original.shape), original, atol=2e-3)
    assert (awkward.type, awkward.shape) == (Type.F16, (192, 24, 1))


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_digests_are_as_documented(small, dtype):
    file = small.files[dtype]
    names, crcs = (file.keys[f"voxrecipe.digest.{name}"][1] for name in ("names", "crc32"))
    recorded = dict(zip(names, crcs, strict=True))
    assert recorded == {name: zlib.crc32(tensor.data) for name, tensor in file.tensors.items()}
    source = b"".join(f"{k}\0".encode() + v.tobytes() for k, v in sorted(small.weights.items()))
    assert file.keys["voxrecipe.source.sha256"][1] == hashlib.sha256(source).hexdigest()


def test_the_same_weights_give_the_same_file_whatever_holds_them(small, tmp_path):
    linear = small.weights | {"fc.weight": small.weights["fc.weight"][..., 0]}
    torch.save({"state_dict": as_torch(linear, "module."), "epoch": 3}, tmp_path / "ddp.pt")
    others = {"talker.weight": torch.ones(3)}
    save_file(as_torch(small.weights, "speaker_encoder.") | others, tmp_path / "qwen.safetensors")
    for name in ("ddp.pt", "qwen.safetensors"):
        path = export(tmp_path / name, tmp_path / f"from-{name}", ["f16"])["f16"]
        assert path.read_bytes() == small.paths["f16"].read_bytes()


@pytest.mark.parametrize("narrow", [torch.bfloat16, torch.float16])
def test_a_narrow_sharded_model_exports_as_asked_with_its_config(small, project, narrow):
    folder = project.folder / "qwen"
    folder.mkdir()
    tensors = {k: v.to(narrow) for k, v in as_torch(small.weights, "speaker_encoder.").items()}
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    config = {"speaker_encoder_config": {"enc_dilations": [1, 2, 2, 2, 1]}}
    (folder / "config.json").write_text(json.dumps(config))

    result = run_export(project, folder, dtype="f32")
    assert "are not Qwen3-TTS's" in result.stderr
    path = Path(result.steps["gguf"]["outputs"]["model"])
    file = File.read(path)
    assert file.keys[f"{ARCH}.dilations"][1] == [1, 2, 2, 2, 1]
    for name, tensor in file.tensors.items():
        assert tensor.type == Type.F32
        np.testing.assert_array_equal(tensor.values, tensors[f"speaker_encoder.{name}"].float())
    assert verify(path, strict=True).ok


def spiked(value):
    return lambda weights: weights["mfa.conv.weight"].__setitem__((3, 5), value)


@pytest.mark.parametrize(
    ("dtype", "damage", "words"),
    [
        ("f16", lambda weights: weights.pop("mfa.conv.weight"), "is missing"),
        ("f16", lambda weights: weights["mfa.conv.weight"].resize_(192, 191, 1), "has shape"),
        ("f32", spiked(np.nan), "holds NaN"),
        ("f16", spiked(-7e4), "reaches 70000, which overflows f16"),
        ("bf16", spiked(3.4e38), "reaches 3.4e+38, which overflows bf16"),
        ("q8_0", spiked(1e7), "reaches 1e+07, which overflows q8_0"),
    ],
)
def test_a_bad_tensor_is_refused_by_name(small, project, dtype, damage, words):
    damage(weights := as_torch(small.weights))
    torch.save(weights, project.folder / "bad.pt")
    assert f"mfa.conv.weight {words}" in run_export(project, "bad.pt", 1, dtype=dtype).stderr
    assert not list(project.out.rglob("*.gguf"))


def test_a_model_that_overflows_in_pytorch_is_refused(small, project):
    torch.save({k: v * 1e15 for k, v in as_torch(small.weights).items()}, project.folder / "bad.pt")
    assert "overflows float32" in run_export(project, "bad.pt", 1, dtype="f32").stderr


def test_a_refused_pickle_names_the_class_and_the_cure(small, project):
    content = {"state_dict": as_torch(small.weights), "args": argparse.Namespace()}
    torch.save(content, project.folder / "pickled.pt")
    refusal = run_export(project, "pickled.pt", 1).stderr
    assert "argparse.Namespace" in refusal and "torch.save(" in refusal


def test_spk_enc_has_the_names_and_keys_of_its_ports_and_our_proof(small, project):
    result = run_export(project, small.checkpoint, layout="spk_enc")
    assert "has 64 channels" in result.stderr
    path = result.steps["gguf"]["outputs"]["model"]
    ours = File.read(path)
    for name in ("predict-woo", "qwentts.cpp"):
        theirs = PORTS[name].file(File.foreign(small.weights), SMALL)
        del theirs.keys["tokenizer.ggml.tokens"]
        assert ours.keys.items() >= theirs.keys.items()
        assert ours.tensors == {k: v for k, v in theirs.tensors.items() if "spk_enc" in k}
    report = verify(path, strict=True)
    assert (report.ok, report.layout, report.evidence) == (True, "spk_enc", "stored_probe")

    ours.change("spk_enc.mfa.weight", lambda weight: weight.transpose(1, 0, 2))
    text = verify(ours.write(project.folder / "bad.gguf")).text
    assert "FAIL record.digest spk_enc.mfa.weight: changed since the export: transposed" in text


def test_spk_enc_refuses_what_its_readers_would_misread(small, project):
    assert (
        "quantised"
        in run_export(project, small.checkpoint, 2, layout="spk_enc", dtype="q8_0").stderr
    )
    refusal = run_export(project, small.checkpoint, 2, layout="spk_enc", format="onnx").stderr
    assert "takes layout voxrecipe or sherpa-onnx" in refusal
    other = save_checkpoint(project.folder / "c", small.weights, replace(SMALL, hop_size=240))
    assert "hop_size is 240" in run_export(project, other, 1, layout="spk_enc").stderr


def test_kernels_as_mlx_saves_them_give_the_same_file(small, project):
    tensors = as_torch(small.weights, "speaker_encoder.")
    turned = {k: v.transpose(1, -1).contiguous() if v.ndim == 3 else v for k, v in tensors.items()}
    save_file(turned, project.folder / "mlx.safetensors")
    result = run_export(project, "mlx.safetensors")
    assert "as MLX saves them" in result.stderr
    path = Path(result.steps["gguf"]["outputs"]["model"])
    assert path.read_bytes() == small.paths["f16"].read_bytes()


def test_a_hub_repository_may_hold_the_weights_alone(small, project, monkeypatch):
    snapshot, revisions = project.folder / "cache" / "snapshots" / ("c" * 40), []

    def snapshot_download(repository, repo_type, revision, allow_patterns, **options):
        revisions.append(revision)
        if "model.safetensors" in allow_patterns:
            snapshot.mkdir(parents=True, exist_ok=True)
            shutil.copy(small.checkpoint / "model.safetensors", snapshot)
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert run_export(project, "someone/encoder").steps["gguf"]["metrics"]["tensors"] == 76
    assert set(revisions) == {None, snapshot.name}
