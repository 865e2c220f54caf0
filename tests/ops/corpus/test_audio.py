import io
import pickle
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.ops.corpus.making import cut, encode, save, voice
from tests.support import SAMPLE_CORPUS
from voxrecipe.ops.corpus import audio

RATES = st.sampled_from([8000, 11025, 16000, 22050, 24000, 35467, 44100, 48000])
MAKERS = {
    "a.wav": lambda path, samples: save(path, samples, 48000),
    "rf64.WAV": lambda path, samples: save(path, samples, 48000, format="RF64"),
    "a.aiff": lambda path, samples: save(path, samples, 48000),
    "a.flac": lambda path, samples: save(path, samples, 48000),
    "a.mp3": lambda path, samples: save(path, samples, 48000),
    "a.ogg": lambda path, samples: save(path, samples, 48000),
    "a.opus": lambda path, samples: encode(path, samples, "libopus"),
    "a: б.m4a": lambda path, samples: encode(path, samples, "aac", movflags="faststart"),
    "a.webm": lambda path, samples: encode(path, samples, "libopus"),
}


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("name", MAKERS)
def test_each_format_is_read_whole_or_in_part_and_refused_when_cut(tmp_path, name):
    samples = voice(3, 48000) + np.random.default_rng(0).normal(0, 0.003, 144000).astype("f4")
    path = MAKERS[name](tmp_path / name, samples)
    loaded = audio.load(path)
    assert audio.probe(path) == (48000, 1, len(loaded))
    assert 0 <= len(loaded) - len(samples) < 1024  # AAC pads its last frame.
    assert relative_error(loaded[: len(samples)], samples) < 0.1
    part = audio.load(path, start=100_001, frames=9000)
    assert relative_error(part, loaded[100_001:109_001]) < 0.01
    assert len(audio.load(path, start=len(loaded) - 5, frames=9000)) == 5
    assert len(audio.load(path, start=len(loaded) + 5)) == 0

    with pytest.raises(audio.AudioError) as caught:
        audio.load(cut(path, 0.8))
    assert caught.value.check == "truncated"


@pytest.mark.parametrize("name", ["a.sph", "a.au", "a.caf", "a.w64", "timit.WAV"])
def test_older_containers_give_their_samples(tmp_path, name):
    samples = (voice() * 32767).astype(np.int16)
    path = save(tmp_path / name, samples, format="NIST" if name[-3:] in ("sph", "WAV") else None)
    assert np.array_equal(audio.load(path) * 32768, samples)


@pytest.mark.parametrize(("name", "codec"), [("a.wma", "wmav2"), ("a.mka", "flac")])
def test_more_of_ffmpegs_containers(tmp_path, name, codec):
    samples = voice(2, 44100)
    loaded = audio.load(encode(tmp_path / name, samples, codec, 44100))
    assert len(loaded) == pytest.approx(len(samples), abs=4096)
    assert loaded.std() == pytest.approx(samples.std(), rel=0.05)


def test_a_crop_may_start_anywhere():
    for path in sorted(SAMPLE_CORPUS.glob("en-gb-female/*.flac")):
        whole = audio.load(path)
        for start in range(0, len(whole), 1999):
            assert np.array_equal(audio.load(path, start=start, frames=4000), whole[start:][:4000])


def test_flac_that_libsndfile_cannot_read(tmp_path):
    path = save(tmp_path / "a.flac", voice(2))
    expected, content = audio.load(path), bytearray(path.read_bytes())
    content[22:26] = bytes(4)  # The length, which an encoder writing to a pipe cannot fill in.
    path.write_bytes(content)
    assert np.array_equal(audio.load(path, start=5000), expected[5000:])
    with pytest.raises(audio.AudioError, match="truncated"):
        audio.load(cut(path))


@pytest.mark.parametrize("size", [0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_written_to_a_pipe_is_not_truncated(tmp_path, size):
    path = save(tmp_path / "a.wav")
    content = bytearray(path.read_bytes())
    content[4:8] = content[40:44] = struct.pack("<I", size)
    path.write_bytes(content)
    assert len(audio.load(path)) == 8000


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.webm", "libopus", {"live": "1"}),
        ("a.mp3", "mp3", {"write_xing": "0"}),
        ("a.aac", "aac", {}),
    ],
)
def test_a_recording_that_states_no_length_is_read(tmp_path, name, codec, options):
    path = encode(tmp_path / name, voice(1, 48000), codec, **options)
    assert audio.probe(path).duration == pytest.approx(1, abs=0.06)


def test_a_tag_in_a_legacy_encoding_does_no_harm(tmp_path):
    path = tmp_path / "a.mp3"
    with soundfile.SoundFile(path, "w", 16000, 1) as file:
        file.title = "XXXXX"
        file.write(voice())
    path.write_bytes(path.read_bytes().replace(b"XXXXX", "Салом".encode("cp1251")))
    assert audio.probe(path).duration == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".m4a", ".ogg", ".webm", ".pdf"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>" * 50, None])
def test_what_is_not_audio_is_refused_by_name(tmp_path, suffix, content):
    path = tmp_path / f"a{suffix}"
    if content is not None:
        path.write_bytes(content)
    for read in (audio.load, audio.probe):
        with pytest.raises(audio.AudioError, match=f"a{suffix}: ") as caught:
            read(path)
    # Data loaders pass errors between processes.
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "a.mp3").write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    with pytest.raises(audio.AudioError, match="git lfs pull"):
        audio.load(tmp_path / "a.mp3")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("flac", [False, True])
def test_a_full_disk_is_an_error(flac):
    class Full(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > 2000:
                raise OSError(28, "No space left on device")
            return super().write(data)

    with pytest.raises(OSError, match="No space"):
        audio.write_blocks(Full(), [voice(2)], 16000, 1, flac=flac)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 3e38])
def test_nan_is_refused_with_its_time(tmp_path, value):
    samples = voice(1)
    samples[4000] = value
    with pytest.raises(audio.AudioError, match=r"NaN or infinite samples, from 0\.25 s"):
        audio.load(save(tmp_path / "a.wav", samples, subtype="FLOAT"))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(1, 3000), min_size=1, max_size=4), RATES, RATES)
def test_length_and_samples_do_not_depend_on_the_blocks(sizes, source_rate, rate):
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, sum(sizes)).astype(np.float32)
    blocks = np.split(samples, np.cumsum(sizes)[:-1])
    pieced = np.concatenate(list(audio.resample(blocks, source_rate, rate)))
    assert -1e-6 < len(pieced) - len(samples) * rate / source_rate <= 1
    whole = np.concatenate(list(audio.resample([samples], source_rate, rate)))
    np.testing.assert_allclose(pieced, whole, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    arrays(np.int16, st.tuples(st.integers(1, 40), st.integers(1, 8))),
    st.sampled_from(["a.wav", "a.flac"]),
)
def test_mono_is_the_mean_of_the_channels(tmp_path_factory, samples, name):
    path = save(tmp_path_factory.getbasetemp() / name, samples)
    np.testing.assert_allclose(audio.load(path), samples.mean(axis=1) / 32768, atol=1e-6)


def test_writing_scales_overshoot_down_and_keeps_the_rest_exact():
    def written(samples):
        return soundfile.read(io.BytesIO(audio.wav_bytes(samples, 8000)), dtype="int16")[0].tolist()

    assert written([-1, 0.5, 32767 / 32768]) == [-32768, 16384, 32767]
    assert written([2, -0.5]) == [32767, -8192]
