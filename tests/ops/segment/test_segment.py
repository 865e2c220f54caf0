import shutil
import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.ops.segment.support import srt
from tests.ops.training.support import running, wait_for
from tests.support import findings, from_the_hub, manifest, step
from voxrecipe.ops.corpus import audio

UNREAD = "Nobody has read this paragraph aloud. It must be found, and must not shift the rest."


@pytest.fixture
def corpus(project, book):
    (folder := project.folder / "corpus" / "linda").mkdir(parents=True)
    shutil.copy(book.file, folder)
    return folder


def segment(project, expect=0, **params):
    project.write(step("cut", "segment", **{"input": "corpus", "speakers": 1} | params))
    return project.run(expect=expect).steps["cut"]


def spoken_in(clip, book):
    """The text of the sentences whose middle lies in the clip."""
    start, end = clip["source"]["start"], clip["source"]["end"]
    return " ".join(said.text for said in book.said if start < (said.start + said.end) / 2 < end)


@pytest.mark.parametrize(("shortest", "longest"), [(1, 12), (1, 6), (4, 20)])
def test_clips_hold_all_the_speech_and_are_cut_in_silence(project, book, corpus, shortest, longest):
    found = segment(project, min_duration=shortest, max_duration=longest)
    whole, rate = audio.load(book.file), 22050
    is_covered, previous = np.zeros(len(whole), bool), 0
    for clip in manifest(found):
        samples, _ = soundfile.read(Path(found["outputs"]["dataset"], clip["audio"]))
        assert shortest <= len(samples) / rate == pytest.approx(clip["duration"])
        assert len(samples) / rate <= longest
        assert (clip["speaker"], clip["source"]["file"]) == ("linda", "linda/book.mp3")
        start = round(clip["source"]["start"] * rate)
        assert clip["source"]["start"] >= previous
        previous = clip["source"]["end"]
        shifts = range(max(start - 12, 0), start + 13)
        assert min(abs(whole[at : at + 999] - samples[:999]).max() for at in shifts) < 1e-4
        is_covered[start : start + len(samples)] = True
        if clip["source"]["start"] > book.preface_end:
            assert max(samples[:400].std(), samples[-400:].std()) < 0.15 * samples.std()
    assert np.square(whole[~is_covered]).sum() < 0.001 * np.square(whole).sum()
    assert found["warnings"] == []


@pytest.mark.slow
def test_script_is_aligned_past_a_preface_and_an_unread_paragraph(project, book, corpus):
    texts = [said.text for said in book.said]
    texts[0] = texts[0].replace("modern", "modérn")
    (corpus / "book.txt").write_text("\n\n".join([*texts[:3], UNREAD, *texts[3:]]), "utf-8-sig")
    aligner = from_the_hub("facebook/wav2vec2-base-960h")
    found = segment(project, aligner=aligner, language="en", max_duration=9)
    clips = manifest(found)
    assert " ".join(clip["text"] for clip in clips) == " ".join(texts)
    assert [c["text"].replace("é", "e") for c in clips] == [spoken_in(c, book) for c in clips]
    assert clips[0]["source"]["start"] > book.preface_end
    assert [each["check"] for each in findings(found)] == ["unscripted-speech", "unread-text"]
    assert UNREAD in findings(found)[1]["message"]
    report = (project.out / "report.html").read_text()
    assert "Timeline of linda/book" in report and report.count("<audio") == 1

    shorter = segment(project, aligner=aligner, language="en", max_duration=3)
    assert (shorter["metrics"]["processed"], shorter["metrics"]["reused"]) == (0, 1)
    assert " ".join(clip["text"] for clip in manifest(shorter)) == " ".join(texts)
    assert max(clip["duration"] for clip in manifest(shorter)) <= 3


@pytest.mark.parametrize("shift", [-0.3, 0.3])
@pytest.mark.parametrize("kind", ["srt", "en.vtt"])
def test_subtitles_move_to_the_pauses(project, book, corpus, kind, shift):
    cues = [(start + shift, end + shift, f"<i>{text}</i>") for start, end, text in book.said]
    content = srt([(0, 4, "[Music]"), *cues])
    if kind != "srt":
        content = "WEBVTT\n\nNOTE a remark\n\n" + content.replace(",", ".").replace(". ", ", ")
    (corpus / f"book.{kind}").write_bytes(content.replace("\n", "\r\n").encode("utf-8-sig"))
    found = segment(project)
    for clip in manifest(found):
        assert clip["text"].replace(",", ".") == spoken_in(clip, book).replace(",", ".")
        assert min(abs(clip["source"]["start"] + 0.15 - s.start) for s in book.said) < 0.15
        assert min(abs(clip["source"]["end"] - s.end) for s in book.said) < 0.25
    assert sum(len(clip["text"].split()) for clip in manifest(found)) == sum(
        len(said.text.split()) for said in book.said
    )
    assert [each["check"] for each in findings(found)] == ["unscripted-speech"]


