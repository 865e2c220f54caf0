import io

import numpy as np
import pytest
import soundfile
import soxr

from tests.ops.corpus.making import encode, save
from voxrecipe.ops.corpus import audio, plain_wav

EVERY_VALUE = np.random.default_rng(0).permutation(np.arange(-32768, 32768)).astype(np.int16)


def by_ffmpeg(path):
    encode(path, EVERY_VALUE / np.float32(32768), "pcm_s16le", 16000)
    assert b"LIST" in path.read_bytes()[:100]


@pytest.mark.parametrize(
    "write",
    [
        lambda path: save(path, EVERY_VALUE),
        lambda path: audio.write(path, EVERY_VALUE / 32768, 16000),
        by_ffmpeg,
    ],
)
def test_crops_are_soundfiles_and_need_no_decoder(tmp_path, monkeypatch, write):
    write(path := tmp_path / "a.wav")
    expected, _ = soundfile.read(path, dtype="float32")
    monkeypatch.delattr(soundfile, "SoundFile")
    assert audio.probe(path) == (16000, 1, 65536)
    for start, frames in [(0, None), (1, 1), (777, 32000), (65000, 32000), (65535, None)]:
        found = audio.load(path, 16000, start=start, frames=frames)
        np.testing.assert_array_equal(found, expected[start:][:frames], strict=True)
        assert found.flags.writeable
    np.testing.assert_allclose(
        audio.load(path, 24000, start=5, frames=8000),
        soxr.resample(expected[5:8005], 16000, 24000),
        atol=1e-6,
    )


def test_whatever_a_header_says_the_samples_are_soundfiles_or_left_to_it(tmp_path):
    path = save(tmp_path / "a.wav", EVERY_VALUE[:200])
    whole = path.read_bytes()
    for content in (whole[:-1], whole[:-2], whole[:44], whole[:30], whole + b"TAG!"):
        path.write_bytes(content)
        assert plain_wav.probe(path) is plain_wav.read(path, 0, 10) is None
    for place in range(44):
        for bit in range(8):
            content = bytearray(whole)
            content[place] ^= 1 << bit
            path.write_bytes(content)
            if found := plain_wav.read(path, 0, None):
                expected, rate = soundfile.read(io.BytesIO(content), dtype="float32")
                assert (found[0].tolist(), found[1]) == (expected.tolist(), rate)


@pytest.mark.parametrize(
    ("channels", "options"),
    [(2, {}), (1, {"subtype": "PCM_24"}), (1, {"subtype": "ULAW"}), (1, {"endian": "BIG"})],
)
def test_other_wav_files_are_not_taken_for_plain_ones(tmp_path, channels, options):
    path = save(tmp_path / "a.wav", EVERY_VALUE.reshape(-1, channels), **options)
    expected, _ = soundfile.read(path, 100, 7, dtype="float32", always_2d=True)
    np.testing.assert_array_equal(audio.load(path, start=7, frames=100), expected.mean(axis=1))
