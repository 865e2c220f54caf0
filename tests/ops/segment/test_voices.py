"""Who speaks when, on podcasts whose turns are known."""

import numpy as np
import pytest
import soundfile

from tests.ops.podcasts import RATE, score, utterances, write_podcast
from tests.ops.segment.support import srt
from tests.support import findings, manifest, step
from voxrecipe.ops.families import embedders
from voxrecipe.ops.listening import voices

HOST, GUEST, CALLER = "3080", "1998", "2414"


@pytest.fixture
def speech(data):
    return {name: list(utterances(data, name, longest=5)) for name in (HOST, GUEST, CALLER)}


def episode(project, speech, name, *turns, **options):
    """Each turn is a reader and the number of an utterance."""
    (file := project.folder / "show" / name).parent.mkdir(parents=True, exist_ok=True)
    spoken = [(reader, speech[reader][number]) for reader, number in turns]
    return write_podcast(file, spoken, np.random.default_rng(1), pauses=(0.2, 0.4), **options)


def dialogue(guest, first=0):
    return [(reader, first + number) for number in range(3) for reader in (HOST, guest)]


def segment(project, **params):
    project.write(step("cut", "segment", input="show", **params))
    return project.run().steps["cut"]


def spans(found, speaker, file):
    own = (c["source"] for c in manifest(found) if c.get("speaker") == speaker)
    return [(each["start"], each["end"]) for each in own if each["file"] == file]


@pytest.mark.slow
def test_the_host_is_one_speaker_across_episodes(project, data, speech):
    encoder = data / "models" / "campplus.onnx"
    truths = {
        "1.wav": episode(project, speech, "1.wav", *dialogue(GUEST)),
        "2.wav": episode(project, speech, "2.wav", *dialogue(CALLER, 3)[::-1]),
        "3.wav": episode(project, speech, "3.wav", (HOST, 6), (HOST, 7)),
    }
    found = segment(project, speaker_encoder=encoder)
    assert {clip["speaker"] for clip in manifest(found)} == {"1-voice-1", "1-voice-2", "2-voice-1"}
    for file, truth in truths.items():
        kept, wrong = score(spans(found, "1-voice-1", file), truth, HOST)
        assert kept > 0.85 and wrong < 0.02
    assert (project.out / "report.html").read_text().count("Speaker 1-voice-") == 2

    # Two guests of one label stay two people, and no model listens again.
    for file in ("1.wav", "2.wav"):
        cues = [
            (t.start, t.end, f"{'Host' if t.speaker == HOST else 'Guest'}: Yes.")
            for t in truths[file]
        ]
        (project.folder / "show" / file).with_suffix(".srt").write_text(srt(cues))
    found = segment(project, speaker_encoder=encoder)
    assert {clip["speaker"] for clip in manifest(found)} == {"Host", "1-Guest", "2-Guest"}
    assert spans(found, "Host", "3.wav") and found["metrics"]["processed"] == 0

    for file in project.folder.glob("show/*.srt"):
        file.unlink()
    assert segment(project, speaker_encoder=encoder, speakers=2)["metrics"]["speakers"] == 2


@pytest.mark.slow
def test_a_reader_s_odd_windows_are_no_second_voice_and_a_short_stranger_is(project, data, speech):
    clips = sorted((data / "ljspeech" / "wavs").iterdir())[:8]
    samples = np.concatenate([np.pad(soundfile.read(clip)[0], (0, 12000)) for clip in clips])
    (project.folder / "show").mkdir()
    soundfile.write(project.folder / "show" / "book.mp3", samples, 22050)
    episode(project, speech, "guest.wav", (HOST, 6), (HOST, 7))
    found = segment(project, speaker_encoder=data / "models" / "campplus.onnx")
    voices = {(clip["source"]["file"], clip.get("speaker")) for clip in manifest(found)}
    assert voices == {("book.mp3", "book-voice-1"), ("guest.wav", "guest-voice-1")}
    assert sum(end - start for start, end in spans(found, "book-voice-1", "book.mp3")) > 45


