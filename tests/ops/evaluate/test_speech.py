"""`evaluate` on voices, with published recognizers."""

import json
from pathlib import Path

import pytest

from tests.ops.training.support import needs_coqui
from tests.support import SAMPLE_CORPUS, from_the_hub, step
from voxrecipe.ops.listening.recognition import comparable

pytestmark = [pytest.mark.slow, needs_coqui]

SENTENCES = "The weather is fine today.\n\nShe bought 3 books about music.\n"
LETTERS = "abcdefghijklmnopqrstuvwxyz .,"


@pytest.fixture(scope="module")
def whisper():
    return from_the_hub("openai/whisper-tiny")


@pytest.fixture(scope="module")
def piper(espeak):
    folder = from_the_hub("rhasspy/piper-voices", ["en/en_US/ljspeech/medium/*.onnx*"])
    return next(folder.rglob("en_US-ljspeech-medium.onnx"))


@pytest.fixture
def untrained(project):
    from tests.ops.families.vits.support import save_voice

    rules = {"language": "en"}
    save_voice(project.folder / "new", LETTERS, languages=["en"], speakers=["a", "b"], rules=rules)
    (project.folder / "texts.txt").write_text(SENTENCES)
    return "new"


def edits(reference, hypothesis):
    """Levenshtein's distance, as the oracle for the error rates."""
    row = list(range(len(hypothesis) + 1))
    for i, wanted in enumerate(reference, 1):
        above, row = row, [i]
        for j, found in enumerate(hypothesis, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (wanted != found)))
    return row[-1]


def test_published_voice_passes_the_gate_that_an_untrained_one_fails(
    project, piper, untrained, whisper
):
    gate = {"texts": "texts.txt", "recognizer": whisper, "at_most": {"wer": 0.1}}
    project.write(
        step("good", "evaluate", model=piper, **gate),
        step("bad", "evaluate", model=untrained, **gate),
    )
    good, bad = project.run(expect=1).steps.values()
    assert (good["status"], good["metrics"]["words"], good["warnings"]) == ("ran", 11, [])
    assert good["metrics"]["real_time_factor"] > 0
    assert "through ONNX Runtime" in good["summary"]
    assert (bad["status"], bad["metrics"]["wer"] > 0.8) == ("failed", True)
    assert "hardly intelligible" in bad["warnings"][-1]
    assert (project.out / "report.html").read_text().count("<audio") == 4


def test_rates_baseline_and_likeness_on_real_recordings(project, piper, whisper, data):
    encoder = data / "golden" / "ecapa"
    settings = {"data": data / "ljspeech", "recognizer": whisper, "max_sentences": 3}
    project.write(step("score", "evaluate", model=piper, speaker_encoder=encoder, **settings))
    found = project.run().steps["score"]
    metrics, rows = found["metrics"], json.loads(Path(found["outputs"]["report"]).read_text())
    pairs = [[comparable(r[side], "en") for side in ("text", "heard")] for r in rows["sentences"]]
    wrong = sum(edits(text.split(), heard.split()) for text, heard in pairs)
    assert metrics["wer"] == pytest.approx(wrong / metrics["words"])
    letters = sum(len(text) for text, _ in pairs)
    assert metrics["cer"] == pytest.approx(sum(edits(*pair) for pair in pairs) / letters)
    assert (metrics["sentences"], metrics["recordings"]) == (3, 3)
    assert metrics["recordings_wer"] < 0.2

    others = {**settings, "data": data / "librispeech" / "test" / "3005", "texts": "texts.txt"}
    (project.folder / "texts.txt").write_text(SENTENCES)
    project.write(step("score", "evaluate", model=piper, speaker_encoder=encoder, **others))
    stranger = project.run().steps["score"]["metrics"]
    assert stranger["likeness"] < min(metrics["likeness"], stranger["recordings_likeness"])
    assert "recordings_wer" not in stranger


def test_ctc_model_listens_and_refuses_letters_that_it_lacks(project, piper):
    command = ("evaluate", piper, "--texts", "texts.txt", "--json", "--recognizer")
    command += (from_the_hub("facebook/wav2vec2-base-960h"),)
    (project.folder / "texts.txt").write_text(SENTENCES)
    assert project.cli(*command).json["metrics"]["cer"] < 0.15
    (project.folder / "texts.txt").write_text("Бугун ҳаво яхши.", "utf-8")
    assert "cannot write the letters у б г" in project.cli(*command, expect=1).stderr


@pytest.mark.parametrize(
    ("options", "texts", "message"),
    [
        (["--language", "xh"], SENTENCES, 'does not know the language "xh"'),
        ([], "Good.\n---\n", "texts.txt:2: holds no word to speak"),
        ([], " \n", "texts.txt: is empty"),
    ],
)
def test_bad_input_is_refused_before_the_voice_loads(
    project, untrained, whisper, options, texts, message
):
    (project.folder / untrained / "model.pth").write_bytes(b"not weights")
    (project.folder / "texts.txt").write_text(texts)
    command = ("evaluate", untrained, "--texts", "texts.txt", "--recognizer", whisper)
    assert message in project.cli(*command, *options, expect=1).stderr


def test_speakers_take_turns_unless_one_is_chosen(project, untrained, whisper):
    command = ("evaluate", untrained, "--texts", "texts.txt", "--recognizer", whisper, "--json")

    def speakers(*options):
        return sorted(row["speaker"] for row in project.cli(*command, *options).json["sentences"])

    assert (speakers(), speakers("--speaker", "b")) == (["a", "b"], ["b", "b"])
    assert 'has no speaker "c"' in project.cli(*command, "--speaker", "c", expect=1).stderr


def test_likeness_needs_an_encoder(project, untrained):
    gate = {"model": untrained, "data": SAMPLE_CORPUS, "at_least": {"likeness": 0.5}}
    for more, message in (
        ({}, "needs a speaker_encoder"),
        ({"speaker_encoder": "new"}, "VITS voice"),
    ):
        project.write(step("score", "evaluate", **gate, **more))
        assert message in project.cli("validate", project.recipe, expect=2).stderr
