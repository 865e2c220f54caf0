import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.cpp_check.encoders import SMALL, noise, relative_l2
from tests.cpp_check.gguf_writer import File, Tensor, Type
from tests.cpp_check.golden import file_with_golden_probe, transformers_network
from voxrecipe.cpp_check import Encoder, ModelError, build_info


@pytest.fixture
def encoder(small):
    return Encoder(small.paths["f32"])


def test_every_layer_matches_upstream_from_the_waveform(golden, tmp_path):
    samples, expected = golden.samples, golden.layers
    encoder = Encoder(file_with_golden_probe(golden, tmp_path))
    layers = encoder.trace(samples)
    assert layers.keys() == expected.keys()
    for name, values in expected.items():
        assert relative_l2(layers[name], values) < 1e-4, name
    np.testing.assert_array_equal(encoder.embed(samples), layers["embedding"][:, 0])


@pytest.mark.slow
def test_the_network_matches_the_one_in_transformers(small, encoder):
    import torch

    oracle = transformers_network(SMALL).requires_grad_(False)
    oracle.load_state_dict({name: torch.tensor(values) for name, values in small.weights.items()})
    # Long, short and long again, since the working memory is kept between calls.
    for length in (9000, 1280, 1535, 1536, 30001):
        mel = torch.tensor(encoder.trace(noise(length))["mel"].T)
        assert relative_l2(encoder.embed(noise(length)), oracle(mel[None]).numpy()) < 1e-5


@pytest.mark.slow
def test_threads_do_not_change_the_result(small, encoder):
    clip = noise(20000)
    assert (
        relative_l2(Encoder(small.paths["f32"], threads=2).embed(clip), encoder.embed(clip)) < 1e-6
    )


@pytest.mark.parametrize("frames", [5, 64, 131])
def test_q8_0_rounds_each_frame_and_multiplies_as_ggml_defines_it(small, frames):
    layers = Encoder(small.paths["q8_0"], threads=2).trace(noise(256 * frames))
    tensors = small.files["q8_0"].tensors
    joined = np.concatenate([layers[f"blocks.{index}"] for index in (1, 2, 3)])
    rounded = Tensor.of(joined.T, Type.Q8_0).values
    expected = rounded @ tensors["mfa.conv.weight"].values.T + tensors["mfa.conv.bias"].values
    # A value that lies between two steps may be rounded either way.
    assert relative_l2(layers["mfa"].T, np.maximum(expected, 0)) < 3e-4


def test_one_encoder_serves_several_threads(encoder):
    clips = [noise(2000 + 3000 * seed, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(encoder.embed, clips))
    np.testing.assert_array_equal(together, [encoder.embed(clip) for clip in clips])


@pytest.mark.slow
def test_python_runs_while_ggml_does(encoder):
    clip, finished = noise(24000 * 120), []
    worker = threading.Thread(target=lambda: finished.append(encoder.embed(clip)))
    interval = sys.getswitchinterval()
    # The worker now keeps the GIL until it ends, unless the call releases it.
    sys.setswitchinterval(600)
    try:
        worker.start()
        ran_meanwhile = not finished
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert ran_meanwhile and finished


@pytest.mark.parametrize(
    ("audio", "words"),
    [
        (np.zeros(1279), "at least 1280"),
        (np.zeros(0), "at least 1280"),
        (np.full(2000, np.nan), "NaN"),
        (np.full(2000, 1e30), "overflow"),
        (noise(2000) * 32767, "Divide 16-bit samples by 32768"),
        (np.zeros((2000, 2)), "one channel"),
        (np.zeros(2000, np.int16), "int16"),
    ],
)
def test_unusable_audio_is_refused(encoder, audio, words):
    with pytest.raises(ValueError, match=words):
        encoder.embed(audio)


def test_audio_over_the_limit_is_refused(encoder):
    with pytest.raises(ValueError, match="limit of 2796 s"):
        encoder.embed(np.zeros(encoder.max_samples + 1, np.float32))


def test_any_float_array_serves(encoder):
    clip = noise(6000)
    expected = encoder.embed(clip[::2].copy())
    for same in (clip[::2], clip[::2].astype(np.float64), clip[::2].tolist()):
        np.testing.assert_array_equal(encoder.embed(same), expected)


def test_a_file_that_fails_gives_no_encoder(small, tmp_path):
    file = File.foreign(small.weights)
    del file.tensors["fc.bias"]
    with pytest.raises(ModelError, match=r"tensor\.missing fc\.bias"):
        Encoder(file.write(tmp_path / "m.gguf"))


def test_the_build_describes_itself():
    info = build_info()
    assert info.ggml_version[0].isdigit()
    assert "LLAMAFILE" in info.cpu_features


@pytest.mark.slow
def test_proving_a_file_imports_neither_torch_nor_numpy(small):
    code = f"""
import sys
from voxrecipe.runner.cli import main
assert main(["verify", {str(small.paths["f16"])!r}]) == 0
assert not {{"torch", "numpy"}} & set(sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "through the stored probe" in output
