"""Run by scripts/aarch64-check.sh, which builds what these tests need."""

import json
import subprocess

import numpy as np
import pytest

from tests.cpp_check.encoders import DTYPES, relative_l2
from tests.cpp_check.golden import file_with_golden_probe
from tests.support import ROOT

BUILD = ROOT / "build" / "aarch64"


def emulate(program, *args, stdin=b""):
    command = ["qemu-aarch64", BUILD / program, *args]
    result = subprocess.run(command, input=stdin, capture_output=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def errors_in(path):
    (file,) = json.loads(emulate("voxrecipe/voxrecipe-check", "--json", "--strict", path))["files"]
    errors = {layer["layer"]: layer["error"] for layer in file["layers"]}
    print(errors)
    return errors


def test_every_layer_matches_upstream(golden, tmp_path):
    path = file_with_golden_probe(golden, tmp_path)
    samples, expected = golden.samples, golden.layers
    errors = errors_in(path)
    assert errors.keys() == expected.keys()
    assert max(errors.values()) < 1e-4

    embedding = np.float32(emulate("embed", path, stdin=samples.tobytes()).split())
    assert relative_l2(embedding, expected["embedding"]) < 1e-4


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_passes(small, dtype):
    assert "embedding" in errors_in(small.paths[dtype])