def test_subtitles_without_a_pause_between_them_stay_together(project, book, corpus):
    start, end, text = book.said[0]
    middle, (first, second) = (start + end) / 2, text.split(" comp")
    rolling = f"{first}\ncomp{second}"
    late = (500, 502, "After the end.")
    (corpus / "book.srt").write_text(srt([(start, middle, first), (middle, end, rolling), late]))
    found = segment(project, input=corpus / "book.mp3")
    assert [clip["text"] for clip in manifest(found)] == [text]
    assert found["metrics"]["unread_words"] == 3

    (corpus / "book.srt").write_text(srt([(start, end, "Corrected.")]))
    assert manifest(segment(project, input=corpus / "book.mp3"))[0]["text"] == "Corrected."


@pytest.mark.parametrize(
    ("files", "params", "message"),
    [
        ({"book.srt": b"no times"}, {}, "book.srt holds no subtitle"),
        ({"book.srt": "é".encode("cp1252")}, {}, "book.srt is not utf-8 text"),
        ({"book.en.srt": b"", "book.de.srt": b""}, {}, "could each be its subtitles"),
        ({"book.txt": b"Salom"}, {"language": "uz"}, "the default aligner knows only English"),
        ({"other.mp3": b"not audio"}, {}, "other.mp3: cannot be decoded"),
    ],
)
def test_bad_input_is_named(project, corpus, files, params, message):
    for name, content in files.items():
        (corpus / name).write_bytes(content)
    assert message in segment(project, expect=1, **params)["error"]


def test_whisper_cannot_align(project, corpus):
    (corpus / "book.txt").write_text("Hello.")
    (project.folder / "whisper").mkdir()
    (project.folder / "whisper" / "config.json").write_text('{"model_type": "whisper"}')
    assert "not a CTC model" in segment(project, expect=1, aligner="whisper")["error"]


def test_only_new_recordings_are_heard_and_a_bad_one_can_be_skipped(project, corpus):
    first = manifest(segment(project))
    soundfile.write(corpus / "silence.wav", np.zeros(16000), 16000)
    (corpus / "broken.mp3").write_bytes(b"not audio")
    found = segment(project, on_error="skip")
    counts = [found["metrics"][name] for name in ("processed", "reused", "failed")]
    assert (counts, manifest(found)) == ([1, 1, 1], first)
    assert [each["check"] for each in findings(found)] == ["undecodable", "no-speech"]


def test_part_of_a_file_is_cut_with_the_files_own_times(project, book, corpus):
    start, end, _ = book.said[1]
    line = f'{{"audio": "linda/book.mp3", "start": {start - 0.2}, "end": {end + 0.2}}}'
    (corpus.parent / "manifest.jsonl").write_text(line)
    clips = manifest(segment(project))
    assert clips[0]["source"]["start"] == pytest.approx(start - 0.1, abs=0.12)
    assert clips[-1]["source"]["end"] == pytest.approx(end, abs=0.2)


@pytest.mark.slow
def test_killed_run_continues_and_ends_the_same(project, book, corpus):
    samples = audio.load(book.file)
    for number in range(6):
        soundfile.write(corpus / f"{number}.wav", np.tile(samples[number:], 1 + number), 22050)
    project.write(step("cut", "segment", input="corpus", speakers=1))
    index = project.out / "cut" / ".voxrecipe" / "items.sqlite"

    def has_a_result():
        with (
            suppress(sqlite3.Error),
            closing(sqlite3.connect(f"file:{index}?mode=ro", uri=True)) as database,
        ):
            return database.execute("SELECT * FROM items").fetchone()

    with running(project) as process:
        wait_for(has_a_result, process)
        process.send_signal(signal.SIGKILL)
    resumed = project.run().steps["cut"]
    assert resumed["metrics"]["reused"] >= 1
    unbroken = project.run("--out", "other").steps["cut"]
    assert manifest(resumed) == manifest(unbroken)


def test_source_and_times_reach_the_resampled_dataset(project, corpus):
    project.write(
        step("cut", "segment", input="corpus", speakers=1),
        step("audio", "resample", input="${steps.cut.dataset}", sample_rate=16000),
    )
    cut, resampled = (manifest(found) for found in project.run().steps.values())
    assert [clip["source"] for clip in resampled] == [clip["source"] for clip in cut]


def test_audit_points_a_long_recording_to_segment(project, book, corpus):
    soundfile.write(corpus / "long.wav", np.tile(audio.load(book.file), 2), 22050)
    checks = project.cli("audit", "corpus", "--json").json["findings"]
    assert any(each["check"] == "long-clip" and "segment" in each["message"] for each in checks)


def test_resample_shows_the_seconds_of_a_long_file(project, book, corpus, monkeypatch):
    monkeypatch.setattr("voxrecipe.runner.report.terminal._FIRST_LINE_SECONDS", 0)
    soundfile.write(corpus / "long.wav", np.resize(audio.load(book.file), 150 * 22050), 22050)
    project.write(step("audio", "resample", input=corpus / "long.wav"))
    assert "seconds of long.wav 150/150" in project.run().stderr
