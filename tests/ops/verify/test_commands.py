from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile

from tests.cpp_check.encoders import noise, random_weights, save_checkpoint
from tests.cpp_check.faults import FAULTS
from tests.cpp_check.gguf_writer import File, Tensor, Type
from tests.support import SAMPLE_CORPUS
from voxrecipe.cpp_check import Encoder


def broken(small, path, name):
    file = File.foreign(small.weights)
    FAULTS[name].apply(file)
    return file.write(path)


def test_verify_reports_each_file_and_fails_if_one_does(small, project):
    bad = broken(small, project.folder / "bad.gguf", "square weight transposed")
    result = project.cli(
        "verify", small.paths["f16"], bad, "--checkpoint", small.checkpoint, "--json", expect=1
    ).json
    assert [result["ok"], *(file["ok"] for file in result["files"])] == [False, True, False]
    failures = [check for check in result["files"][1]["checks"] if check["status"] == "fail"]
    assert [(check["id"], check["subject"]) for check in failures] == [
        ("checkpoint.values", "blocks.2.tdnn1.conv.weight"),
        ("parity.layer", "blocks.2"),
    ]
    assert set(failures[0]) == {"id", "status", "subject", "message"}


def test_the_wrong_checkpoint_fails_without_flooding_the_terminal(small, project):
    other = save_checkpoint(project.folder / "other", random_weights(seed=1))
    lines = project.cli("verify", small.paths["f16"], "--checkpoint", other, expect=1).stdout
    assert "FAIL checkpoint.model: 76 of the file's 76 tensors" in lines
    assert len(lines.splitlines()) == 3


def test_verify_compares_on_the_users_audio(small, project):
    options = ["--checkpoint", small.checkpoint, "--audio", SAMPLE_CORPUS, "--json"]
    (file,) = project.cli("verify", small.paths["f32"], *options).json["files"]
    assert any(".flac" in check["message"] for check in file["checks"])

    soundfile.write(project.folder / "short.wav", noise(100), 24000)
    options[3] = "short.wav"
    refusal = project.cli("verify", small.paths["f32"], *options, expect=1).stderr
    assert "short.wav: has 100 samples" in refusal


@pytest.mark.parametrize("strict", [False, True])
def test_junit_counts_warnings_only_when_strict(small, project, strict):
    path = broken(small, project.folder / "warns.gguf", "bias zeroed")
    options = ["--strict"] if strict else []
    project.cli("verify", path, "--junit", "out/verify.xml", *options, expect=int(strict))
    (suite,) = ElementTree.parse(project.folder / "out" / "verify.xml").getroot()
    failed = [case.get("name") for case in suite if case.find("failure") is not None]
    assert failed == (["tensor.constant blocks.3.tdnn2.conv.bias"] if strict else [])
    assert (suite.get("tests"), suite.get("failures")) == (str(len(suite)), str(len(failed)))


@pytest.mark.parametrize("mistake", [["absent.gguf"], ["--checkpoint", "damaged.pt"]])
def test_a_verify_that_fails_leaves_no_earlier_junit(small, project, mistake):
    (project.folder / "damaged.pt").write_bytes(b"not weights")
    project.cli("verify", small.paths["f16"], "--junit", report := project.folder / "verify.xml")
    assert report.exists()
    assert project.cli(
        "verify", small.paths["f16"], *mistake, "--junit", report, expect=None
    ).status
    assert not report.exists()


def test_a_verify_that_fails_deletes_no_file_of_the_users(project):
    (notes := project.folder / "notes.xml").write_text("<notes/>")
    project.cli("verify", "absent.gguf", "--junit", notes, expect=2)
    assert notes.read_text() == "<notes/>"


