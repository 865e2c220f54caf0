"""An encoder, a clip and each layer's output, as the upstream qwen-tts package computed them."""

import soundfile
from safetensors.numpy import load_file

from tests.cpp_check.encoders import export
from tests.cpp_check.gguf_writer import File, Value


def read_golden(data):
    folder = data / "golden" / "ecapa"
    samples, _ = soundfile.read(folder / "clip.wav", dtype="float32")
    return samples, load_file(folder / "expected.safetensors")


def file_with_golden_probe(data, folder):
    """An f32 export whose stored probe is upstream's, whole, so that any build can check it."""
    samples, expected = read_golden(data)
    file = File.read(export(data / "golden" / "ecapa", folder, ["f32"])["f32"])
    file.keys["voxrecipe.probe.audio"] = (Value.FLOAT32, samples.tolist())
    for name, values in expected.items():
        file.keys[f"voxrecipe.probe.layer.{name}"] = (Value.FLOAT32, values.ravel().tolist())
    return file.write(folder / "golden.gguf")
