import errno
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest

from tests.ops.corpus.making import cut, json_lines, save, tree, voice
from tests.support import ROOT, SAMPLE_CORPUS
from voxrecipe.ops.corpus import CHECKS, read_corpus
from voxrecipe.ops.resample.audit import audit
from voxrecipe.ops.resample.meter import measure
from voxrecipe.ops.resample.sections import sections

TEXT = "Fifteen letters"
GOOD = [f"good{number}" for number in range(6)]
PLANTED = {
    ("missing-audio", "error", "missing", "metadata.csv:7"),
    ("undecodable", "error", "garbage", "metadata.csv:8"),
    ("truncated", "error", "cut", "metadata.csv:9"),
    ("truncated", "error", "cutflac", "metadata.csv:10"),
    ("not-finite", "error", "nan", "metadata.csv:11"),
    ("silent", "error", "silent", "metadata.csv:12"),
    ("clipping", "warning", "clipped", "metadata.csv:14"),
    ("duplicate-audio", "warning", "copy", "metadata.csv:15"),
    ("duplicate-id", "error", "good1", "metadata.csv:16"),
    ("empty-text", "error", "empty", "metadata.csv:17"),
    ("speaking-rate", "warning", "rushed", "metadata.csv:18"),
    ("speaking-rate", "warning", "dragged", "metadata.csv:19"),
    ("very-short", "warning", "blip", "metadata.csv:20"),
    ("no-transcript", "warning", "unlisted", "wavs/unlisted.wav"),
}
KEPT = [*GOOD, "cancelled", "clipped", "copy", "rushed", "dragged", "blip", "padded"]


@pytest.fixture
def planted(corpus):
    wavs = corpus / "wavs"
    for seed, name in enumerate([*GOOD, "cut", "empty", "rushed", "dragged", "unlisted"]):
        save(wavs / f"{name}.wav", (voice(1, seed=seed) * 32767).astype(np.int16))
    save(wavs / "copy.flac", (voice(1, seed=0) * 32767).astype(np.int16))
    cut(wavs / "cut.wav")
    cut(save(wavs / "cutflac.flac", voice(1)))
    save(wavs / "nan.wav", np.append(voice(1), np.nan), subtype="FLOAT")
    save(wavs / "silent.wav", voice(1, level=1e-4) + 0.1)
    save(wavs / "cancelled.wav", np.stack([voice(1), -voice(1)], axis=1))
    save(wavs / "clipped.wav", voice(1, level=2).clip(-1, 1))
    save(wavs / "blip.wav", voice(300 / 16000))
    # Long silence around the right words is no reason to doubt the transcript.
    save(wavs / "padded.wav", np.pad(voice(1), 32000))
    plain = [
        "missing",
        "garbage",
        "cut",
        "cutflac",
        "nan",
        "silent",
        "cancelled",
        "clipped",
        "copy",
        "good1",
    ]
    rows = [(name, TEXT) for name in GOOD + plain]
    rows += (
        ("empty", ""),
        ("rushed", TEXT * 3),
        ("dragged", "Word"),
        ("blip", "A"),
        ("padded", TEXT),
    )
    table = "".join(f"{name}|{text}\n" for name, text in rows)
    return tree(corpus, **{"metadata.csv": table, "wavs/garbage.wav": "<html>404</html>"})


def found(report):
    return {(f["check"], f["severity"], f["clip"], f["origin"]) for f in report["findings"]}


def test_each_planted_fault_fails_the_step_and_the_good_clips_are_kept(planted, resample):
    failed = resample(planted, expect=1)
    assert (failed.metrics["processed"] + failed.metrics["reused"], failed.metrics["failed"]) == (
        13,
        8,
    )
    for check, _, clip, origin in PLANTED:
        assert re.search(rf"{origin}: ({clip}: )?.*\[{check}\]", failed.stderr), check
    audit_file = Path(re.search(r"All findings are in (\S+)", failed.stderr)[1])
    assert found(json.loads(audit_file.read_bytes())) == PLANTED

    skipped = resample(planted, on_error="skip")
    assert (skipped.metrics["processed"], skipped.metrics["reused"]) == (0, 13)
    assert list(skipped.clips) == KEPT
    assert found(skipped.audit) == PLANTED
    assert str(planted) not in json.dumps(skipped.audit)
    assert not audit_file.exists()


