import pytest

from tests.cpp_check.encoders import (
    DTYPES,
    export,
    findings,
    noise,
    random_weights,
    relative_l2,
    save_checkpoint,
)
from tests.cpp_check.gguf_writer import File, Value
from voxrecipe.cpp_check import Encoder, verify
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig
from voxrecipe.ops.families.speaker_encoder.reference import load_reference

NARROW = {"channels": 32, "embedding_dim": 16, "attention_channels": 8, "se_channels": 8}
CONFIGS = {
    **{f"width {width}": EcapaConfig.of_width(width, 40) for width in (8, 24, 96, 128)},
    "one block": EcapaConfig(**NARROW, kernel_sizes=(1, 7, 3), dilations=(1, 5, 2)),
    "ten blocks": EcapaConfig(**NARROW, kernel_sizes=(3,) * 12, dilations=(1,) * 12),
    "scale 1": EcapaConfig(**NARROW, res2net_scale=1, dilations=(1,) * 5),
    "scale 2": EcapaConfig(**NARROW, res2net_scale=2),
    "scale 32": EcapaConfig(**NARROW, res2net_scale=32),
    "sizes of 1": EcapaConfig(channels=8, embedding_dim=1, attention_channels=1, se_channels=1),
    "telephone": EcapaConfig(
        **NARROW, sample_rate=8000, n_mels=40, n_fft=315, win_size=200, hop_size=80, fmax=3800.1
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIGS)
def test_every_type_of_every_shape_passes(tmp_path, name):
    config = CONFIGS[name]
    checkpoint = save_checkpoint(tmp_path / "checkpoint", random_weights(config), config)
    reference = load_reference(str(checkpoint), None)
    for path in export(checkpoint, tmp_path).values():
        for given, evidence in ((reference, "checkpoint"), (None, "stored_probe")):
            report = verify(path, reference=given)
            assert (report.ok, report.evidence) == (True, evidence), report.text
            assert {id for id, _ in findings(report, "warn")} <= {"parity.rounding"}
        assert Encoder(path).min_samples == config.min_samples


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_stored_probe_measures_each_layer(small, dtype):
    layers = verify(small.paths[dtype]).layers
    names = ["mel", "blocks.0", "blocks.1", "blocks.2", "blocks.3", "mfa", "asp", "embedding"]
    assert [layer.layer for layer in layers] == names
    assert all(0 < layer.error < layer.tolerance for layer in layers)


def test_a_foreign_file_alone_is_said_to_be_unproved(small, tmp_path):
    report = verify(File.foreign(small.weights).write(tmp_path / "m.gguf"), strict=True)
    assert (report.ok, report.evidence, report.layers) == (True, "none", [])
    assert "only structure and sanity were checked" in report.text


@pytest.mark.parametrize("dropped", ["res2net_scale", "voxrecipe."])
def test_a_scale_of_1_is_known_by_its_key_or_by_the_record(tmp_path, dropped):
    config = CONFIGS["scale 1"]
    checkpoint = save_checkpoint(tmp_path / "checkpoint", random_weights(config), config)
    file = File.read(export(checkpoint, tmp_path, ["f32"])["f32"])
    file.keys = {name: value for name, value in file.keys.items() if dropped not in name}
    assert verify(file.write(tmp_path / "m.gguf"), strict=True).ok


def test_lost_branches_are_not_taken_for_a_scale_of_1(small, tmp_path):
    for file in (File.foreign(small.weights), small.files["f16"].copy()):
        file.tensors = {k: v for k, v in file.tensors.items() if "res2net" not in k}
        failures = findings(verify(file.write(tmp_path / "m.gguf")))
        assert sum(id == "tensor.missing" for id, _ in failures) == 42


def test_fc_may_be_stored_as_a_linear_layer(small, tmp_path):
    file = File.foreign(small.weights)
    file.change("fc.weight", lambda weight: weight[..., 0])
    assert verify(file.write(tmp_path / "m.gguf"), reference=small.reference, strict=True).ok


@pytest.mark.parametrize("alignment", [8, 4096])
def test_order_and_alignment_are_the_exporters_choice(small, tmp_path, alignment):
    file = File.foreign(dict(sorted(small.weights.items())))
    file.alignment = alignment
    file.keys["general.alignment"] = (Value.UINT32, alignment)
    assert verify(file.write(tmp_path / "m.gguf"), reference=small.reference, strict=True).ok


@pytest.mark.slow
def test_the_common_converters_files_warn_and_run(tmp_path):
    config = EcapaConfig()
    weights = random_weights(config)
    converted = File.foreign(weights, narrow_biases=True).write(tmp_path / "converted.gguf")
    reference = load_reference(str(save_checkpoint(tmp_path / "c", weights, config)), None)

    report = verify(converted, reference=reference)
    assert report.ok, report.text
    biases = ("mfa.conv.bias", "asp.conv.bias", "fc.bias")
    assert set(findings(report, "warn")) == {("tensor.type", name) for name in biases}
    assert not verify(converted, strict=True).ok

    exact = File.foreign(weights, "f32").write(tmp_path / "exact.gguf")
    clip = noise(4000)
    assert relative_l2(Encoder(converted).embed(clip), Encoder(exact).embed(clip)) < 1e-2


def test_max_error_is_a_budget_for_the_embedding(small, tmp_path):
    path = small.paths["q8_0"]
    error = verify(path).layers[-1].error
    assert verify(path, max_error=error * 1.01).ok
    assert set(findings(verify(path, max_error=error * 0.99))) == {("parity.budget", "embedding")}

    unproved = verify(File.foreign(small.weights).write(tmp_path / "m.gguf"), max_error=1)
    assert "nothing to measure" in findings(unproved)["parity.budget", "embedding"]


def test_a_checkpoint_that_differs_by_less_than_rounding_is_noticed(small, tmp_path):
    nudged = small.weights | {"mfa.conv.weight": small.weights["mfa.conv.weight"] * 1.00001}
    reference = load_reference(str(save_checkpoint(tmp_path, nudged)), None)
    report = verify(small.paths["q8_0"], reference=reference)
    assert report.ok
    assert set(findings(report, "warn")) == {("checkpoint.source", "voxrecipe.source.sha256")}


@pytest.mark.parametrize(
    ("offset", "status", "check"), [(4, "warn", "parity.rounding"), (30, "fail", "parity.layer")]
)
def test_rounding_is_told_from_a_fault(small, tmp_path, offset, status, check):
    # Two equal channels, weighted +x and -x: that cancels in f32, and costs bf16 its digits.
    weights = {name: values.copy() for name, values in small.weights.items()}
    weights["mfa.conv.weight"][:2] = 0
    weights["mfa.conv.bias"][:2] = 200
    weights["fc.weight"][:, 0] += offset
    weights["fc.weight"][:, 1] -= offset
    checkpoint = save_checkpoint(tmp_path / "checkpoint", weights)
    path = export(checkpoint, tmp_path, ["bf16"])["bf16"]
    for reference in (None, load_reference(str(checkpoint), None)):
        report = verify(path, reference=reference)
        assert report.ok == (status == "warn")
        assert "It agrees in f32" in findings(report, status)[check, "embedding"]
