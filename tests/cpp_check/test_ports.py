import json
import subprocess

import numpy as np
import pytest
from msgspec.structs import replace

from tests.cpp_check.encoders import (
    PROGRAM,
    SMALL,
    findings,
    noise,
    random_weights,
    save_checkpoint,
)
from tests.cpp_check.faults import FAULTS, FIRST, VALUES
from tests.cpp_check.gguf_writer import File, Tensor, Type, Value
from tests.cpp_check.ports import PORTS
from voxrecipe.cpp_check import Encoder, verify
from voxrecipe.ops.families.speaker_encoder.reference import load_reference

ECAPA = "codec.speaker.ecapa."
EACH_LAYOUT = sorted({port.layout: name for name, port in PORTS.items()}.values())
TENSOR_FAULTS = [
    name
    for name, fault in FAULTS.items()
    if fault.subject in SMALL.tensor_shapes() and name not in ("name repeated", "truncated")
]


@pytest.fixture
def check(tmp_path):
    return lambda file, **options: verify(file.write(tmp_path / "model.gguf"), **options)


@pytest.fixture
def ported(small):
    return lambda name: PORTS[name].file(File.foreign(small.weights), SMALL)


@pytest.mark.parametrize("name", PORTS)
def test_a_good_file_is_proved_and_gives_our_embedding(small, ported, tmp_path, name):
    path, layout = ported(name).write(tmp_path / "port.gguf"), PORTS[name].layout
    report = verify(path, reference=small.reference, strict=True)
    assert (report.ok, report.evidence, report.layout) == (True, "checkpoint", layout), report.text
    assert f"76 tensors in the {layout} layout" in report.text
    assert "only scanned for damage, not proved" in report.text
    assert ("Qwen3-TTS's" in report.text) == (name != "codec.cpp")

    encoder = Encoder(path)
    path.write_bytes(b"")  # The encoder keeps no hold on the file.
    ours = Encoder(small.paths["f16"])
    np.testing.assert_array_equal(encoder.embed(noise(4000)), ours.embed(noise(4000)))


def test_the_program_and_the_command_agree_on_every_layout(ported, project):
    paths = [ported(name).write(project.folder / f"{name}.gguf") for name in PORTS]
    for options in ([], ["--encoder-only"]):
        native = json.loads(subprocess.check_output([PROGRAM, "--json", *options, *paths]))
        assert native == project.cli("verify", "--json", *options, *paths).json
    assert [file["layout"] for file in native["files"]] == [port.layout for port in PORTS.values()]
    assert "were not read" in native["files"][0]["checks"][-1]["message"]


@pytest.mark.parametrize("name", EACH_LAYOUT)
def test_each_fault_of_a_tensor_is_named_as_the_file_spells_it(small, check, name):
    port = PORTS[name]
    for fault in (FAULTS[each] for each in TENSOR_FAULTS):
        if fault is FAULTS["bias cut"] and not port.width_key:
            continue  # With no key to side with either, the weight may be blamed instead.
        encoder = File.foreign(small.weights)
        fault.apply(encoder)
        file = port.file(encoder, SMALL)
        report = check(file, reference=small.reference)

        id = "checkpoint.values" if fault.check == VALUES else fault.check
        words, _, other = fault.words.partition(" with ")
        message = findings(report).get((id, port.stored_name(file, fault.subject)), "absent!")
        assert words in message and message != "absent!", (fault, report.text)
        assert not other or port.stored_name(file, other) in message
        assert not fault.layer or ("parity.layer", fault.layer) in findings(report)


@pytest.mark.parametrize("name", EACH_LAYOUT)
def test_a_file_cut_short_names_the_tensor(ported, tmp_path, name):
    file = ported(name)
    (tmp_path / "cut.gguf").write_bytes(file.to_bytes()[:-1])
    report = verify(tmp_path / "cut.gguf")
    assert set(findings(report)) == {("file.truncated", list(file.tensors)[-1])}


@pytest.mark.parametrize("name", EACH_LAYOUT)
def test_a_narrow_bias_is_judged_by_the_ports_reader(ported, check, name):
    file = ported(name)
    file.change(bias := PORTS[name].stored_name(file, "mfa.conv.bias"), type=Type.F16)
    statuses = [c.status for c in check(file).checks if (c.id, c.subject) == ("tensor.type", bias)]
    assert statuses == {"codec.cpp": ["warn"], "audio.cpp": []}.get(name, ["fail"])


@pytest.mark.parametrize("name", EACH_LAYOUT)
@pytest.mark.parametrize(("kernel", "type"), [(FIRST, Type.Q8_0), ("fc.weight", Type.F16)])
def test_a_flattened_kernel_fails(small, check, name, kernel, type):
    encoder = File.foreign(small.weights)
    encoder.change(kernel, lambda weight: weight.reshape(len(weight), -1), type)
    file = PORTS[name].file(encoder, SMALL)
    ((found, message),) = findings(check(file)).items()
    assert found == ("tensor.shape", PORTS[name].stored_name(file, kernel))
    assert "flattened" in message


@pytest.mark.parametrize("name", [name for name, port in PORTS.items() if port.width_key])
def test_the_width_key_must_agree_with_fc(ported, check, name):
    file, key = ported(name), PORTS[name].width_key
    file.keys[key] = (Value.UINT32, 1024)
    assert set(findings(check(file))) == {("metadata.shape", key)}
    file.keys[key] = (Value.UINT64, 48)
    assert set(findings(check(file))) == {("metadata.type", key)}
    del file.keys[key]
    assert {id for id, _ in findings(check(file))} == {"metadata.missing"}