def test_the_command_finds_the_same_and_writes_nothing(planted, project):
    before = sorted(project.folder.rglob("*"))
    report = project.cli("audit", planted, "--json", expect=1).json
    assert found(report) == PLANTED
    summary = report["summary"]
    assert (report["ok"], summary["clips"], summary["sample_rates"]) == (False, 13, {"16000": 13})
    assert summary["hours"] * 3600 == pytest.approx(16.02, abs=0.01)
    assert summary["durations"] == {"min": 0.019, "median": 1, "max": 5}

    text = project.cli("audit", planted, expect=1).stdout
    assert "error: metadata.csv:7: missing: wavs/missing.wav not found" in text
    assert "8 errors, 6 warnings" in text
    assert sorted(project.folder.rglob("*")) == before


@pytest.mark.parametrize("band", [4000, 8000, 22050])
def test_the_real_bandwidth_and_the_noise_level_are_given(corpus, project, resample, band):
    rng = np.random.default_rng(0)
    spectrum = np.fft.rfft(rng.normal(size=3 * 44100))
    spectrum[3 * band :] = 0
    sound = np.fft.irfft(spectrum)
    # Speech at -20 dBFS, a pause at -50, and padding. The edges are soft, since a click is wide.
    level = np.repeat([0, 10**-2.5, 0.1, 0.1, 10**-2.5, 0], 22050)
    sound *= np.convolve(level, np.hanning(401) / 200, "same") / sound.std()
    save(corpus / "a.wav", sound, 44100)
    found = resample(corpus)
    summary = found.audit["summary"]
    assert summary["bandwidths"]["median"] == pytest.approx(band, abs=200)
    assert summary["noise_levels"]["median"] == pytest.approx(-50, abs=2)
    assert ("from 44100 Hz with sound up to" in found.summary) == (band < 22050)
    assert project.cli("audit", corpus, "--json").json["summary"] == summary


def test_warnings_fail_only_under_strict(corpus, project):
    save(corpus / "a.wav")
    tree(corpus, **{"manifest.jsonl": json_lines({"audio_filepath": "a.wav", "duration": 9})})
    assert "listed as 9.00 s" in project.cli("audit", corpus).stdout
    assert project.cli("audit", corpus, "--strict", "--json", expect=1).json["ok"] is False


def test_a_broken_link_is_missing_audio(corpus, resample):
    save(corpus / "a.wav")
    (corpus / "b.wav").symlink_to("gone.wav")
    audit = resample(corpus, on_error="skip").audit
    assert found(audit) == {("missing-audio", "error", "b", "b.wav")}


def test_odd_files_are_skipped_and_named(corpus, project, resample, monkeypatch):
    save(corpus / "ann/a.wav")
    save(corpus / "ann/b.wav", voice(seed=1))
    (corpus / "ann/loop.wav").symlink_to("loop.wav")
    (corpus / "bob").symlink_to("unmounted/bob")
    for name in ("ann/pipe.wav", "ann/b.txt", "pipe"):
        os.mkfifo(corpus / name)
    tree(corpus, "lost+found/1", "cy/c.wav")
    scandir = os.scandir

    def guarded(path):  # The tests may run as root, whom no permission stops.
        if str(path).endswith(("lost+found/", "cy/")):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", guarded)
    result = resample(corpus, on_error="skip")
    assert list(result.clips) == ["ann/a"]
    assert {(check, origin) for check, _, _, origin in found(result.audit)} == {
        ("missing-audio", "ann/loop.wav"),
        ("missing-audio", "bob"),
        ("missing-audio", "cy"),
        ("undecodable", "ann/pipe.wav"),
        ("bad-transcript", "ann/b.wav"),
        ("unused-file", "pipe"),
    }
    assert "lost+found cannot be opened" in project.cli("audit", corpus, expect=1).stdout