@pytest.mark.slow
def test_voices_are_checked_once_the_default_encoder_can_be_had(project, data, speech, monkeypatch):
    episode(project, speech, "ann/alone.wav", (HOST, 6), (HOST, 7))
    truth = episode(project, speech, "ann/talk.wav", *dialogue(CALLER)[:4])
    monkeypatch.setattr(embedders, "DEFAULT_SPEAKER_ENCODER", "hf://nothing")
    unchecked = segment(project)
    assert "voices were not checked" in unchecked["warnings"][0]
    assert {clip["speaker"] for clip in manifest(unchecked)} == {"ann"}

    monkeypatch.setattr(embedders, "DEFAULT_SPEAKER_ENCODER", str(data / "models/campplus.onnx"))
    found = segment(project)
    assert {clip["speaker"] for clip in manifest(found)} == {"ann", "ann/talk-voice-2"}
    assert score(spans(found, "ann", "ann/talk.wav"), truth, HOST)[1] < 0.02
    assert segment(project)["status"] == "cached"


def test_a_speaker_in_each_channel(project, speech, monkeypatch):
    monkeypatch.setattr(embedders, "DEFAULT_SPEAKER_ENCODER", "hf://nothing")
    left, right = np.zeros((2, 18 * RATE))
    left[: 3 * RATE], right[4 * RATE : 8 * RATE] = (
        speech[HOST][0][: 3 * RATE],
        speech[GUEST][0][: 4 * RATE],
    )
    left[10 * RATE : 14 * RATE], right[10 * RATE : 14 * RATE] = (
        speech[HOST][2][: 4 * RATE],
        speech[GUEST][1][: 4 * RATE],
    )
    (project.folder / "show").mkdir()
    stereo = np.c_[left + 0.1 * right, right + 0.1 * left]
    soundfile.write(project.folder / "show" / "call.wav", stereo, RATE)
    found = segment(project)
    clips = manifest(found)
    assert [clip["speaker"] for clip in clips] == ["call-voice-1", "call-voice-2"]
    for channel, clip in enumerate(clips):
        samples = soundfile.read(f"{found['outputs']['dataset']}/{clip['audio']}")[0]
        start = round(clip["source"]["start"] * RATE)
        assert samples.std() == pytest.approx(
            stereo[start : start + len(samples), channel].std(), 0.02
        )
    assert [each["check"] for each in findings(found)] == ["two-voices"]


def test_speech_over_music_is_left_out_unless_it_is_wanted(project, speech):
    truth = episode(project, speech, "1.wav", *((HOST, n) for n in range(8)), music_share=0.3)
    assert any(turn.has_music for turn in truth)
    found = segment(project, speakers=1, max_duration=6)
    kept, wrong = score(spans(found, None, "1.wav"), truth, HOST)
    assert kept > 0.85 and wrong < 0.02
    assert {each["check"] for each in findings(found)} == {"background"}
    everything = segment(project, speakers=1, max_duration=6, keep_background=True)
    assert score(spans(everything, None, "1.wav"), truth, HOST)[1] > 0.1


@pytest.mark.parametrize("dimensions", [16, 192])
def test_voices_are_counted_whatever_the_encoder_and_a_jingle_is_none(dimensions):
    rng = np.random.default_rng(0)
    offset, *centres = rng.normal(size=(5, dimensions))
    people = [2 * centre + rng.normal(size=(60, dimensions)) for centre in centres[:3]]
    jingle = np.tile(2 * centres[3], (9, 1))
    for number in (1, 2, 3):
        vectors = np.concatenate([*people[:number], jingle]) + 10 * offset
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        found = voices.find_voices(vectors, voices.separation_limit(vectors))
        assert [float(each.windows) for each in found] == pytest.approx([60] * number, abs=10)
