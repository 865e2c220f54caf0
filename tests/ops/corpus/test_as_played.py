"""A file gives what a player plays: its default track, on its timeline, whole and audible."""

import numpy as np
import pytest
import soundfile
from scipy.signal import correlate

from tests.ops.corpus.making import RATE, babble, cut, encode, film, save, voice
from voxrecipe.ops.corpus import audio


def place(wanted, heard):
    """The second at which `wanted` lies in `heard`, and how alike they are there."""
    fit = correlate(heard, wanted, "full") / np.dot(wanted, wanted)
    return (fit.argmax() - len(wanted) + 1) / RATE, fit.max()


@pytest.mark.parametrize(
    ("name", "codec", "picture"),
    [
        *((f"a.{suffix}", "aac", "mpeg4") for suffix in ("MOV", "mkv", "m4v", "3gp")),
        *((f"a.{suffix}", "mp2", "mpeg2video") for suffix in ("ts", "mpg", "vob")),
        ("a.mts", "ac3", "mpeg2video"),
        ("a.mxf", "pcm_s16le", "mpeg2video"),
        ("a.avi", "pcm_u8", "mpeg4"),
        ("a.flv", "aac", "flv"),
    ],
)
def test_a_video_gives_its_sound_though_its_picture_runs_on(tmp_path, name, codec, picture):
    sound = babble(1)
    heard = audio.load(film(tmp_path / name, [(0, sound)], codec=codec, picture=picture))
    assert place(sound, heard) == pytest.approx((0, 1), abs=0.06)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("default", [0, 1])
def test_the_default_track_is_taken(tmp_path, name, default):
    sounds = [babble(1, seed) for seed in (0, 1)]
    heard = audio.load(film(tmp_path / name, *([(0, each)] for each in sounds), default=default))
    assert place(sounds[default], heard)[1] > 0.9 > 0.2 > place(sounds[1 - default], heard)[1]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "aac"), ("a.mov", "alac"), ("a.mkv", "libopus"), ("a.ts", "mp2")]
)
def test_sound_that_starts_late_keeps_its_time(tmp_path, name, codec):
    sound = babble(1)
    path = film(tmp_path / name, [(4, sound)], codec=codec, seconds=5)
    heard = audio.load(path)
    assert place(sound, heard) == pytest.approx((4, 1), abs=0.03)
    assert audio.probe(path).frames == len(heard)
    assert np.array_equal(audio.load(f"{path}#t=4.25,4.5"), heard[204000:216000])


@pytest.mark.parametrize("name", ["a.mkv", "a.mov"])
def test_a_dropout_moves_nothing_after_it(tmp_path, name):
    first, second = babble(1), babble(1, seed=1)
    path = film(tmp_path / name, [(0, first), (3, second)], seconds=4)
    assert place(second, audio.load(path)) == pytest.approx((3, 1), abs=0.06)


@pytest.mark.parametrize(("name", "codec"), [("a.mp3", "mp3"), ("a.m4a", "aac")])
def test_an_encoders_delay_is_no_late_start(tmp_path, name, codec):
    sound = babble(2, rate=8000)
    heard = audio.load(encode(tmp_path / name, sound, codec, 8000, bit_rate=32000))
    assert place(sound, heard)[0] == 0


def lame(path, samples, rate=RATE, title=None):
    with soundfile.SoundFile(path, "w", rate, samples.ndim) as file:
        if title:  # Which adds a tag at each end.
            file.title = title
        file.write(samples)
    return path


def with_cover(path, samples):
    """A picture's bytes look like frames here and there."""
    picture = np.random.default_rng(0).bytes(1 << 14) + lame(path, samples).read_bytes()[:128] * 128
    path.write_bytes(b"ID3\3\0\0\0\2\0\0" + picture + path.read_bytes())
    return path


