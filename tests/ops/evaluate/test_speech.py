"""`evaluate` on voices, with published recognizers."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

from tests.ops.training.support import needs_coqui
from tests.support import SAMPLE_CORPUS, from_the_hub, step
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.ops.listening.recognition import Recognizer
from voxrecipe.ops.training.provenance import Provenance, Sentences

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


def as_if_tuned(project, voice, provenance):
    """A published voice, with the record that `export` gives a tuned one."""
    (model := project.folder / "tuned.onnx").symlink_to(voice)
    described = json.loads(Path(f"{voice}.json").read_text("utf-8"))
    described["voxrecipe"] = {"provenance": msgspec.to_builtins(provenance)} if provenance else {}
    Path(f"{model}.json").write_text(json.dumps(described))
    return model


def short_clips(project, data, text_by=None):
    """Three real clips. Gives their transcripts."""
    clips = [read_corpus(data / "ljspeech").clips[index] for index in (1, 7, 12)]
    (folder := project.folder / "corpus").mkdir(exist_ok=True)
    rows = [
        {
            "id": clip.id,
            "audio": shutil.copy(clip.audio, folder),
            "text": clip.text,
            "text_by": text_by,
        }
        for clip in clips
    ]
    (folder / "manifest.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return [clip.text for clip in clips]


def report_of(found):
    return json.loads(Path(found["outputs"]["report"]).read_text())


def test_voice_that_has_lost_its_words_fails_unless_the_recipe_accepts_that(
    project, piper, untrained, whisper
):
    settings = {"texts": "texts.txt", "recognizer": whisper}
    project.write(
        step("good", "evaluate", model=piper, at_most={"wer": 0.1}, **settings),
        step("bad", "evaluate", model=untrained, baseline=piper, junit="bad.xml", **settings),
    )
    good, bad = project.run(expect=1).steps.values()
    assert (good["status"], good["metrics"]["words"], good["warnings"]) == ("ran", 11, [])
    assert good["metrics"]["real_time_factor"] > 0
    assert "through ONNX Runtime" in good["summary"] and "likeness not measured" in good["summary"]
    assert (bad["status"], bad["metrics"]["wer"] > 0.8) == ("failed", True)
    assert bad["metrics"]["baseline_wer"] == good["metrics"]["wer"]
    assert bad["metrics"]["quality"] + 0.5 < bad["metrics"]["baseline_quality"]
    assert "to keep its baseline's words" in bad["error"] and "at_most.wer" in bad["error"]
    assert "hardly intelligible" in bad["warnings"][-1]
    assert "<failure" in (project.folder / "bad.xml").read_text()
    assert (project.out / "report.html").read_text().count("<audio") == 2 + 2 * 2

    project.write(step("bad", "evaluate", model=untrained, **settings))
    assert "at most 0.5 to be intelligible" in project.run(expect=1).steps["bad"]["error"]
    project.write(step("bad", "evaluate", model=untrained, at_most={"wer": 100}, **settings))
    project.run()


def test_tuned_voice_reads_new_sentences_beside_its_base_and_the_speaker(
    project, piper, whisper, data, monkeypatch
):
    trained, *held_out = short_clips(project, data)
    base = "hf://rhasspy/piper-voices/en_US-john-medium"
    model = as_if_tuned(project, piper, Provenance(Sentences.of([trained]), base))
    settings = {"data": "corpus", "recognizer": whisper, "max_sentences": 3}
    settings["speaker_encoder"] = data / "models" / "campplus.onnx"
    project.write(step("score", "evaluate", model=model, **settings))
    found = project.run().steps["score"]
    metrics, report = found["metrics"], report_of(found)
    spoken = {row["text"] for row in report["sentences"]}
    assert spoken == {*held_out, "Please close the window before you leave."}

    pairs = [
        [" ".join(re.findall("[a-z]+", row[side].lower())) for side in ("text", "heard")]
        for row in report["sentences"]
    ]
    wrong = sum(edits(text.split(), heard.split()) for text, heard in pairs)
    assert metrics["wer"] == pytest.approx(wrong / metrics["words"])
    letters = sum(len(text) for text, _ in pairs)
    assert metrics["cer"] == pytest.approx(sum(edits(*pair) for pair in pairs) / letters)
    assert (metrics["sentences"], metrics["recordings"]) == (3, 3)
    assert max(metrics["recordings_wer"], metrics["baseline_wer"]) < 0.3
    assert metrics["baseline_likeness"] + 0.1 < metrics["likeness"]
    assert metrics["baseline_likeness"] + 0.1 < metrics["recordings_likeness"]
    assert all(3 < metrics[f"{who}quality"] < 5 for who in ("", "baseline_", "recordings_"))
    assert len(report["intervals"]) == 12
    assert all(
        low <= metrics[name] <= high > low for name, (low, high) in report["intervals"].items()
    )
    page = (project.out / "report.html").read_text()
    assert all(f"The worst sentence: {who}" in page for who in ("baseline", "real speaker"))
    assert project.run().steps["score"]["status"] == "cached"

    # The other way round. The recordings are not heard again, and trained texts may be asked for.
    transcribe, heard = Recognizer.transcribe, []
    monkeypatch.setattr(
        Recognizer, "transcribe", lambda self, clips: heard.extend(clips) or transcribe(self, clips)
    )
    (project.folder / "texts.txt").write_text(trained)
    settings |= {"texts": "texts.txt", "baseline": model}
    project.write(step("score", "evaluate", model=base, **settings))
    assert "to be as like the speaker as its baseline" in project.run(expect=1).stderr
    assert len(heard) == 2


def test_what_cannot_be_measured_is_said_and_tried_again(
    project, piper, whisper, data, monkeypatch
):
    monkeypatch.setattr("voxrecipe.ops.families.embedders.DEFAULT_SPEAKER_ENCODER", "hf://none")
    short_clips(project, data, text_by=whisper.name)
    model = as_if_tuned(project, piper, Provenance(Sentences.of([]), "sha256:0"))
    settings = {"data": "corpus", "recognizer": whisper, "max_sentences": 1}
    project.write(step("score", "evaluate", model=model, **settings))
    found = project.run().steps["score"]
    assert not found["metrics"].keys() & {"likeness", "baseline_wer", "recordings_wer"}
    assert "recordings_quality" in found["metrics"]
    assert "likeness is not measured" in found["warnings"][0]
    assert "there is no baseline" in found["warnings"][1]
    assert project.run().steps["score"]["status"] == "ran"


def test_voice_of_a_release_reads_no_transcript(project, piper, whisper, data):
    short_clips(project, data)
    command = (
        "evaluate",
        as_if_tuned(project, piper, None),
        "--data",
        "corpus",
        "--language",
        "de",
    )
    refusal = project.cli(*command, "--recognizer", whisper, expect=1).stderr
    assert "no sentence is sure to be new to it" in refusal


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
    command += ("--at-most", "wer=100")

    def speakers(*options):
        return sorted(row["speaker"] for row in project.cli(*command, *options).json["sentences"])

    assert (speakers(), speakers("--speaker", "b")) == (["a", "b"], ["b", "b"])
    assert 'has no speaker "c"' in project.cli(*command, "--speaker", "c", expect=1).stderr


def test_likeness_needs_recordings_and_an_encoder(project, untrained):
    gate = {"model": untrained, "data": SAMPLE_CORPUS, "at_least": {"likeness": 0.5}}
    for more, message in (
        ({"data": None}, "needs the real recordings"),
        ({"speaker_encoder": "new"}, "VITS voice"),
    ):
        project.write(step("score", "evaluate", **gate | more))
        assert message in project.cli("validate", project.recipe, expect=2).stderr
