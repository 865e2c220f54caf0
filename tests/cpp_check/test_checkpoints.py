"""How voxrecipe-check reads a checkpoint, and what it says of a bad one."""

import json
import struct
from xml.etree import ElementTree

import pytest

from tests.cpp_check.models import convert, llama
from tests.cpp_check.test_program import failed_checks, program

SHARD, INDEX = "model-1.safetensors", "model.safetensors.index.json"


@pytest.fixture
def folder(tmp_path):
    return llama().save(tmp_path / "checkpoint", shards=3)


@pytest.fixture
def model(tmp_path):
    return convert(llama()).write(tmp_path / "model.gguf")


def header(**entry):
    text = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]} | entry})
    return lambda data: struct.pack("<Q", len(text)) + text.encode() + bytes(4)


@pytest.mark.parametrize("name", ["", INDEX, SHARD, "config.json"])
def test_any_file_of_a_sharded_checkpoint_stands_for_it(folder, model, name):
    assert "30 of 30" in program(model, "--checkpoint", folder / name, "--complete", expect=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_checkpoint_in_any_float_type(tmp_path, dtype):
    import torch
    from safetensors.torch import save_file

    source = llama()
    tensors = {k: torch.tensor(v).to(getattr(torch, dtype)) for k, v in source.weights.items()}
    save_file(tensors, source.save(tmp_path) / "model.safetensors")
    source.weights = {name: tensor.float().numpy() for name, tensor in tensors.items()}
    model = convert(source).write(tmp_path / "model.gguf")
    assert "30 of 30" in program(model, f"--checkpoint={tmp_path}", "--strict", expect=0)


@pytest.mark.parametrize(
    ("name", "damage", "words"),
    [
        (SHARD, lambda data: data[:-1], "cut short"),
        (SHARD, lambda data: data[:50], "cut short in its header"),
        (SHARD, lambda data: b"", "cut short"),
        (SHARD, lambda data: None, "absent"),
        (SHARD, lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (SHARD, lambda data: struct.pack("<Q", 2**63) + data[8:], "over the limit"),
        (SHARD, lambda data: data[:9] + b"]" + data[10:], "not valid JSON"),
        (SHARD, lambda data: b"PK\3\4" + bytes(40), "voxrecipe verify"),
        (SHARD, header(), "which the index puts there"),
        (SHARD, header(dtype="F8_E4M3"), "F8_E4M3"),
        (SHARD, header(shape=[-1]), "invalid shape"),
        (SHARD, header(shape=[2**40, 2**40]), "offsets"),
        (INDEX, lambda data: b"[]", "not a JSON object"),
        (INDEX, lambda data: data.replace(b"model-1", b"../model-1"), "its own folder"),
    ],
)
def test_a_bad_checkpoint_is_named_in_one_finding(folder, model, name, damage, words):
    data = damage((folder / name).read_bytes())
    (folder / name).unlink() if data is None else (folder / name).write_bytes(data)
    (file,) = json.loads(program(model, "--checkpoint", folder, "--json", expect=1))["files"]
    (finding,) = failed_checks(file)
    assert (finding["id"], finding["subject"]) == ("checkpoint.read", name)
    assert words in finding["message"]


def test_settings_that_go_unchecked_are_warned_of(folder, model):
    (folder / "config.json").write_text("{")
    assert "WARN checkpoint.read config.json" in program(model, "--checkpoint", folder, expect=0)
    (folder / "config.json").unlink()
    assert "no config.json" in program(model, "--checkpoint", folder, "--strict", expect=1)


def test_pickles_are_for_the_python_command(model, project):
    import torch

    folder = llama().save(project.folder / "pickled")
    (folder / "model.safetensors").unlink()
    tensors = [(name, torch.tensor(values)) for name, values in llama().weights.items()]
    for n in (0, 1):
        torch.save(dict(tensors[n::2]), folder / f"pytorch_model-{n}.bin")
    assert "Use `voxrecipe verify`" in program(model, "--checkpoint", folder, expect=1)
    assert "30 of 30" in project.cli("verify", model, "--checkpoint", folder, "--strict").stdout


def test_the_program_and_the_command_write_the_same_reports(folder, project):
    file = convert(llama())
    file.swap("blk.0.ffn_up", "blk.0.ffn_gate")
    file.change("output_norm.weight", lambda values: values[:3])
    args = [file.write(project.folder / "<a&b>.gguf"), "--checkpoint", folder, "--json", "--junit"]
    reports = [project.folder / "out" / name for name in ("native.xml", "python.xml")]
    native = json.loads(program(*args, reports[0], expect=1))
    python = project.cli("verify", *args, reports[1], expect=1).json
    for tensor in python["files"][0]["tensors"]:
        tensor |= {
            key: pytest.approx(tensor[key], rel=1e-5)
            for key in ("error", "tolerance")
            if tensor[key]
        }
    assert native == python
    first, second = (ElementTree.canonicalize(from_file=report) for report in reports)
    assert first == second and first.count("<failure") == 3


@pytest.mark.parametrize(
    "mistake", [["absent.gguf"], ["--fast"], ["--checkpoint"], ["--max-error", "x"], ["--complete"]]
)
def test_a_run_that_fails_leaves_no_earlier_junit(model, project, mistake):
    report = project.folder / "verify.xml"
    for run in (program, lambda *args, expect: project.cli("verify", *args, expect=expect)):
        run(model, "--junit", report, expect=0)
        assert report.exists()
        run(model, *mistake, "--junit", report, expect=2)
        assert not report.exists()
