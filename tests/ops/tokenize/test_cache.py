"""The folder that existing training code reads, and that other jobs share."""

import os
import shutil
from pathlib import Path

import pytest
import soundfile
import torch
from transformers import AutoModel

from tests.ops.speech_codecs.support import plain_tokens, save_codec
from tests.ops.tokenize.support import write_clip
from voxrecipe.ops.speech_codecs.tokenizer import CodecTokenizer

pytestmark = pytest.mark.slow


def test_the_layout_is_what_training_code_reads(job, mimi):
    elsewhere = write_clip(job.project.folder / "elsewhere" / "o‘zbek tili.wav", seed=9)
    (job.corpus / "link.wav").symlink_to(elsewhere)
    assert job.counts() == (5, 0, 0)

    model = AutoModel.from_pretrained(mimi)
    for row in job.manifest():
        tokens = job.tokens(row["audio"])
        assert row["tokens"] == str(job.file(row["audio"]))
        assert (type(tokens), tokens.dtype) == (torch.Tensor, torch.int64)
        assert tokens.shape == (4, row["frames"])
        samples, _ = soundfile.read(row["audio"], dtype="float32")
        assert torch.equal(tokens, plain_tokens(model, samples))
    assert set(job.files()) == {job.file(path) for path in job.corpus.iterdir()}
    job.run()
    assert job.step["status"] == "cached"


def test_only_changed_audio_is_encoded_again(job):
    job.run()
    before, digests = job.tokens("1.wav"), [row["digest"] for row in job.manifest()]
    write_clip(job.corpus / "1.wav", seed=77)
    assert job.counts() == (1, 3, 0)
    assert not torch.equal(job.tokens("1.wav"), before)
    changed = [row["digest"] != old for row, old in zip(job.manifest(), digests, strict=True)]
    assert changed == [False, True, False, False]
    write_clip(job.corpus / "1.wav", seed=1)
    job.run()
    assert torch.equal(job.tokens("1.wav"), before)


def test_clips_that_swap_names_swap_tokens(job):
    job.run()
    first, second = job.tokens("0.wav"), job.tokens("1.wav")
    write_clip(job.corpus / "0.wav", seed=1)
    write_clip(job.corpus / "1.wav", seed=0)
    job.run()
    assert torch.equal(job.tokens("0.wav"), second)
    assert torch.equal(job.tokens("1.wav"), first)


def test_identical_audio_is_encoded_once(job):
    shutil.copy(job.corpus / "0.wav", job.corpus / "twin.wav")
    assert job.counts() == (4, 1, 0)
    assert torch.equal(job.tokens("twin.wav"), job.tokens("0.wav"))


def test_a_moved_corpus_is_relinked_and_nothing_is_deleted(job, forbid_models):
    job.run()
    before, tokens = job.files(), job.tokens("2.wav")
    job.corpus = job.corpus.rename(job.project.folder / "moved")
    forbid_models()
    metrics = job.run(data="moved")
    assert (metrics["processed"], metrics["relinked"]) == (0, 4)
    assert torch.equal(job.tokens("2.wav"), tokens)
    assert before.items() < job.files().items()


def test_a_copy_of_the_tokenizer_is_the_same_tokenizer(job, mimi, forbid_models):
    job.run()
    copy = shutil.copytree(mimi, job.project.folder / "copy")
    (copy / "README.md").write_text("A model card.")
    forbid_models()
    assert job.counts("--out", "other", tokenizer=copy) == (0, 4, 0)


def test_deleted_and_damaged_files_are_made_again(job):
    job.run()
    before = job.files()
    job.file("0.wav").unlink()
    job.file("1.wav").write_bytes(before[job.file("1.wav")][:300])
    job.plant("2.wav", job.tokens("2.wav"))  # Other bytes, the same tokens.
    metrics = job.run()
    assert (metrics["processed"], metrics["unverified"]) == (2, 0)
    assert all(job.file(f"{n}.wav").read_bytes() == before[job.file(f"{n}.wav")] for n in (0, 1))


@pytest.mark.parametrize("difference", ["weights", "codebooks"])
def test_another_tokenizers_files_are_replaced_only_with_overwrite(job, difference):
    job.run()
    before = job.files()
    write_clip(job.corpus / "new.wav", seed=5)
    other = {"num_codebooks": 2}
    if difference == "weights":
        other = {"tokenizer": save_codec("mimi", job.project.folder / "other", seed=1)}
    for flags in ([], ["--force", "tokens"]):
        job.run(*flags, expect=1, **other)
        assert "4 token files are not from" in job.stderr and "overwrite: true" in job.stderr
        assert job.files() == before
    assert job.counts(overwrite=True, **other) == (5, 0, 0)
    assert not before.items() & job.files().items()
    job.run("--out", "first-job", expect=1)