@pytest.mark.parametrize(
    ("name", "key", "kind", "value", "id"),
    [
        ("llama.cpp", "clip.audio.projector_type", Value.STRING, "ultravox", "metadata.value"),
        ("llama.cpp", "clip.has_audio_encoder", Value.BOOL, False, "metadata.value"),
        ("llama.cpp", "clip.audio.block_count", Value.UINT32, 4, "metadata.shape"),
        ("llama.cpp", "clip.audio.num_mel_bins", Value.UINT32, 80, "metadata.shape"),
        ("dbrain", "qwen3-tts.spk_enc.embedding_length", Value.UINT32, 2048, "metadata.shape"),
        ("dbrain", "qwen3-tts.spk_enc.sample_rate", Value.UINT32, 48000, "metadata.conflict"),
        ("qwentts.cpp", "qwen3-tts.spk_enc.sample_rate", Value.UINT32, 16000, "metadata.conflict"),
        ("codec.cpp", f"{ECAPA}center", Value.BOOL, True, "metadata.value"),
        ("codec.cpp", f"{ECAPA}enc_se_channels", Value.UINT32, 128, "metadata.shape"),
        ("codec.cpp", f"{ECAPA}enc_res2net_scale", Value.UINT32, 4, "metadata.shape"),
        ("codec.cpp", f"{ECAPA}enc_kernel_sizes", Value.UINT32, [5, 3, 5, 3, 1], "metadata.shape"),
        ("codec.cpp", f"{ECAPA}enc_channels", Value.UINT32, [64] * 5, "metadata.shape"),
        ("audio.cpp", "audiocpp.tensor_ranks", Value.INT32, [3], "metadata.shape"),
    ],
)
def test_a_wrong_key_alone_is_blamed(ported, check, name, key, kind, value, id):
    file = ported(name)
    file.keys[key] = (kind, value)
    assert set(findings(check(file))) == {(id, key)}


@pytest.mark.parametrize("name", EACH_LAYOUT)
def test_a_checkpoint_that_the_ports_constants_do_not_fit(small, ported, check, tmp_path, name):
    config = replace(SMALL, dilations=(1, 2, 2, 4, 1))
    reference = load_reference(str(save_checkpoint(tmp_path, small.weights, config)), None)
    subject = f"{ECAPA}enc_dilations" if name == "codec.cpp" else "dilations"
    failures = findings(check(ported(name), reference=reference))
    assert set(failures) == {("checkpoint.settings", subject), ("parity.layer", "blocks.2")}


def test_only_a_port_with_a_key_for_it_takes_another_scale(check):
    encoder = File.foreign(random_weights(config := replace(SMALL, res2net_scale=4)))
    assert check(PORTS["codec.cpp"].file(encoder, config)).ok
    failures = findings(check(PORTS["CrispASR"].file(encoder, config)))
    assert set(failures) == {("layout.constant", "res2net_scale")}


@pytest.mark.parametrize(
    ("part", "edit", "id"),
    [
        ("window", lambda window: np.hanning(len(window)), "layout.front_end"),
        ("mel_basis", lambda filters: filters / filters.max(1, keepdims=True), "layout.front_end"),
        ("mel_basis", np.transpose, "tensor.shape"),
    ],
)
def test_a_stored_front_end_must_fit_the_settings(ported, check, part, edit, id):
    file = ported("codec.cpp")
    file.change(name := f"speaker.qwen3_tts.{part}", edit)
    assert set(findings(check(file))) == {(id, name)}


def test_a_numbered_tensor_is_explained_by_its_full_name(small, check):
    encoder, fault = File.foreign(small.weights), FAULTS["kernel cut"]
    fault.apply(encoder)
    (((_, subject), message),) = findings(check(PORTS["audio.cpp"].file(encoder, SMALL))).items()
    assert subject.startswith("_audiocpp.") and fault.subject in message


def test_a_stray_tensor_under_the_encoders_prefix_fails(ported, check):
    file = ported("qwentts.cpp")
    file.tensors["spk_enc.mfa.norm.weight"] = Tensor.of(np.arange(8.0), Type.F32)
    assert set(findings(check(file))) == {("tensor.unknown", "spk_enc.mfa.norm.weight")}


def test_a_model_without_an_encoder_is_scanned_and_cannot_embed(ported, check):
    talker, other_audio_model = ported("CrispASR"), ported("llama.cpp")
    talker.tensors = {k: v for k, v in talker.tensors.items() if not k.startswith("speaker.")}
    other_audio_model.tensors = {
        k: v for k, v in other_audio_model.tensors.items() if "asp" not in k
    }
    other_audio_model.keys["clip.audio.projector_type"] = (Value.STRING, "lfm2a")
    for file in (talker, other_audio_model):
        assert check(file).ok
        report = check(file, encoder_only=True)
        (message,) = findings(report).values()
        assert "Base models" in message and report.layout is None


def test_damage_elsewhere_fails_the_file_and_leaves_the_encoder_proved(small, ported, tmp_path):
    file = ported("llama.cpp")
    file.change("talker.last.weight", lambda weight: weight * np.inf)
    report = verify(path := file.write(tmp_path / "m.gguf"), reference=small.reference)
    assert set(findings(report)) == {("tensor.finite", "talker.last.weight")}
    assert report.evidence == "checkpoint"
    assert ("tensor.finite", "") not in findings(report, "pass")
    assert verify(path, encoder_only=True).ok
    assert Encoder(path).embedding_dim == len(small.weights["fc.bias"])