def test_the_audit_opens_with_how_the_corpus_was_read(corpus, project, resample):
    save(corpus / "7_jackson_3.wav")
    tree(corpus, "README", **{"metadata.csv": "file_name,caption,age\n7_jackson_3.wav,Seven,30\n"})
    options = "--column", "text=caption", "--speaker-pattern", "*_{speaker}_*"
    assert project.cli("audit", corpus, "--strict", *options).stdout.splitlines()[:6] == [
        "layout          audiofolder (metadata.csv)",
        "text from       column caption of metadata.csv",
        "speakers from   the paths, by the pattern *_{speaker}_*",
        'first clip      7_jackson_3: 7_jackson_3.wav, speaker jackson, "Seven"',
        "note            files not read: README",
        "note            columns not read: age",
    ]
    result = resample(corpus, columns={"text": "caption"}, speaker_pattern="*_{speaker}_*")
    assert result.audit == project.cli("audit", corpus, "--json", *options).json
    assert "text from column caption" in result.stderr


def test_a_missing_path_is_a_usage_error(project):
    assert "no such file or folder" in project.cli("audit", "nowhere", expect=2).stderr


def test_names_reach_the_terminal_as_text(corpus, project):
    tree(corpus, **{"a\x1b[2J.wav": "junk"})
    assert "a\\x1b[2J.wav" in project.cli("audit", corpus, expect=1).stdout


def test_a_common_fault_is_cut_short_and_hides_no_other(corpus, project):
    save(corpus / "a.wav", np.zeros(800))
    tree(corpus, **{"metadata.csv": "a|Hi\n" + "".join(f"x{n}|Hi\n" for n in range(500))})
    text = project.cli("audit", corpus, expect=1).stdout
    assert "and 475 more" in text
    assert "[silent]" in text


def test_the_report_shows_figures_and_the_worst_clips(planted):
    corpus = read_corpus(planted)
    judged = audit(corpus, [measure(clip.audio) for clip in corpus.clips])
    shown = {section.title: section for section in sections(judged)}
    assert sum(shown["Clip durations"].counts["clips"]) == len(KEPT)
    assert sum(shown["Speaking rates"].counts["clips"]) == len(KEPT)
    assert shown["Listen: rushed (speaking-rate)"].data.startswith(b"RIFF")
    assert TEXT in shown["Listen: clipped (clipping)"].caption


def test_a_failed_step_lists_every_finding_in_its_report_and_a_file(planted, project, resample):
    resample(planted, expect=1)
    (listing,) = project.out.glob("*/work/findings.txt")
    assert len(listing.read_text().splitlines()) == len(PLANTED)
    assert (
        f"{len(PLANTED)} of {len(PLANTED)}. An error" in (project.out / "report.html").read_text()
    )


def test_the_sample_corpus_is_clean(project):
    summary = project.cli("audit", SAMPLE_CORPUS, "--strict", "--json").json["summary"]
    assert summary["speakers"]["uz-male"]["clips"] == 16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "clips"), [("ljspeech", 32), ("librispeech/train", 80), ("librispeech/test", 100)]
)
def test_real_corpora_raise_no_error(data, resample, folder, clips):
    result = resample(data / folder, sample_rate=16000, language="en")
    assert (len(result.clips), result.metrics["failed"]) == (clips, 0)
    assert {finding["check"] for finding in result.audit["findings"]} <= {"clipping"}


@pytest.mark.slow
def test_swapped_transcripts_of_real_speech_are_noticed(data, corpus, project):
    rows = [
        line.split("|") for line in (data / "ljspeech/metadata.csv").read_text("utf-8").splitlines()
    ]
    rows[0][1], rows[1][1] = rows[1][1], rows[0][1]
    tree(corpus, **{"metadata.csv": "\n".join(map("|".join, rows))})
    (corpus / "wavs").symlink_to(data / "ljspeech/wavs")
    findings = project.cli("audit", corpus, "--json").json["findings"]
    assert {f["clip"] for f in findings if f["check"] == "speaking-rate"} == {
        rows[0][0],
        rows[1][0],
    }


def test_the_docs_list_every_check_with_its_severity():
    page = (ROOT / "docs/corpora.md").read_text("utf-8")
    lists = re.findall(r"^- .*(error|warning)s (?:are|.*:) (`.*)", page, re.M)
    named = {name: kind for kind, names in lists for name in re.findall("`(.*?)`", names)}
    assert named == CHECKS
