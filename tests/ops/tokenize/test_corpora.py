"""Layouts, bad clips and bad settings."""

import json

import pytest
import soundfile
import torch

from tests.ops.speech_codecs.support import save_codec
from tests.ops.tokenize.support import write_clip
from tests.support import step

pytestmark = pytest.mark.slow


@pytest.fixture
def dialogue(job):
    for path in job.corpus.iterdir():
        path.unlink()
    for seed, name in enumerate(["1-user", "1-assistant", "2-user", "2-assistant", "3-user"]):
        write_clip(job.corpus / "d" / f"d-{name}.wav", seed)
    return job


def replies(job):
    names = {row["id"]: row["audio"].rpartition("/d-")[2] for row in job.manifest()}
    return {names[row["id"]]: names[row["reply_to"]] for row in job.manifest() if "reply_to" in row}


def test_turns_are_paired_by_name_and_half_a_pair_is_reported(dialogue):
    assert dialogue.counts() == (5, 0, 0)
    assert replies(dialogue) == {"1-assistant.wav": "1-user.wav", "2-assistant.wav": "2-user.wav"}
    assert "d-3-user.wav: no assistant clip answers it" in dialogue.stderr


def test_a_pairs_file_decides_the_pairs_and_a_missing_file_is_logged(dialogue):
    missing = dialogue.corpus / "d" / "gone.wav"
    (dialogue.project.folder / "mine.txt").write_text(
        f"d/d-1-user.wav {dialogue.corpus}/d/d-2-assistant.wav\nd/d-1-user.wav d/gone.wav\n"
    )
    assert dialogue.counts(pairs_file="mine.txt", on_error="skip") == (2, 0, 1)
    assert replies(dialogue) == {"2-assistant.wav": "1-user.wav"}
    assert "mine.txt:2" in dialogue.stderr
    assert dialogue.failed() == [str(missing)]
    write_clip(missing, seed=9)
    assert dialogue.counts(pairs_file="mine.txt", on_error="skip") == (1, 2, 0)
    assert dialogue.failed() == []


def test_a_part_of_a_file_gets_the_tokens_of_the_same_samples_in_a_file(job):
    samples, rate = soundfile.read(job.corpus / "0.wav", dtype="int16")
    soundfile.write(job.corpus / "half.wav", samples[rate // 2 :], rate)
    rows = "file,start,end\n0.wav,0,0.5\n0.wav,0.5,1\nhalf.wav,,\n"
    (job.corpus / "metadata.csv").write_text(rows)
    assert job.counts() == (3, 0, 0)
    first, second, half = (row["digest"] for row in job.manifest())
    assert first != second == half
    assert "read as ljspeech (metadata.csv)" in job.stderr


def test_a_resampled_dataset_keeps_its_text_and_is_named_by_its_published_path(job, mimi):
    for path in list(job.corpus.iterdir()):
        path.with_suffix(".txt").write_text(f"clip {path.stem}")
    job.project.write(
        step("audio", "resample", input="corpus", sample_rate=16000),
        step("tokens", "tokenize", **job.params | {"data": "${steps.audio.dataset}"}),
    )
    job.step = job.project.run().steps["tokens"]
    assert [row["text"] for row in job.manifest()] == [f"clip {n}" for n in range(4)]
    assert set(job.files()) == set(map(job.file, job.project.out.glob("audio/dataset/**/*.wav")))


def test_bad_clips_are_listed_while_the_rest_finish(job, forbid_models):
    job.root.mkdir()
    (job.root / "failed_paths.log").write_text("/another/job.wav")
    (job.corpus / "corrupt.wav").write_bytes(b"RIFF and then nonsense")
    (job.corpus / "empty.wav").write_bytes(b"")
    write_clip(job.corpus / "short.wav", seconds=0.01)
    bad = [str(job.corpus / name) for name in ("corrupt.wav", "empty.wav", "short.wav")]

    assert job.counts(expect=1) == (4, 0, 3)
    for reason in ("corrupt.wav: ", "empty.wav: the file is empty", "short.wav: too short"):
        assert reason in job.stderr
    assert job.failed() == ["/another/job.wav", *bad]

    write_clip(job.corpus / "short.wav", seed=8)
    assert job.counts(expect=1) == (1, 4, 2)
    forbid_models()
    assert job.counts(on_error="skip") == (0, 5, 2)
    assert job.failed() == ["/another/job.wav", *bad[:2]]
    assert len(job.manifest()) == 5


def test_a_line_break_in_a_name_splits_no_line_of_a_log(job):
    breaks = [c for c in map(chr, range(0x3000)) if len(f"a{c}b".splitlines()) > 1]
    bad = [job.corpus / f"a{each}b.wav" for each in (*breaks, "\\n", '"')]
    for path in bad:
        path.write_bytes(b"")
    for _ in range(2):
        assert job.counts("--force", "tokens", on_error="skip")[2] == len(bad)
        listed = [json.loads(line) if line[0] == '"' else line for line in job.failed()]
        assert listed == sorted(map(str, bad))
    findings = (job.project.out / "tokens" / "work" / "findings.txt").read_text("utf-8")
    assert len(findings.splitlines()) == len(bad)

    for path in bad[1:]:
        write_clip(path)
    job.run(on_error="skip")
    assert job.failed() == [json.dumps(str(bad[0]))]


def test_a_corpus_with_no_good_clip_fails_even_with_skip(job):
    for path in job.corpus.iterdir():
        path.write_bytes(b"")
    assert job.counts(on_error="skip", expect=1) == (0, 0, 4)


@pytest.mark.parametrize(("family", "shape"), [("encodec", (2, 75)), ("dac", (4, 50))])
def test_the_other_codecs_store_codebooks_by_frames(job, family, shape):
    job.run(tokenizer=save_codec(family, job.project.folder / family))
    assert job.tokens("0.wav").shape == shape


def test_a_bad_device_stops_the_step_and_blames_no_clip(job):
    job.run(device="cuda:99", on_error="skip", expect=1)
    assert job.stderr.count('device "cuda:99" is not available') == 1
    assert not (job.root / "failed_paths.log").exists()


def test_unreadable_weights_stop_the_step_and_restore_the_thread_count(job):
    folder = save_codec("dac", job.project.folder / "dac")
    (folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    before = torch.get_num_threads()
    job.run(tokenizer=folder, on_error="skip", expect=1)
    assert job.stderr.count("cannot be loaded") == 1
    assert torch.get_num_threads() == before


def test_a_model_that_cannot_be_fetched_gets_one_message(job, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    job.run(tokenizer="nobody/nothing", expect=1)
    assert job.stderr.count("cannot be fetched") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"shard": "5/4"}, "there is no part 5 of 4"),
        ({"shard": "1/0"}, "shard"),
        ({"device": "gpu"}, "device"),
        ({"num_codebooks": 9}, "gives 1 to 4 codebooks, not 9"),
        ({"tokenizer": "corpus"}, "config.json"),
        ({"revision": "main"}, "only to a hub model"),
        ({"python": "nowhere/python"}, "is not a program"),
        ({"output_root": "corpus/0.wav"}, "is a file"),
    ],
)
def test_a_bad_setting_is_refused_before_any_work(job, change, message):
    job.run(expect=2, **change)
    assert message in job.stderr
    assert not job.root.exists()
