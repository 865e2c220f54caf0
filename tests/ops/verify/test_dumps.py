"""`verify --dump`. The other program is PyTorch, with a slip planted in it."""

import numpy as np
import pytest
import soundfile

from tests.cpp_check.encoders import SMALL, noise
from tests.cpp_check.gguf_writer import File
from tests.cpp_check.ports import PORTS
from tests.support import SAMPLE_CORPUS, step
from voxrecipe.ops.families.speaker_encoder.reference import ReferenceEncoder
from voxrecipe.ops.families.speaker_encoder.weights import load_encoder

CLIP = noise(24000)


@pytest.fixture
def layers(small):
    return ReferenceEncoder(load_encoder(str(small.checkpoint))).layers(CLIP)


@pytest.fixture
def verify(small, project):
    soundfile.write(project.folder / "clip.wav", CLIP, 24000, "FLOAT")
    PORTS["llama.cpp"].file(File.foreign(small.weights), SMALL).write(project.folder / "m.gguf")
    return lambda dump, *options, expect: project.cli(
        "verify", "m.gguf", "--audio", "clip.wav", "--dump", dump, *options, expect=expect
    )


def write_dump(project, layers):
    """Every other layer is raw, and has its frames first."""
    (folder := project.folder / "dump").mkdir()
    for index, (name, values) in enumerate(layers.items()):
        if index % 2:
            values.T.tofile(folder / f"{name}.bin")
        else:
            np.save(folder / f"{name}.npy", values[None])
    return folder


def test_a_right_dump_passes_in_either_order(project, verify, layers):
    (file,) = verify(write_dump(project, layers), "--strict", "--json", expect=0).json["files"]
    assert [c["subject"] for c in file["checks"] if c["id"] == "dump.layer"] == list(layers)


def test_zero_padding_is_found_in_the_layer_that_has_it(small, project, verify, monkeypatch):
    from torch.nn import functional

    def pad(values, amounts, mode="constant", pad=functional.pad):
        return pad(values, amounts, "constant" if amounts[0] == 3 else mode)

    monkeypatch.setattr(functional, "pad", pad)
    layers = ReferenceEncoder(load_encoder(str(small.checkpoint))).layers(CLIP)
    failure, verdict = verify(write_dump(project, layers), expect=1).stdout.splitlines()[1:]
    assert failure.startswith("FAIL dump.layer blocks.2:") and "pad by reflection" in failure
    assert verdict.endswith("The dump first diverges at blocks.2")


@pytest.mark.parametrize(
    ("name", "layer", "edit", "words"),
    [
        ("voice.spk", "embedding", np.copy, "agrees with the file at embedding"),
        ("voice.spk", "embedding", lambda v: v / np.linalg.norm(v), "was it normalised?"),
        ("voice.spk", "embedding", lambda v: v * np.nan, "inf or NaN"),
        ("voice.spk", "embedding", lambda v: v[:0], "has 0 values, expected 48"),
        ("mel.f32", "mel", lambda mel: np.pad(mel, [(0, 0), (0, 1)]), "That is 94 frames"),
    ],
)
def test_one_file(project, verify, layers, name, layer, edit, words):
    edit(layers[layer]).tofile(project.folder / name)
    assert words in verify(name, expect=int("agrees" not in words)).stdout


def test_what_cannot_be_compared_is_named(project, verify, layers):
    folder = write_dump(project, layers)
    (folder / "block1.npy").touch()
    assert "WARN dump.unused block1.npy" in verify(folder, expect=0).stdout
    np.save(folder / "mel.npy", np.array([{}], object))
    assert "mel.npy: cannot be read" in verify(folder, expect=1).stderr
    (folder / "odd.bin").write_bytes(b"12345")
    assert "raw float32" in verify(folder / "odd.bin", expect=1).stderr
    assert "holds no layer" in verify(SAMPLE_CORPUS, expect=1).stderr
    assert "one clip" in project.cli("verify", "m.gguf", "--dump", folder, expect=2).stderr

    soundfile.write(project.folder / "clip.wav", CLIP, 16000)
    assert "WARN dump.audio" in verify(folder / "embedding.bin", expect=1).stdout


def test_the_op_takes_a_dump_and_reruns_when_it_changes(project, verify, layers):
    np.save(project.folder / "voice.npy", layers["embedding"])
    project.write(step("check", "verify", model="m.gguf", audio="clip.wav", dump="voice.npy"))
    assert project.run().steps["check"]["metrics"]["ok"]
    np.save(project.folder / "voice.npy", -layers["embedding"])
    assert "did not pass dump.layer" in project.run(expect=1).steps["check"]["error"]
