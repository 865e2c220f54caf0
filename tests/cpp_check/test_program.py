"""voxrecipe-check. It also carries the hostile files, since a crash there spares the test run."""

import json
import os
import subprocess

import pytest

from tests.cpp_check.encoders import PROGRAM, noise, relative_l2
from tests.cpp_check.faults import FAULTS
from tests.cpp_check.gguf_writer import File
from tests.cpp_check.mutations import mutants, port_seeds, seed_files
from voxrecipe.cpp_check import Encoder


def program(*args, expect):
    result = subprocess.run([PROGRAM, *map(str, args)], capture_output=True, text=True, timeout=300)
    assert result.returncode == expect, result.stderr
    assert bool(result.stderr) == (expect == 2), result.stderr
    return result.stderr or result.stdout


def failed_checks(file):
    return [check for check in file["checks"] if check["status"] == "fail"]


def test_it_says_what_the_python_command_says(small, project):
    broken = small.files["f16"].copy()
    FAULTS["plausible FFT size"].apply(broken)
    paths = [small.paths["q8_0"], broken.write(project.folder / 'b "ü".gguf')]
    assert program(*paths, expect=1) == project.cli("verify", *paths, expect=1).stdout

    native = json.loads(program("--json", *paths, expect=1))
    python = project.cli("verify", "--json", *paths, expect=1).json
    for file in python["files"]:
        file["layers"] = [
            {**layer, "error": pytest.approx(layer["error"], rel=1e-5)} for layer in file["layers"]
        ]
    assert native == python


def test_options(small, tmp_path):
    file = File.foreign(small.weights)
    FAULTS["bias zeroed"].apply(file)
    warns = file.write(tmp_path / "warns.gguf")
    assert "WARN" in program(warns, expect=0)
    assert "Strict" in program("--strict", "--", warns, expect=1)
    assert "parity.budget" in program("--max-error", "1e-6", small.paths["f16"], expect=1)
    assert "usage" in program("--help", expect=0)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "at least one"),
        (["absent.gguf"], "absent.gguf: not found"),
        (["--fast"], "--fast"),
        (["--max-error"], "number"),
        (["--max-error", "nan"], "number"),
        (["--max-error", "1%"], "number"),
    ],
)
def test_a_bad_command_line_exits_2(args, words):
    assert words in program(*args, expect=2)


def test_what_is_no_model_at_all_gets_a_finding(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with open(tmp_path / "huge", "wb") as sparse:
        sparse.truncate(2**40 + 1)
    expected = {"empty": "empty", "pointer": "git lfs pull", "huge": "over the limit"}
    expected |= {"folder": "not a regular file", "pipe": "not a regular file"}
    files = json.loads(program("--json", *(tmp_path / name for name in expected), expect=1))[
        "files"
    ]
    for file, words in zip(files, expected.values(), strict=True):
        (finding,) = failed_checks(file)
        assert words in finding["message"]


def check_all(folder, contents):
    paths = [folder / f"{index}.gguf" for index in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return json.loads(program("--json", *paths, expect=1))["files"]


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return seed_files(tmp_path_factory.mktemp("seeds"))


@pytest.mark.slow
def test_a_file_cut_anywhere_fails(seeds, tmp_path):
    whole = seeds["q8_0-bare"].to_bytes()
    lengths = [*range(len(seeds["q8_0-bare"].header())), *range(len(whole) - 1, 0, -97)]
    for file in check_all(tmp_path, [whole[:length] for length in lengths]):
        assert {"file.truncated", "file.format"} & {check["id"] for check in failed_checks(file)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["f32", "f16", "q8_0", "f16-bare", "bf16-bare", "q8_0-bare"])
def test_a_mutant_gets_a_finding_or_is_harmless(seeds, tmp_path, name):
    clip = noise(500)
    expected = Encoder(seeds[name].write(tmp_path / "original.gguf")).embed(clip)
    files = check_all(tmp_path, list(mutants(seeds[name], 500, seed=name)))
    for file in files:
        assert file["ok"] == (not failed_checks(file))
        assert all(check["message"].isprintable() for check in file["checks"])
        if file["ok"] and file["evidence"] == "stored_probe":
            assert relative_l2(Encoder(file["path"]).embed(clip), expected) == 0
    assert len({check["id"] for file in files for check in failed_checks(file)}) >= 6


@pytest.mark.slow
def test_a_mutant_of_a_ports_file_gets_a_finding_or_passes(tmp_path):
    for name, seed in port_seeds().items():
        original, *files = check_all(tmp_path, [seed.to_bytes(), *mutants(seed, 150, seed=name)])
        assert original["ok"], failed_checks(original)
        assert all(file["ok"] == (not failed_checks(file)) for file in files)