@pytest.mark.parametrize(
    ("suffix", "first", "second"),
    [
        (".mp3", lame, lame),
        (".mp3", *[lambda path, samples: lame(path, samples, title="Part")] * 2),
        (".mp3", lambda path, samples: encode(path, samples, "mp3"), with_cover),
        (".mp3", lame, lambda *all: encode(*all, "mp3", write_xing="0", id3v2_version="0")),
        (".ogg", lame, lame),
        (".opus", *[lambda path, samples: encode(path, samples, "libopus")] * 2),
    ],
)
def test_files_joined_with_cat_are_read_whole(tmp_path, suffix, first, second):
    files = [
        make(tmp_path / f"{seed}{suffix}", babble(seconds, seed))
        for seed, (make, seconds) in enumerate([(first, 1), (second, 3), (first, 2)])
    ]
    (joined := tmp_path / f"joined{suffix}").write_bytes(b"".join(f.read_bytes() for f in files))
    heard, lengths = audio.load(joined), [audio.probe(file).duration for file in files]
    assert audio.probe(joined).duration == pytest.approx(sum(lengths), abs=0.03)
    assert place(babble(3, 1), heard) == pytest.approx((1, 1), abs=0.08)
    assert place(babble(2, 2), heard) == pytest.approx((4, 1), abs=0.08)
    assert np.array_equal(audio.load(joined, start=100_001, frames=99), heard[100_001:100_100])
    if suffix == ".mp3":
        with pytest.raises(audio.AudioError, match="truncated"):
            audio.load(cut(joined, 0.9))


def test_joined_files_of_one_short_word_each_are_all_kept(tmp_path):
    word = encode(tmp_path / "a.mp3", voice(0.3, 16000), "mp3", 16000, bit_rate=16000)
    (joined := tmp_path / "joined.mp3").write_bytes(word.read_bytes() * 3)
    assert np.array_equal(audio.load(joined), np.tile(audio.load(word), 3))


def test_a_joined_jingle_of_another_format_takes_that_of_the_talk(tmp_path):
    talk = babble(3)
    jingle = lame(tmp_path / "a.mp3", voice(1, 22050), 22050).read_bytes()
    joined = lame(tmp_path / "b.mp3", np.stack([talk, talk], 1))
    joined.write_bytes(jingle + joined.read_bytes())
    assert audio.probe(joined) == (RATE, 2, 4 * RATE)
    heard = audio.load(joined)
    assert place(talk, heard) == pytest.approx((1, 1), abs=0.03)
    np.testing.assert_allclose(heard[4800:43200], voice(1, RATE)[4800:43200], atol=0.02)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg"])
@pytest.mark.parametrize("gain", [-1, -0.7])
def test_channels_out_of_phase_do_not_cancel_in_the_whole_or_in_a_part(tmp_path, name, gain):
    """The jingle is in phase and louder, as when an editor adds one."""
    jingle, talk = 3 * babble(2, 1), babble(3)
    channels = [np.r_[jingle, talk], np.r_[jingle, gain * talk]]
    path = save(tmp_path / name, np.stack(channels, 1), RATE)
    heard = audio.load(path)
    assert place(jingle, heard) == pytest.approx((0, 1), abs=0.05)
    assert place(talk, heard) == pytest.approx((2, 1), abs=0.05)
    for start in (1, 3):
        part = audio.load(f"{path}#t={start},{start + 1}")
        np.testing.assert_allclose(part, heard[start * RATE :][:RATE], atol=1e-4)
    right = audio.load(f"{path}#t=2,5&channel=1")
    assert place(gain * talk, right) == pytest.approx((0, 1), abs=0.05)


def test_two_speakers_are_both_kept_though_each_leaks_inverted_into_the_other(tmp_path):
    ann, bob = np.r_[babble(1), np.zeros(RATE)], np.r_[np.zeros(RATE), babble(1, 1)]
    stereo = np.stack([ann - 0.2 * bob, bob - 0.2 * ann], 1)
    heard = audio.load(save(tmp_path / "a.wav", stereo, RATE))
    np.testing.assert_allclose(heard, stereo.mean(axis=1), atol=1e-4)
