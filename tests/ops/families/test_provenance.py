"""What a model remembers of its training, as `evaluate` is told it."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.ops.families.vits.support import edit_json, save_voice, write_corpus
from tests.ops.training.support import needs_coqui
from tests.support import step
from voxrecipe.ops import families
from voxrecipe.ops.families.scoring import SpeakerOptions
from voxrecipe.ops.training.provenance import Sentences, locate_base


def speaker_of(model):
    options, console = SpeakerOptions(str(model), None, 0), SimpleNamespace(warn=print, say=print)
    return families.family_of(str(model)).speaker(options, console, None)


def test_every_trained_sentence_is_known_and_hardly_any_other():
    known = Sentences.of(f"Sentence {n}." for n in range(1000)) | Sentences.of(["Бугун ҳаво яхши"])
    assert all(f"sentence, {n}" in known for n in range(1000))
    assert "бугун ҳаво яхши!" in known
    assert sum(f"Sentence {n}." in known for n in range(1000, 11000)) < 20


@pytest.mark.slow
@needs_coqui
def test_a_tuned_voice_knows_its_sentences_and_its_base_and_tells_neither(project):
    base = project.folder / "secret-folder" / "base"
    save_voice(base, "abcdefghijklmnopqrstuvwxyz .", languages=["en"])
    assert "never said" in speaker_of(base).trained_on  # As a release saved it: nobody knows.
    (base / "voxrecipe.json").unlink()
    assert speaker_of(base).trained_on is None

    write_corpus(project.folder / "corpus", (1, 22050, "My 2 secrets."), (1, 22050, "Hidden."))
    tuning = {"processes": 1, "max_steps": 1, "batch_size": 1, "held_out": 0}
    project.write(
        step("audio", "resample", input="corpus", language="en"),
        step("tune", "optimize", checkpoint=base, data="${steps.audio.dataset}", **tuning),
        step("onnx", "export", checkpoint="${steps.tune.checkpoint}"),
    )
    steps = project.run().steps
    checkpoint = Path(steps["tune"]["outputs"]["checkpoint"])
    exported = Path(steps["onnx"]["outputs"]["model"])
    beside = exported.with_name(f"{exported.name}.json")
    for model, record in ((checkpoint, checkpoint / "voxrecipe.json"), (exported, beside)):
        speaker = speaker_of(model)
        asked = ("my 2 secrets", "My two secrets.", "hidden", "My three secrets.")
        assert [text in speaker.trained_on for text in asked] == [True, True, True, False]
        assert locate_base(speaker.base) == str(base)
        assert "secret" not in json.dumps(json.loads(record.read_text("utf-8")))
    assert "secret" not in (checkpoint / "config.json").read_text("utf-8")

    (base / "model.pth").write_bytes(b"another voice")
    assert locate_base(speaker.base) is None
    edit_json(beside, lambda content: content["voxrecipe"].pop("provenance"))
    assert "never said" in speaker_of(exported).trained_on
