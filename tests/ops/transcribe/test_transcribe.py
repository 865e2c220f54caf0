import csv
import shutil

import jiwer
import numpy as np
import pytest
import soundfile

from tests.support import SAMPLE_CORPUS, findings, from_the_hub, manifest, step
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.ops.listening import Recognition
from voxrecipe.ops.listening.recognition import Recognizer

pytestmark = pytest.mark.slow


@pytest.fixture
def transcribe(project):
    def transcribe(expect=0, **params):
        settings = {"recognizer": from_the_hub("openai/whisper-tiny"), "language": "en"}
        project.write(step("text", "transcribe", data="corpus", **settings | params))
        return project.run(expect=expect).steps["text"]

    return transcribe


@pytest.fixture
def corpus(project, data):
    """Four short clips, `a` to `d`. Gives their true transcripts."""
    clips = read_corpus(data / "ljspeech").clips
    chosen = dict(zip("abcd", (clips[index] for index in (1, 7, 12, 10)), strict=True))
    (project.folder / "corpus").mkdir()
    for name, clip in chosen.items():
        shutil.copy(clip.audio, project.folder / "corpus" / f"{name}.wav")
    return {name: clip.text for name, clip in chosen.items()}


def write_texts(project, **texts):
    for name, text in texts.items():
        (project.folder / "corpus" / f"{name}.txt").write_text(text)


def test_missing_text_is_written_and_a_swapped_one_is_found(project, corpus, transcribe):
    write_texts(project, a=corpus["b"], b=corpus["a"], c=corpus["c"])
    found = transcribe()
    checked, written = manifest(found)
    assert (checked["id"], checked["text"], "text_by" in checked) == ("c", corpus["c"], False)
    assert written["id"] == "d" and written["text_by"]
    assert jiwer.cer(corpus["d"].lower(), written["text"].lower()) < 0.1
    assert [(f["clip"], f["check"]) for f in findings(found)] == [
        ("a", "wrong-transcript"),
        ("b", "wrong-transcript"),
    ]
    assert corpus["b"] in findings(found)[0]["message"]
    assert "comparatively modern" in findings(found)[0]["message"]
    report = (project.out / "report.html").read_text()
    assert report.count("Doubt ") == 2 and "Kept, with doubt" in report

    write_texts(project, a=corpus["a"])
    again = transcribe()
    assert (again["metrics"]["processed"], again["metrics"]["reused"]) == (0, 4)
    assert [clip["id"] for clip in manifest(again)] == ["a", "c", "d"]
    assert len(manifest(transcribe(max_cer=None))) == 4


def test_text_on_silence_is_not_believed(project, corpus, transcribe):
    noise = np.random.default_rng(0).normal(0, 0.003, 48000)
    for name, samples in (("b", noise), ("c", 0 * noise), ("d", noise[:10])):
        soundfile.write(project.folder / "corpus" / f"{name}.wav", samples, 16000)
    found = transcribe()
    assert [clip["id"] for clip in manifest(found)] == ["a"]
    assert [each["check"] for each in findings(found)] == ["no-speech"] * 3
    assert "though the recognizer writes" in findings(found)[1]["message"]


def test_loop_is_never_a_transcript_and_convicts_none(project, corpus, transcribe, monkeypatch):
    # A published model cannot be made to loop at will.
    loops = ["and the " * 9, "Thank you for watching. " * 3, "No, no, no!", "la" * 20]
    monkeypatch.setattr(Recognizer, "recognise", lambda *_: (Recognition(t, -0.2) for t in loops))
    write_texts(project, d=corpus["d"])  # The longest, so the first to be heard.
    found = transcribe()
    assert [clip["text"] for clip in manifest(found)] == ["No, no, no!", corpus["d"]]
    assert [each["check"] for each in findings(found)] == ["recognizer-loop"] * 3


def test_long_or_broken_clip_fails_the_step_and_the_rest_is_kept(project, corpus, transcribe):
    soundfile.write(project.folder / "corpus" / "c.wav", np.zeros(180 * 8000), 8000)
    (project.folder / "corpus" / "d.wav").write_bytes(b"not audio")
    error = transcribe(expect=1)["error"]
    assert 'Cut it with the op "segment"' in error and "d.wav: cannot be decoded" in error
    metrics = transcribe(on_error="skip")["metrics"]
    assert [metrics[name] for name in ("processed", "reused", "failed")] == [0, 2, 2]


def test_language_that_the_recognizer_lacks(corpus, transcribe):
    assert 'does not know the language "xh"' in transcribe(expect=1, language="xh")["error"]


@pytest.mark.parametrize("has_text", [False, True])
def test_stock_whisper_stops_on_uzbek(project, transcribe, has_text):
    (project.folder / "corpus").mkdir()
    for file in SAMPLE_CORPUS.glob("uz-male/0[1-5].*" if has_text else "uz-male/0[1-5].flac"):
        shutil.copy(file, project.folder / "corpus")
    assert 'does not understand this speech as "uz"' in transcribe(expect=1, language="uz")["error"]


def test_the_table_begins_with_the_clip_in_noise(project, corpus, transcribe):
    samples, rate = soundfile.read(file := project.folder / "corpus" / "c.wav")
    soundfile.write(file, samples + np.random.default_rng(0).normal(0, 0.06, len(samples)), rate)
    found = transcribe()
    with open(found["outputs"]["corrections"], encoding="utf-8-sig", newline="") as table:
        rows = list(csv.DictReader(table))
    assert rows[0]["clip"] == "c"
    assert {row["clip"]: row["text"] for row in rows} == {
        c["id"]: c["text"] for c in manifest(found)
    }
