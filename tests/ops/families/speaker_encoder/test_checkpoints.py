import argparse
import json
import shutil

import msgspec
import pytest
import torch
from safetensors.torch import save_file

from tests.cpp_check.encoders import random_weights as random_encoder
from tests.cpp_check.gguf_writer import File
from tests.support import step
from voxrecipe.ops import checkpoint, families
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.ops.families.speaker_encoder.weights import load_encoder
from voxrecipe.runner.api import UserError

CONFIG = EcapaConfig.of_width(16, 12)


@pytest.fixture
def weights():
    torch.manual_seed(0)
    return dict(EcapaTdnn(CONFIG).state_dict())


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def saved(folder, content):
    torch.save(content, folder / "encoder.pt")
    return folder / "encoder.pt"


def write_json(path, content):
    path.write_text(json.dumps(content))


def write_sharded_qwen(folder, weights, **stated):
    items = list(prefixed("speaker_encoder.", weights).items())
    shards = {
        "model-1.safetensors": dict(items[:30]),
        "model-2.safetensors": dict(items[30:]) | {"talker.fc.weight": torch.ones(2)},
        "model-3.safetensors": {"talker.blocks.0.conv.weight": torch.ones(2)},
    }
    for file, tensors in shards.items():
        save_file(tensors, folder / file)
    weight_map = {name: file for file, tensors in shards.items() for name in tensors}
    write_json(folder / "model.safetensors.index.json", {"weight_map": weight_map})
    write_json(folder / "config.json", {"speaker_encoder_config": stated})


def assert_loads(path, weights, config=CONFIG):
    encoder = load_encoder(str(path))
    assert encoder.config == config
    torch.testing.assert_close(encoder.tensors, weights, rtol=0, atol=0)


def refusal(path):
    with pytest.raises(UserError) as caught:
        load_encoder(str(path))
    return str(caught.value)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda weights: weights,
        lambda weights: {"state_dict": prefixed("module.", weights), "ema": weights, "epoch": 3},
        lambda weights: {"model": prefixed("_orig_mod.", weights) | {"head.weight": torch.ones(2)}},
        lambda weights: weights | {"fc.weight": weights["fc.weight"][..., 0]},
        lambda weights: {name: tensor.double() for name, tensor in weights.items()},
    ],
)
def test_state_dicts_as_people_save_them(tmp_path, weights, wrap):
    assert_loads(saved(tmp_path, wrap(weights)), weights)
    assert_loads(tmp_path, weights)


@pytest.mark.parametrize("given", ["", "model-1.safetensors", "model.safetensors.index.json"])
def test_a_sharded_bf16_qwen_model(tmp_path, weights, given):
    halved = {name: tensor.bfloat16() for name, tensor in weights.items()}
    write_sharded_qwen(tmp_path, halved, enc_dilations=[1, 3, 2, 5, 1])
    config = msgspec.structs.replace(CONFIG, dilations=(1, 3, 2, 5, 1))
    assert_loads(tmp_path / given, {name: t.float() for name, t in halved.items()}, config)


def test_a_hub_model_is_fetched_without_the_shards_that_hold_no_encoder(
    tmp_path, weights, monkeypatch
):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    write_sharded_qwen(tmp_path, weights)

    def snapshot_download(name, repo_type, revision, allow_patterns, **options):
        for pattern in allow_patterns:
            for file in tmp_path.glob(pattern):
                shutil.copy(file, snapshot)
        return snapshot

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    assert_loads("someone/tts-base", weights)
    assert not (snapshot / "model-3.safetensors").exists()


def test_one_shard_names_its_siblings_and_misses_a_lost_one(tmp_path, weights):
    write_sharded_qwen(tmp_path, weights)
    shard = tmp_path / "model-1.safetensors"
    others = sorted(str(file) for file in tmp_path.iterdir() if file != shard)
    assert families.files_beside(str(shard)) == others
    (tmp_path / "model-2.safetensors").unlink()
    assert "model-2.safetensors: not a readable" in refusal(shard)


