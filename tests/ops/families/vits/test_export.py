"""An exported voice says in stock Piper and stock sherpa-onnx what it says in PyTorch."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.ops.families.vits.support import (
    distance,
    export,
    save_voice,
    through_coqui,
    through_piper,
    through_sherpa,
    through_speak,
)
from tests.ops.training.support import needs_coqui
from tests.support import step

pytestmark = [pytest.mark.slow, needs_coqui]

LATIN = "abcdefghijklmnopqrstuvxyz', .!?"
VOICES = {
    "cyrillic": (
        {"alphabet": "абвгдезийклмнорстуўёқҳ, ."},
        {"Ўзбек ЙЎЛИ; ёз-қиш  ": "ўзбек йўли, ёз қи", "й": "й"},
    ),
    "latin": (
        {"alphabet": LATIN, "rules": {"language": "uz"}},
        {
            " Oʻzbekiston  GO’ZAL (o`lka)": "o'zbekiston go'zal o'lka",
            "Ўзбек чойи, шаҳар": "o'zbek choyi, shahar",
            "Narxi 150 so'm": "narxi bir besh nol so'm",
            "salom dunyo " * 30: "salom dunyo " * 30,
        },
    ),
    "three speakers": ({"alphabet": LATIN, "speakers": ["a", "b", "c"]}, {"Salom": "salom"}),
    "one named speaker": ({"alphabet": LATIN, "speakers": ["a"]}, {"Salom": "salom"}),
    "two marks, no blanks": (
        {"alphabet": "vitẹệe ", "add_blank": False, "use_sdp": False},
        {"VIỆT vẹt": "việt vẹt"},
    ),
}


@pytest.mark.parametrize("name", VOICES)
def test_pytorch_piper_and_sherpa_agree(project, name):
    settings, texts = VOICES[name]
    model = save_voice(project.folder / "voice", **settings)
    file = export("voice", project.folder)
    for speaker in range(len(settings.get("speakers", ()))) or [None]:
        for typed, as_trained in texts.items():
            expected = through_coqui(model, as_trained, speaker)
            assert distance(through_piper(file, typed, speaker), expected) < 1e-4
            assert distance(through_sherpa(file, typed, speaker), expected) < 1e-4
    assert np.isfinite(through_piper(file, " 中 ")).all()  # Nothing of it is in the alphabet.
    assert "sherpa-onnx" in project.cli("verify", file, "--checkpoint", "voice", "--strict").stdout


def test_smaller_files_speak_and_speak_says_what_the_runtimes_do(project):
    model = save_voice(project.folder / "voice", LATIN, rules={"language": "uz"})
    expected, sizes = through_coqui(model, "bir ikki"), {}
    for dtype in ("f32", "f16", "int8"):
        file = export("voice", project.folder, dtype=dtype)
        sizes[dtype] = file.stat().st_size
        assert "OK" in project.cli("verify", file, "--checkpoint", "voice").stdout
        if dtype != "int8":
            assert distance(through_speak(project, file, "12"), expected) < 0.02
    assert sizes["f32"] > sizes["f16"] > sizes["int8"]
    assert "U+04A3" in project.cli("speak", file, "bir ң").stderr
    assert "Give the checkpoint" in export_error(project, file)


def export_error(project, checkpoint, expect=1, **params):
    project.write(step("again", "export", checkpoint=checkpoint, **params))
    return project.run(expect=expect).stderr


def test_the_file_is_named_as_the_step_runs_and_stays_cached(project):
    save_voice(project.folder / "voice", LATIN, use_sdp=False)  # It exports in half the time.
    project.write(
        step("onnx", "export", checkpoint="voice"),
        step("check", "verify", model="${steps.onnx.model}"),
    )
    first = project.run().steps["onnx"]
    file = Path(first["outputs"]["model"])
    assert (first["params"]["format"], first["params"]["dtype"]) == ("onnx", "f32")
    assert {each.name for each in file.parent.iterdir()} == {
        "model.onnx",
        "model.onnx.json",
        "tokens.txt",
        "MODEL_CARD",
    }
    assert {each["status"] for each in project.run("--locked").steps.values()} == {"cached"}
    project.cli("clean", project.recipe)

    content = file.read_bytes()
    file.with_name("tokens.txt").unlink()
    again = project.run().steps
    assert again["onnx"]["reasons"] == ["output model has lost 1 of its files"]
    assert (file.read_bytes(), again["check"]["status"]) == (content, "cached")
    assert project.run("--set=onnx.dtype=f16").steps["onnx"]["status"] == "ran"
    assert project.run().steps["onnx"]["restored_from"] == "retired"

    ended = project.cli("run", project.recipe).stdout
    assert "piper --model " in ended and "voice/model.onnx --output-file" in ended

    renamed = Path(project.run("--set=onnx.name=my-own-voice").steps["onnx"]["outputs"]["model"])
    assert json.loads(Path(f"{renamed}.json").read_text())["language"]["code"] == "uz"
    assert (
        [each.name for each in file.parent.glob("*.onnx")]
        == [renamed.name]
        == ["my-own-voice.onnx"]
    )
    assert "takes dtype f32 or f16 or int8" in export_error(project, "voice", 2, dtype="q8_0")


def test_one_language_of_several_is_exported(project):
    model = save_voice(project.folder / "voice", LATIN, languages=["en", "uz"])
    assert "one of this voice's: en, uz" in export_error(project, "voice")
    file = export("voice", project.folder, language="uz")
    expected = through_coqui(model, "salom", language=1)
    assert distance(through_piper(file, "salom"), expected) < 1e-4
    assert not np.array_equal(expected, through_coqui(model, "salom", language=0))
    assert json.loads(Path(f"{file}.json").read_text())["language"]["code"] == "uz"
    project.cli("verify", file, "--checkpoint", "voice")
