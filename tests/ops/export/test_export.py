import argparse
import hashlib
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import save_file

from tests.cpp_check.encoders import DTYPES, SMALL, export, random_weights, save_checkpoint
from tests.cpp_check.gguf_writer import ARCH, File, Type, Value
from tests.support import step
from voxrecipe.cpp_check import verify


def run_export(project, checkpoint, expect=0, **params):
    project.write(step("gguf", "export", checkpoint=checkpoint, **params))
    return project.run(expect=expect)


def as_torch(weights, prefix=""):
    return {prefix + name: torch.tensor(values) for name, values in weights.items()}


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_the_file_is_what_existing_readers_expect(small, dtype):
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