def test_our_folder_keeps_what_shapes_cannot_show_and_refuses_a_newer_format(tmp_path, weights):
    config = msgspec.structs.replace(CONFIG, dilations=(1, 1, 1, 1, 1))
    info = checkpoint.CheckpointInfo(task="speaker-encoder", model=msgspec.to_builtins(config))
    checkpoint.write_info(tmp_path, info)
    save_file(weights, tmp_path / checkpoint.WEIGHTS_FILE)
    assert_loads(tmp_path, weights, config)
    assert_loads(tmp_path / checkpoint.WEIGHTS_FILE, weights, config)
    write_json(tmp_path / checkpoint.INFO_FILE, {"version": 2, "task": "singing"})
    assert "version 2 is newer" in refusal(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "word"),
    [
        (None, "is missing"),
        (lambda tensor: tensor[1:], "has shape"),
        (lambda tensor: tensor[None, None], "has shape"),
        (lambda tensor: tensor * torch.nan, "NaN"),
    ],
)
def test_whichever_tensor_is_damaged_is_the_one_named(tmp_path, weights, damage, word):
    for name in (name for name in weights if not name.startswith(("blocks.2", "blocks.3"))):
        damaged = {key: tensor for key, tensor in weights.items() if key != name}
        if damage:
            damaged[name] = damage(weights[name])
        save_file(damaged, tmp_path / "model.safetensors")
        _, *faults = refusal(tmp_path).splitlines()
        assert len(faults) <= 2 and name in faults[0] and word in faults[0], (name, faults)


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("fc.bias", torch.full([12], 1e60, dtype=torch.float64), "overflows float32"),
        ("fc.bias", torch.ones(12, dtype=torch.int8), "torch.int8"),
        ("blocks.0.norm.weight", torch.ones(16), "no part of this architecture"),
    ],
)
def test_other_faults_name_the_tensor(tmp_path, weights, name, tensor, words):
    message = refusal(saved(tmp_path, weights | {name: tensor}))
    assert name in message and words in message


def test_a_lost_block_is_not_taken_for_a_shallower_model(tmp_path, weights):
    kept = {name: tensor for name, tensor in weights.items() if not name.startswith("blocks.3")}
    assert "blocks.3.tdnn1.conv.weight is missing" in refusal(saved(tmp_path, kept))


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ({"enc_dim": 1024}, "speaker_encoder.fc.weight has shape [12, 96, 1], expected [1024,"),
        ({"enc_channels": [16, 16, 32, 16, 48]}, "expected [16, 16, 16, 16, 48]"),
        ({"enc_dilations": [1, 2]}, "equally many"),
        ({"sample_rate": "24k"}, "sample_rate"),
    ],
)
def test_a_config_that_contradicts_the_weights(tmp_path, weights, stated, words):
    write_sharded_qwen(tmp_path, weights, **stated)
    message = refusal(tmp_path)
    assert "config.json" in message and words in message


def test_a_refused_pickle_names_the_class_and_the_cure(tmp_path, weights):
    message = refusal(saved(tmp_path, {"state_dict": weights, "args": argparse.Namespace()}))
    assert "argparse.Namespace" in message and "torch.save(model.state_dict()" in message


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors"])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", b"PK\x03\x04cut short"])
def test_a_file_that_is_no_checkpoint(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert f"{name}: not a readable" in refusal(tmp_path / name)


def test_ambiguity_is_named(tmp_path, weights):
    assert "'ema.', 'model.'" in refusal(saved(tmp_path, {"model": weights, "ema": weights}))
    torch.save(weights, tmp_path / "best.pt")
    assert "best.pt, encoder.pt" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("voxrecipe.json", {"version": 1, "task": "vits", "model": {}}),
        ("config.json", {"model": "vits", "max_text_len": torch.inf}),
        ("config.json", {"architectures": ["LlamaForCausalLM"]}),
        ("config.json", {"model_type": "qwen3_tts"}),
    ],
)
def test_other_models_are_not_taken_for_speaker_encoders(project, file, content):
    model = File.foreign(random_encoder()).write(project.folder / "encoder.gguf")
    (folder := project.folder / "model").mkdir()
    write_json(folder / file, content)
    save_file({"decoder.weight": torch.ones(2)}, folder / "model.safetensors")
    for path in (folder, folder / "model.safetensors"):
        project.write(step("check", "verify", model=model, checkpoint=path))
        assert "holds no ECAPA-TDNN speaker encoder" in project.run(expect=1).stderr
