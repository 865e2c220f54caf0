"""Subtitles and scripts as people really have them."""

import re

import numpy as np
import pytest
import soundfile

from tests.ops.segment.support import srt
from tests.support import findings, from_the_hub, manifest, step
from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.ops.families import embedders
from voxrecipe.ops.segment.spoken import turns_of

RATE = 22050
YOUTUBE = """WEBVTT
Kind: captions

00:00:00.700 --> 00:00:03.290 align:start position:0%
\x20
in<00:00:00.875><c> being</c><00:00:01.150><c> comparatively</c><00:00:02.025><c> modern.</c>\
<00:00:03.300><c> has</c>

00:00:03.490 --> 00:00:03.500 align:start position:0%
in being comparatively modern. has
\x20

00:00:03.500 --> 00:00:05.770 align:start position:0%
in being comparatively modern. has
never<00:00:03.790><c> been</c><00:00:04.035><c> surpassed.</c>
"""


@pytest.fixture(autouse=True)
def no_default_encoder(monkeypatch):
    monkeypatch.setattr(embedders, "DEFAULT_SPEAKER_ENCODER", "hf://nothing")


def write_talk(project, data, indices=(1, 7, 12)):
    """Sentences with pauses of 0.7 s. Gives the start, the end and the text of each."""
    clips, waves, said = read_corpus(data / "ljspeech").clips, [np.zeros(int(0.7 * RATE))], []
    for index in indices:
        start, wave = sum(map(len, waves)) / RATE, audio.load(clips[index].audio)
        said.append((start, start + len(wave) / RATE, clips[index].text))
        waves += [wave, waves[0]]
    soundfile.write(project.folder / "talk.wav", np.concatenate(waves), RATE)
    return said


def segment(project, name, content, expect=0, **params):
    (project.folder / name).write_text(content, "utf-8")
    project.write(step("cut", "segment", input="talk.wav", **params))
    return project.run(expect=expect).steps["cut"]


def texts(found):
    return [clip["text"] for clip in manifest(found)]


def test_automatic_captions_give_each_word_once_in_the_clip_that_says_it(project, data):
    said = write_talk(project, data, (1, 7))
    assert texts(segment(project, "talk.en.vtt", YOUTUBE)) == [text for *_, text in said]


def test_identifiers_and_notes_of_webvtt_are_not_text(project, data):
    said = write_talk(project, data)
    cues = [srt([cue]).replace(",", ".", 2).replace("1\n", "part-1\n", 1) for cue in said]
    content = "WEBVTT\n\nSTYLE\n::cue { color: red }\n\n" + "NOTE listen again\n\n".join(cues)
    assert texts(segment(project, "talk.vtt", content)) == [text for *_, text in said]


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("{}: {}", ("Host", "Mary Ann")),
        ("[{}]: {}", ("SPEAKER_00", "SPEAKER_01")),
        ("<v {}>{}</v>", ("Host", "Guest")),
        (">> {} (on phone): {}", ("BOB", "ANN")),
    ],
)
def test_a_label_becomes_the_speaker(project, data, form, names):
    said, speakers = write_talk(project, data), [*names, names[0]]
    cues = [(*cue[:2], form.format(who, cue[2])) for cue, who in zip(said, speakers, strict=True)]
    clips = manifest(segment(project, "talk.srt", srt(cues)))
    assert [clip["speaker"] for clip in clips] == speakers
    assert [clip["text"] for clip in clips] == [text for *_, text in said]


def test_a_subtitle_of_two_people_is_left_out(project, data):
    said = write_talk(project, data)
    said[1] = (*said[1][:2], "- has never\n- been surpassed.")
    found = segment(project, "talk.srt", srt(said))
    assert texts(found) == [said[0][2], said[2][2]]
    assert [each["check"] for each in findings(found)] == ["two-voices"]


