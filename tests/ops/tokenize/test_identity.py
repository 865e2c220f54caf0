"""What makes cached tokens stale: the op's version, and the weights that are really loaded."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModel

from tests.ops.speech_codecs.support import save_codec
from tests.ops.tokenize.support import write_clip
from voxrecipe.ops import tokenize
from voxrecipe.ops.speech_codecs.token_set import read_token_set

pytestmark = pytest.mark.slow


@pytest.fixture
def set_op_version(monkeypatch):
    def set_version(version):
        monkeypatch.setattr(tokenize, "OP", replace(tokenize.OP, version=version))

    return set_version


@pytest.fixture
def model(job, mimi):
    """The job's own copy of the tokenizer."""
    job.params["tokenizer"] = shutil.copytree(mimi, job.project.folder / "model")
    return job.params["tokenizer"]


@pytest.fixture(scope="module")
def other_weights(tmp_path_factory):
    return save_codec("mimi", tmp_path_factory.mktemp("other"), seed=1) / "model.safetensors"


def tokenizer_of(job):
    return read_token_set(Path(job.step["outputs"]["tokens"]))[0]


def rewrite_as_first_release(root, model):
    """Its journals have no `op_version`, and its digest covers every weights file."""
    weights = sorted(file for file in model.iterdir() if file.suffix in (".bin", ".safetensors"))
    digests = [
        hashlib.sha256(f.read_bytes()).hexdigest() for f in [model / "config.json", *weights]
    ]
    digest = hashlib.sha256(json.dumps(digests, separators=(",", ":")).encode()).hexdigest()[:16]
    for journal in root.rglob("*.jsonl"):
        first, *entries = journal.read_text().splitlines(keepends=True)
        origin = json.loads(first)
        origin.pop("op_version", None)
        origin["tokenizer"].pop("aliases", None)
        origin["tokenizer"]["weights"] = digest
        journal.write_text("".join([json.dumps(origin), "\n", *entries]))
    return digest


@pytest.mark.parametrize("root", ["root", None])
def test_a_raised_op_version_encodes_again_once(job, set_op_version, root):
    job.run(output_root=root)
    set_op_version(2)
    assert job.counts(output_root=root) == (4, 0, 0)
    write_clip(job.corpus / "new.wav", seed=5)
    assert job.counts(output_root=root) == (1, 4, 0)


def test_tokens_of_an_older_op_version_are_not_relinked(job, set_op_version):
    job.run()
    job.corpus.rename(job.project.folder / "moved")
    set_op_version(2)
    assert job.counts(data="moved") == (4, 0, 0)


def test_tokens_of_a_newer_op_version_are_not_replaced(job, set_op_version):
    set_op_version(2)
    job.run()
    set_op_version(1)
    job.run(expect=1)
    assert "is from a newer voxrecipe" in job.stderr


def test_adopted_files_outlast_force_and_a_raised_op_version(job, set_op_version):
    job.plant("0.wav", torch.ones(4, 7, dtype=torch.int64))
    job.run()
    assert job.counts("--force", "tokens") == (3, 1, 0)
    set_op_version(2)
    assert job.counts() == (3, 1, 0)
    assert job.tokens("0.wav").shape == (4, 7)


def test_a_journal_without_an_op_version_is_of_version_1(job, model, set_op_version):
    job.run()
    rewrite_as_first_release(job.root, model)
    assert job.counts("--out", "second") == (0, 4, 0)
    set_op_version(2)
    assert job.counts() == (4, 0, 0)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "training_args.bin", "old.safetensors"])
def test_a_weights_file_that_is_not_loaded_does_not_count(job, model, other_weights, name):
    job.run()
    before = tokenizer_of(job).weights
    shutil.copy(other_weights, model / name)
    assert job.counts() == (0, 4, 0)
    assert tokenizer_of(job).weights == before
    job.run("--out", "second", output_root="empty")
    assert tokenizer_of(job).weights == before


@pytest.mark.parametrize("form", ["shards", "pickle"])
def test_every_file_that_is_loaded_counts(job, model, form):
    def save(scale):
        codec = AutoModel.from_pretrained(model)
        list(codec.parameters())[-1].data.mul_(scale)
        state = {name: tensor.clone() for name, tensor in codec.state_dict().items()}
        codec.save_pretrained(saved := model.with_name("saved"), max_shard_size="20KB")
        shutil.rmtree(model)
        saved.rename(model)
        if form == "pickle":
            for file in model.glob("model*"):
                file.unlink()
            torch.save(state, model / "pytorch_model.bin")

    save(1)
    assert job.counts() == (4, 0, 0)
    save(2)
    job.run(expect=1)
    assert "when it had other weights or settings" in job.stderr


def test_a_cache_whose_digest_covers_unloaded_files_stays_valid(job, model, other_weights):
    torch.save(load_file(other_weights), model / "pytorch_model.bin")
    job.run()
    fresh, old_digest = tokenizer_of(job), rewrite_as_first_release(job.root, model)
    assert job.counts("--out", "second") == (0, 4, 0)
    assert tokenizer_of(job).weights == old_digest, "checkpoints and snapshots store it"
    assert tokenizer_of(job).same_model(fresh)

    (model / "pytorch_model.bin").unlink()
    assert job.counts("--out", "second") == (0, 4, 0)
    assert tokenizer_of(job).weights == old_digest


def test_renaming_another_file_into_place_makes_another_tokenizer(job, model, other_weights):
    shutil.copy(other_weights, model / "tuned.safetensors")
    job.run()
    (model / "model.safetensors").rename(model / "backup.safetensors")
    (model / "tuned.safetensors").rename(model / "model.safetensors")
    job.run(expect=1)
    assert "when it had other weights or settings" in job.stderr