def test_names_in_a_file_and_of_it_stay_text(small, project):
    file = File.foreign(small.weights)
    file.tensors['<a>&"\x1b[2J\udcff\n'] = Tensor.of(np.arange(4.0), Type.F32)
    path = file.write(project.folder / "\x1b[31m<\udcfe>.gguf")
    shown = project.cli("verify", path, "--junit", "verify.xml", expect=1).stdout
    name = r'<a>&"\x1b[2J\xff\x0a'
    assert name in shown and "\x1b" not in shown
    cases = ElementTree.parse(project.folder / "verify.xml").iter("testcase")
    assert f"tensor.unknown {name}" in [case.get("name") for case in cases]
    assert project.cli("verify", path, "--json", expect=1).json["files"][0]["path"] == str(path)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["absent.gguf"], "absent.gguf does not exist"),
        (["--checkpoint", "runs/absent.pt"], "absent.pt does not exist"),
        (["--checkpoint", ""], "empty"),
        (["--audio", SAMPLE_CORPUS], "needs the checkpoint"),
        (["--max-error", "0"], "above 0"),
        (["--junit", "other.gguf"], "report to write"),
        (["--junit", "."], "cannot write"),
    ],
)
def test_a_bad_verify_command_exits_2(small, project, args, words):
    assert words in project.cli("verify", small.paths["f16"], *args, expect=2).stderr


def test_embed_prints_what_the_api_gives(small, project):
    model, clip = small.paths["f16"], noise(5000)
    soundfile.write(project.folder / "a.wav", np.stack([clip, clip], 1), 24000, "FLOAT")
    expected = Encoder(model).embed(clip)

    (result,) = project.cli("embed", model, "a.wav", "--json", "--threads", 1).json
    assert result["path"] == "a.wav"
    np.testing.assert_array_equal(np.float32(result["embedding"]), expected)
    path, numbers = project.cli("embed", model, "a.wav", "--threads", 1).stdout.split("\t")
    assert (path, [float(n) for n in numbers.split()]) == ("a.wav", result["embedding"])


def test_embed_finishes_the_good_clips_and_names_the_bad(small, project):
    clips = project.folder / "clips"
    clips.mkdir()
    (clips / "a.wav").write_text("no audio")
    soundfile.write(clips / "b.wav", noise(100), 24000)
    # Long enough only once it is resampled.
    soundfile.write(clips / "c.FLAC", noise(500), 8000)
    result = project.cli("embed", small.paths["f16"], "clips", "--json", "--threads", 1, expect=1)
    assert [entry["path"] for entry in result.json] == ["clips/c.FLAC"]
    assert "a.wav" in result.stderr and "b.wav: the audio has 100 samples" in result.stderr


def test_embed_refuses_a_model_that_fails(small, project):
    path = broken(small, project.folder / "bad.gguf", "NaN")
    assert "tensor.finite fc.bias" in project.cli("embed", path, SAMPLE_CORPUS, expect=1).stderr


def test_a_name_that_xml_cannot_hold_is_spelt_out(small, project):
    path = small.files["f16"].write(project.folder / "a\ufffe\uffff.gguf")
    project.cli("verify", path.name, "--junit", "verify.xml")
    (suite,) = ElementTree.parse(project.folder / "verify.xml").getroot()
    assert suite.get("name") == r"a\ufffe\uffff.gguf"


def test_embed_keeps_a_clip_to_one_line(small, project):
    soundfile.write(project.folder / "a\nb\tc\u2028.wav", noise(5000), 24000)
    (line,) = project.cli("embed", small.paths["f16"], ".", "--threads", 1).stdout.splitlines()
    name, _ = line.split("\t")
    assert name == r"./a\nb\tc\u2028.wav"


def test_embed_writes_a_raw_vector(small, project):
    model = small.paths["f16"]
    soundfile.write(project.folder / "a.wav", noise(5000), 24000, "FLOAT")
    project.cli("embed", model, "a.wav", "--raw", "voices/a.spk", "--threads", 1)
    written = np.fromfile(project.folder / "voices" / "a.spk", "<f4")
    np.testing.assert_array_equal(written, Encoder(model).embed(noise(5000)))

    assert "2 clips" in project.cli("embed", model, "a.wav", "a.wav", "--raw", "b", expect=2).stderr
    assert "to write" in project.cli("embed", model, "--raw", "a.wav", "a.wav", expect=2).stderr