def test_sounds_and_markup_are_not_text(project, data):
    said = write_talk(project, data)
    typed = [
        "{\\an8}(sighs) \u202ain<br>being comparatively modern.\u202c",
        "has never [a door\nslams] <font color='red'>been</font>&nbsp;surpassed.",
        f"♪ la la ♪ {said[2][2]}",
    ]
    cues = [(*cue[:2], text) for cue, text in zip(said, typed, strict=True)]
    assert texts(segment(project, "talk.srt", srt(cues))) == [text for *_, text in said]


@pytest.mark.parametrize(
    ("indices", "clock"),
    [
        ((1, 7, 12), lambda time: time + 2.6),
        (range(1, 13), lambda time: time * 25 / 23.976 + 1),
        (range(1, 13), lambda time: time * 0.9),
        (range(1, 17), lambda time: time + 20 * (time > 48)),
    ],
    ids=["late", "frame rate", "drift", "advertisement"],
)
def test_subtitles_out_of_step_are_moved(project, data, indices, clock):
    said = write_talk(project, data, indices)
    cues = [(clock(start), clock(start) + end - start, text) for start, end, text in said]
    found = segment(project, "talk.srt", srt(cues))
    assert " ".join(texts(found)) == " ".join(text for *_, text in said)
    for clip in manifest(found):
        start, end = clip["source"]["start"], clip["source"]["end"]
        assert clip["text"] == " ".join(t for a, b, t in said if start < (a + b) / 2 < end)
    assert [each["check"] for each in findings(found)] == ["moved-subtitles"]


def test_subtitles_that_no_shift_mends_are_refused(project, data):
    cues = [(n * 0.6, n * 0.6 + 0.6, cue[2]) for n, cue in enumerate(write_talk(project, data))]
    assert "out of step" in segment(project, "talk.srt", srt(cues), expect=1)["error"]


@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
def test_times_that_cannot_be_read_are_named(project, data, header):
    content = header + re.sub(r"00:00:03,\d+ ", "3 ", srt(write_talk(project, data)))
    error = segment(project, "talk.vtt" if header else "talk.srt", content, expect=1)["error"]
    assert f"cannot be read on line {6 + header.count(chr(10))}" in error


@pytest.mark.slow
def test_a_script_gives_only_what_is_spoken(project, data):
    said = write_talk(project, data)
    script = (
        "BOB: in being compara-\ntively modern.[12] [laughs]\n"
        f"ANN: has never (clears her throat) been surpassed.\nBOB: {said[2][2]}"
    )
    found = segment(
        project, "talk.txt", script, aligner=from_the_hub("facebook/wav2vec2-base-960h")
    )
    assert texts(found) == [text for *_, text in said]
    assert [clip["speaker"] for clip in manifest(found)] == ["BOB", "ANN", "BOB"]
    assert findings(found) == []

    assert "no clip is left" in segment(project, "talk.txt", "[music]", expect=1)["error"]
    typed = "in being，comparatively modern. " + " ".join(text for *_, text in said[1:])
    assert " ".join(texts(segment(project, "talk.txt", typed))) == typed


@pytest.mark.parametrize(
    "script",
    [
        "Chapter One: The Boy. He said this: nothing. Remember: it rained.",
        "We met at 10:30 to weigh the pre- and post-war prices - twice.",
        "It is 3 m² or 10² square feet. Listen: it is large.",
    ],
)
def test_speech_is_not_taken_for_a_label_or_a_footnote(script):
    assert list(turns_of(script)) == [(None, script)]


def test_a_turn_that_ends_without_a_mark_ends_at_the_next_label():
    script = "Dr. Lee: so Ann: yes. Ann: well, Dr. Lee: no MARY JO: hello"
    assert [turn for turn in turns_of(script) if turn[1]] == [
        ("Dr. Lee", "so"),
        ("Ann", "yes."),
        ("Ann", "well,"),
        ("Dr. Lee", "no"),
        ("MARY JO", "hello"),
    ]
