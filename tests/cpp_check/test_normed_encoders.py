"""SpeechBrain's encoder as GGUF: in the files of voice-detect.cpp and CrispASR, and damaged."""

import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value

from tests.cpp_check.encoders import export, findings, relative_l2
from tests.cpp_check.gguf_writer import File, Tensor
from tests.ops.families.speaker_encoder.published import speech, speechbrain
from voxrecipe.cpp_check import Encoder, verify
from voxrecipe.ops.families.speaker_encoder.reference import load_reference


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return speechbrain(tmp_path_factory.mktemp("speechbrain") / "model")


@pytest.fixture(scope="module")
def reference(model):
    return load_reference(str(model.folder), None)


@pytest.fixture(scope="module")
def ours(model, tmp_path_factory):
    return export(model.folder, tmp_path_factory.mktemp("ours"), ["f32"])["f32"]


def voice_detect(state, mfa=Type.F32):
    numbers = {
        "embedding_dim": 192,
        "ecapa.n_blocks": 4,
        "ecapa.channels": 64,
        "ecapa.attention_channels": 192,
    }
    numbers |= {"fbank.n_mels": 80, "fbank.n_fft": 512, "fbank.win_length": 400}
    keys = {name: (Value.UINT32, value) for name, value in numbers.items()}
    keys |= {"arch": (Value.STRING, "ecapa_tdnn"), "fbank.window": (Value.STRING, "povey")}
    for name, value in {"preemph": 0.97, "low_freq": 20, "high_freq": 0}.items():
        keys[f"fbank.{name}"] = (Value.FLOAT32, value)
    file = File({"general.architecture": (Value.STRING, "voicedetect")})
    file.keys |= {f"voicedetect.{name}": value for name, value in keys.items()}
    file.tensors = {name: Tensor.of(np.atleast_1d(each), Type.F32) for name, each in state.items()}
    if mfa != Type.F32:
        file.change("mfa.conv.conv.weight", lambda weight: weight[..., 0])
        file.tensors["mfa.conv.conv.weight"] = Tensor.of(
            file.tensors["mfa.conv.conv.weight"].values, mfa
        )
    return file


def crisp_asr(state):
    from speechbrain.processing.features import Filterbank

    file = File({"general.architecture": (Value.STRING, "ecapa-tdnn-lid")})
    for name, size in {"n_mels": 80, "channels_0": 64, "channels_mfa": 192, "n_fft": 400}.items():
        file.keys[f"ecapa.{name}"] = (Value.UINT32, size)
    file.keys["ecapa.lin_neurons"] = (Value.UINT32, 192)
    filters = Filterbank(n_mels=80, log_mel=False)(torch.eye(201)[None])[0].T
    file.tensors["mel_filterbank"] = Tensor.of(filters.numpy(), Type.F32)
    file.tensors["cls.weight"] = Tensor.of(np.arange(384).reshape(2, 192), Type.F16)
    for name, values in state.items():
        name = "emb." + name.replace(".conv.conv.", ".conv.").replace(".norm.norm.", ".bn.")
        if values.ndim:
            file.tensors[name] = Tensor.of(
                values.numpy(), Type.F16 if values.ndim > 1 else Type.F32
            )
    return file


def test_crisp_asrs_language_identifier_is_proved_and_runs(model, reference, tmp_path):
    file = crisp_asr(model.state)
    report = verify(path := file.write(tmp_path / "a.gguf"), reference=reference, strict=True)
    assert (report.ok, report.layout, report.coverage.proved) == (True, "CrispASR", 200)
    assert relative_l2(Encoder(path).embed(speech()), model.embed(speech())) < 1e-2
    file.change("mel_filterbank", lambda filters: np.roll(filters, 1, axis=1))
    assert ("layout.front_end", "mel_filterbank") in findings(verify(file.write(path)))


def test_voice_detects_front_end_is_not_speechbrains(model, reference, tmp_path):
    path = voice_detect(model.state).write(tmp_path / "a.gguf")
    assert "4.34 times" in findings(verify(path), "warn")["layout.front_end", ""]
    failures = findings(verify(path, reference=reference))
    assert "another front end" in failures["parity.layer", "mel"]
    assert (
        "the weights learnt on SpeechBrain's features"
        in failures["checkpoint.settings", "features"]
    )


@pytest.mark.parametrize("mfa", [Type.F32, Type.F16, Type.Q8_0, Type.Q4_0])
def test_voice_detects_front_end_is_3d_speakers(tmp_path, mfa):
    model = speechbrain(tmp_path / "model", as_3d_speaker=True)
    path = voice_detect(model.state, mfa).write(tmp_path / "a.gguf")
    report = verify(path, reference=load_reference(str(model.folder), None))
    assert (report.ok, report.layout, report.coverage.proved) == (True, "voice-detect.cpp", 200)


NORM = "blocks.2.tdnn1.norm"


def swap_statistics(file):
    mean, shift = (f"{NORM}.{part}" for part in ("running_mean", "bias"))
    file.tensors[mean], file.tensors[shift] = file.tensors[shift], file.tensors[mean]


def stated(key, value):
    return lambda file: file.keys.update({f"ecapa-tdnn.{key}": (Value.STRING, value)})


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (swap_statistics, ("parity.layer", "blocks.2")),
        (lambda file: file.tensors.pop(f"{NORM}.weight"), ("tensor.missing", f"{NORM}.weight")),
        (
            lambda file: file.change(f"{NORM}.bias", lambda b: b[1:]),
            ("tensor.shape", f"{NORM}.bias"),
        ),
        (
            lambda file: file.change("asp_bn.running_var", np.negative),
            ("tensor.finite", "asp_bn.running_var"),
        ),
        (lambda file: file.change("asp_bn.running_var", np.sqrt), ("parity.layer", "asp")),
        (stated("features", "3d-speaker"), ("parity.layer", "mel")),
        (stated("features", "mfcc"), ("metadata.value", "ecapa-tdnn.features")),
        (stated("architecture", "wespeaker"), ("tensor.unknown", "mfa.norm.weight")),
    ],
)
def test_damage_is_named_with_the_checkpoint_and_without(
    ours, reference, tmp_path, damage, expected
):
    damage(file := File.read(ours))
    for given in (None, reference):
        assert expected in findings(verify(file.write(tmp_path / "a.gguf"), reference=given))