@pytest.mark.parametrize("content", [torch.ones(4, 13, dtype=torch.int64), {"codes": [1]}])
def test_what_another_program_wrote_over_ours_is_not_replaced(job, content):
    job.run()
    job.plant("0.wav", content)
    before = job.files()
    job.run(expect=1)
    assert str(job.file("0.wav")) in job.stderr
    assert job.files() == before


def test_a_file_that_appears_during_the_run_is_not_replaced(job, monkeypatch):
    encode = CodecTokenizer.encode

    def encode_after_a_rival(self, path, *rest):
        if path.endswith("0.wav"):
            job.plant(path, torch.ones(1, 3, dtype=torch.int64))
        return encode(self, path, *rest)

    monkeypatch.setattr(CodecTokenizer, "encode", encode_after_a_rival)
    assert job.run(expect=1)["failed"] == 1
    assert job.tokens("0.wav").tolist() == [[1, 1, 1]]


def test_earlier_files_are_adopted_until_their_audio_changes(job):
    for name in ("0.wav", "1.wav"):
        job.plant(name, torch.ones(4, 7, dtype=torch.int64))
    metrics = job.run()
    assert (metrics["processed"], metrics["reused"], metrics["unverified"]) == (2, 2, 2)
    assert [row.get("unverified") for row in job.manifest()] == [True, True, None, None]
    assert job.manifest()[0]["frames"] == 7
    write_clip(job.corpus / "0.wav", seed=50)
    assert job.run()["unverified"] == 1
    assert job.run(overwrite=True)["unverified"] == 0


def test_a_clip_recorded_after_its_unlisted_tokens_is_encoded_again(job):
    job.run()
    shutil.rmtree(job.root / ".voxrecipe")  # As `cp -r root/* elsewhere` loses it.
    old = job.tokens("0.wav")
    write_clip(job.corpus / "0.wav", seed=50)
    metrics, new = job.run(), job.tokens("0.wav")
    assert (metrics["processed"], metrics["unverified"]) == (1, 3)
    job.run(overwrite=True)
    assert torch.equal(new, job.tokens("0.wav"))
    assert not torch.equal(new, old)


def test_another_tokenizers_file_is_not_replaced_for_being_old(job):
    job.plant("0.wav", torch.ones(2, 7, dtype=torch.int64))
    os.utime(job.file("0.wav"), (0, 0))
    before = job.files()
    job.run(expect=1)
    assert ("has 2 codebooks, not 4" in job.stderr, job.files()) == (True, before)


def test_a_misfit_is_refused_and_left_to_its_own_tokenizer(job):
    for path in job.corpus.iterdir():
        job.plant(path, torch.ones(2, 7, dtype=torch.int64))
    before = job.files()
    job.run(expect=1)
    assert ("has 2 codebooks, not 4" in job.stderr, job.files()) == (True, before)
    assert job.run(num_codebooks=2)["unverified"] == 4
    assert "codebooks, not" not in job.stderr


def test_overwrite_and_force_encode_again_but_resume_after_a_failure(job):
    job.run()
    assert job.counts("--force", "tokens") == (4, 0, 0)
    (job.corpus / "bad.wav").write_bytes(b"")
    assert job.counts(overwrite=True, expect=1) == (4, 0, 1)
    (job.corpus / "bad.wav").unlink()
    assert job.counts(overwrite=True) == (0, 4, 0)


def test_without_output_root_another_tokenizer_needs_no_overwrite(job):
    job.run(output_root=None)
    folder = Path(job.step["outputs"]["tokens"])
    first = folder / job.manifest()[0]["tokens"]
    assert job.counts(output_root=None, num_codebooks=2) == (4, 0, 0)
    assert len(torch.load(first)) == 4
    assert len(torch.load(folder / job.manifest()[0]["tokens"])) == 2


def test_a_root_inside_the_corpus_is_not_taken_for_a_change(job):
    job.run(output_root="corpus/tokens")
    job.run(output_root="corpus/tokens")
    assert job.step["status"] == "cached"


def test_a_torn_record_is_skipped_and_a_newer_format_refused(job):
    job.run()
    [journal] = job.root.rglob("*.jsonl")
    journal.write_bytes(journal.read_bytes() + b'{"name":"ab')
    assert job.run("--out", "second")["unverified"] == 0
    journal.write_bytes(journal.read_bytes().replace(b'"version":1', b'"version":99'))
    job.run("--out", "third", expect=1)
    assert "Upgrade voxrecipe" in job.stderr
