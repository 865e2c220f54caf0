"""The tensors beside the encoder. The `gguf` package's dequantisers are the oracle."""

import subprocess
import sys
from dataclasses import replace

import gguf
import numpy as np
import pytest

from tests.cpp_check.encoders import SMALL, findings
from tests.cpp_check.gguf_writer import File, Tensor, Type, Value
from tests.cpp_check.ports import PORTS
from voxrecipe.cpp_check import verify

PLAIN = {Type.F64: "<f8", Type.I8: "i1", Type.I16: "<i2", Type.I32: "<i4", Type.I64: "<i8"}


def decode(blocks, type):
    if type in PLAIN:
        return blocks.view(PLAIN[type])
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, type)


def can_decode(type):
    try:
        decode(np.zeros((1, gguf.GGML_QUANT_SIZES[type][1]), np.uint8), type)
    except NotImplementedError:
        return False
    return True


@pytest.fixture
def file(small):
    return PORTS["qwentts.cpp"].file(File.foreign(small.weights), SMALL)


@pytest.mark.parametrize("type", [*filter(can_decode, Type)], ids=lambda type: type.name)
def test_random_blocks_fail_exactly_when_they_decode_to_inf_or_nan(file, tmp_path, type):
    length, size = gguf.GGML_QUANT_SIZES[type]
    blocks = np.random.default_rng(0).integers(0, 256, (20_000, size), np.uint8)
    if type == Type.MXFP4:  # Its highest scale means NaN, and the next two can overflow float32.
        blocks = blocks[(blocks[:, 0] < 253) | (blocks[:, 0] == 255)]
    is_finite = np.isfinite(decode(blocks, type)).all(axis=1)
    good, bad = blocks[is_finite], blocks[~is_finite][:20]
    file.tensors["good"] = Tensor((len(good), length), type, good.tobytes())
    for index, block in enumerate(bad):
        data = np.insert(good[:40], 2 * index, block, axis=0).tobytes()
        file.tensors[f"bad.{index}"] = Tensor((41, length), type, data)
    report = verify(file.write(tmp_path / "m.gguf"))
    assert set(findings(report)) == {("tensor.finite", f"bad.{i}") for i in range(len(bad))}
    assert not findings(report, "warn")


@pytest.mark.parametrize(
    ("type", "scale"), [(Type.Q8_K, np.float32(np.nan)), (Type.Q1_0, np.float16(np.inf))]
)
def test_types_that_the_gguf_package_cannot_decode(file, tmp_path, type, scale):
    length, size = gguf.GGML_QUANT_SIZES[type]
    good, bad = bytes([1]) * size, scale.tobytes().ljust(size, b"\1")
    file.tensors["good"] = Tensor((2, length), type, good + good)
    file.tensors["bad"] = Tensor((2, length), type, good + bad)
    assert set(findings(verify(file.write(tmp_path / "m.gguf")))) == {("tensor.finite", "bad")}


@pytest.mark.parametrize("type", [Type.F32, Type.BF16, Type.Q4_0, Type.Q5_1, Type.TQ2_0])
def test_a_zero_matrix_fails_and_a_zero_vector_warns(file, tmp_path, type):
    zeros = np.zeros((1100, 256))
    file.tensors["matrix"] = Tensor.of(zeros, type)
    file.tensors["vector"] = Tensor.of(zeros[0], type)
    zeros[-1, -1] = 1
    file.tensors["nearly"] = Tensor.of(zeros, type)
    report = verify(file.write(tmp_path / "m.gguf"))
    assert set(findings(report)) == {("tensor.constant", "matrix")}
    assert set(findings(report, "warn")) == {("tensor.constant", "vector")}


def test_tensors_that_overlap_fail(file, tmp_path):
    name = "talker.last.weight"
    file.tensors[name] = replace(file.tensors[name], offset_error=-32)
    assert "overlap" in findings(verify(file.write(tmp_path / "m.gguf")))["file.header", name]


@pytest.mark.slow
def test_a_large_file_is_scanned_to_its_end_in_little_memory(file, tmp_path):
    file.keys["tokenizer.ggml.tokens"] = (Value.STRING, [f"token {i}" for i in range(151_936)])
    file.tensors["huge"] = Tensor((2**14 + 1, 2**15), Type.F16, b"")
    with file.write(tmp_path / "m.gguf").open("r+b") as sparse:
        sparse.seek(2**30 + 2**16 - 2, 2)
        sparse.write(np.float16(np.nan).tobytes())
    code = """
import sys
from voxrecipe.cpp_check import verify
print(verify(sys.argv[1]).text, open("/proc/self/status").read())
"""
    output = subprocess.check_output([sys.executable, "-c", code, sparse.name], text=True)
    assert output.startswith("FAIL tensor.finite huge: 1 inf or NaN")
    assert int(output.partition("VmHWM:")[2].split()[0]) < 200_000  # In kB.
