import zlib

import pytest

from tests.cpp_check.encoders import DTYPES, findings
from tests.cpp_check.faults import FAULTS, MFA, SETTINGS, VALUES, key, without
from tests.cpp_check.gguf_writer import File, Tensor, Type, Value
from voxrecipe.cpp_check import verify


@pytest.fixture
def check(tmp_path):
    def write_and_verify(file, *faults, **options):
        written = [FAULTS[name].apply(file) for name in faults]
        path = tmp_path / "model.gguf"
        path.write_bytes(next((w for w in written if isinstance(w, bytes)), file.to_bytes()))
        return verify(path, **options)

    return write_and_verify


def assert_caught(report, fault, ids):
    failures = findings(report)
    assert not report.ok
    assert fault.words in failures[ids.get(fault.check, fault.check), fault.subject], report.text
    if fault.layer:
        assert [layer for id, layer in failures if id == "parity.layer"] == [fault.layer]
        assert "Cause: " in failures["parity.layer", fault.layer]


@pytest.mark.parametrize("dtype", [pytest.param("f32", marks=pytest.mark.slow), "f16"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_foreign_file_is_caught_with_the_checkpoint(small, check, name, dtype):
    report = check(File.foreign(small.weights, dtype), name, reference=small.reference)
    ids = {VALUES: "checkpoint.values", SETTINGS: "checkpoint.settings"}
    assert_caught(report, FAULTS[name], ids)


@pytest.mark.parametrize("dtype", [pytest.param("f32", marks=pytest.mark.slow), "f16"])
@pytest.mark.parametrize("name", FAULTS)
def test_our_file_is_caught_without_it(small, check, name, dtype):
    report = check(small.files[dtype].copy(), name)
    assert_caught(report, FAULTS[name], {VALUES: "record.digest", SETTINGS: "record.settings"})


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_writer_itself_breaks_nothing(small, check, dtype):
    assert check(small.files[dtype].copy(), strict=True).ok


@pytest.mark.parametrize("name", [n for n, f in FAULTS.items() if f.check == "tensor.shape"])
def test_a_misshapen_tensor_alone_is_blamed(small, check, name):
    report = check(File.foreign(small.weights), name)
    assert set(findings(report)) == {("tensor.shape", FAULTS[name].subject)}


@pytest.mark.parametrize("name", [n for n, f in FAULTS.items() if f.check.startswith("metadata")])
def test_a_wrong_key_alone_is_blamed(small, check, name):
    fault = FAULTS[name]
    assert set(findings(check(File.foreign(small.weights), name))) == {(fault.check, fault.subject)}


def test_every_fault_of_a_file_is_reported_at_once(small, check):
    names = ["key missing", "NaN", "head left in", "fmax above Nyquist", "trailing bytes"]
    report = check(File.foreign(small.weights), *names)
    assert set(findings(report)) == {(FAULTS[name].check, FAULTS[name].subject) for name in names}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "index", "value", "words"),
    [("wrong dilation", 8, 2.0, "dilation"), ("plausible fmax", 5, 8000.0, "fmax")],
)
def test_parity_alone_finds_a_setting_that_was_recorded_wrong_too(
    small, check, dtype, name, index, value, words
):
    file = small.files[dtype].copy()
    recorded = list(file.keys["voxrecipe.probe.settings"][1])
    recorded[index] = value
    file.keys["voxrecipe.probe.settings"] = (Value.FLOAT32, recorded)
    ((found, message),) = findings(check(file, name)).items()
    assert found == ("parity.layer", FAULTS[name].layer)
    assert words in message


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_probe_sees_a_zeroed_bias_far_below_the_rounding_error(small, check, dtype):
    file = small.files[dtype].copy()
    FAULTS["bias zeroed"].apply(file)
    crcs = [zlib.crc32(tensor.data) for tensor in file.tensors.values()]
    file.keys["voxrecipe.digest.crc32"] = (Value.UINT32, crcs)
    assert set(findings(check(file))) == {("parity.layer", "blocks.3")}


def test_a_transposed_q8_0_weight_is_recognised(small, check):
    file = small.files["q8_0"].copy()
    file.tensors[MFA] = Tensor.of(small.weights[MFA][..., 0].T, Type.Q8_0)
    failures = findings(check(file, reference=small.reference))
    assert "transposed" in failures["checkpoint.values", MFA]
    assert f"{MFA} transposed" in failures["parity.layer", "mfa"]


@pytest.mark.parametrize(
    "name", ["digest.crc32", "probe.audio", "probe.layer.mfa", "probe.rounded.asp"]
)
def test_a_damaged_record_fails_rather_than_proving_less(small, check, name):
    file = small.files["f16"].copy()
    del file.keys[f"voxrecipe.{name}"]
    assert set(findings(check(file))) == {("record.damaged", f"voxrecipe.{name}")}


def test_a_newer_record_is_refused(small, check):
    file = small.files["f16"].copy()
    file.keys["voxrecipe.format_version"] = (Value.UINT32, 2)
    assert "Upgrade" in findings(check(file))["record.version", "voxrecipe.format_version"]


def test_a_probe_too_long_to_run_is_refused(small, check):
    file = small.files["f16"].copy()
    file.set("hop_size", 1)
    assert "limit" in findings(check(file))["parity.probe", "voxrecipe.probe.audio"]


def test_activations_that_overflow_f16_are_found_with_nothing_to_compare_with(small, check):
    file = File.foreign(small.weights)
    file.change("blocks.0.conv.weight", lambda weight: weight * 1e5)
    assert set(findings(check(file))) == {("run.finite", "blocks.1")}


def test_a_zero_bias_only_warns_where_nothing_says_otherwise(small, check):
    report = check(File.foreign(small.weights), "bias zeroed")
    assert report.ok
    assert set(findings(report, "warn")) == {("tensor.constant", "blocks.3.tdnn2.conv.bias")}


def test_f16_tensors_in_a_file_labelled_f32_warn(small, check):
    file = File.foreign(small.weights)
    file.keys["general.file_type"] = (Value.UINT32, 0)
    assert set(findings(check(file), "warn")) == {("metadata.conflict", "general.file_type")}


def test_a_file_with_no_tensors_lists_them_briefly(small, check):
    file = File.foreign(small.weights)
    without("")(file)
    report = check(file)
    assert sum(id == "tensor.missing" for id, _ in findings(report)) == 76
    assert "and 68 more of tensor.missing" in report.text
    assert ("metadata.shape", key("channels")) not in findings(report)
