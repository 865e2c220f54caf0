"""A phoneme voice is trained on, and speaks, what stock Piper sends."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.ops.families.vits.support import (
    edit_json,
    export,
    save_voice,
    through_piper,
    through_sherpa,
    through_speak,
    write_corpus,
)
from tests.ops.training.support import needs_coqui
from tests.support import step

pytestmark = [pytest.mark.slow, needs_coqui]

TEXTS = {
    "ar": "ذهب الولد إلى المدرسة، ثم عاد. هل رأيته؟",
    "cmn": "今天天气很好，我们去公园。你来吗？",
    "de": "Er ging durch den Wald, z. B. am 3. Mai. Warum?",
    "en-us": "Buy more, e.g. bread — or rice. It costs $3.50!",
    "es": "¿Dónde está el niño? Aquí; con su perro.",
    "fa": "امروز هوا خوب است، نه؟",
    "fr": "Les enfants ont mangé : « très bien ». Et vous ?",
    "hi": "आज मौसम अच्छा है। क्या आप आएँगे?",
    "ru": "Ещё чаю? Нет, спасибо…",
    "uz": "Choy iching, o'g'lim. Qachon kelasiz?",
}
QUIET = {"inference_noise_scale": 0, "inference_noise_scale_dp": 0}


def piper_sends(text, voice):
    from piper import PiperVoice
    from piper.config import PiperConfig

    described = {"audio": {"sample_rate": 1}, "espeak": {"voice": voice}, "phoneme_id_map": {}}
    config = PiperConfig.from_dict(described | {"num_symbols": 1, "num_speakers": 1})
    return ["".join(each) for each in PiperVoice(None, config).phonemize(text)]


@pytest.mark.parametrize("language", TEXTS)
def test_the_phonemes_are_pipers(language):
    from voxrecipe.ops.families.vits import config as coqui

    config = coqui.new_config()
    phonemes = {"use_phonemes": True, "phonemizer": "piper", "phoneme_language": language}
    coqui.apply(config, phonemes | {"text_cleaner": None})
    found = coqui.sentences_of(TEXTS[language], coqui.tokenizer_of(config), language)
    assert found == piper_sends(TEXTS[language], language)
    assert "??" not in "".join(found)


def test_a_voice_trains_on_them_and_both_runtimes_speak_it(project):
    text = "Choy iching, o'g'lim. Qachon kelasiz?"
    corpus = write_corpus(project.folder / "corpus", (2, 22050, text))
    model = {"preset": "tiny", "use_phonemes": True, "phoneme_language": "uz"} | QUIET
    short = {"batch_size": 1, "max_steps": 1, "held_out": 0}
    trained = "${steps.train.checkpoint}"
    project.write(
        step("train", "train-ddp", task="vits", data=corpus, model=model, **short),
        step("onnx", "export", checkpoint=trained),
        step("check", "verify", model="${steps.onnx.model}", checkpoint=trained, strict=True),
    )
    steps = project.run().steps
    checkpoint = steps["train"]["outputs"]["checkpoint"]
    file = Path(steps["onnx"]["outputs"]["model"])
    config = json.loads(Path(checkpoint, "config.json").read_text())
    assert set(config["characters"]["characters"]) == set("".join(piper_sends(text, "uz")))
    assert config["phonemizer"] == "espeak"  # Coqui's own command must load it.
    expected = through_piper(file, text)
    for each in (checkpoint, file):
        assert np.abs(through_speak(project, each, text) - expected).max() < 1e-3

    card = file.with_name("MODEL_CARD").read_text()
    assert "phonemes of: piper-tts 1." in card and "Send text in Latin letters" in card
    assert "no lexicon.txt is written" in steps["onnx"]["warnings"][0]
    for shared in file.parent.iterdir():
        assert shared.name != "lexicon.txt" and b"iching" not in shared.read_bytes()

    edit_json(Path(f"{file}.json"), lambda content: content["espeak"].update(voice="tr"))
    said = project.cli("verify", file, "--checkpoint", checkpoint, expect=1).stdout
    assert "FAIL piper.phonemes" in said

    (project.folder / "more.txt").write_text("Qachon choy, oʻrik!", "utf-8-sig")
    file = export(checkpoint, project.folder, words="more.txt")
    lines = file.with_name("lexicon.txt").read_text().splitlines()
    words = {line.partition(" || ")[0] for line in lines}
    assert {"choy", "o'rik", "o’rik"} <= words and "iching" not in words
    known = through_piper(file, "Qachon choy?")
    assert np.abs(through_sherpa(file, "Qachon choy?") - known).max() < 1e-4
    assert np.abs(through_sherpa(file, "Qachon olma choy?") - known).max() < 1e-4


def test_a_checkpoint_tuned_on_the_system_s_phonemes_keeps_them(project, espeak):
    from voxrecipe.ops.families.vits.sources import find_voice
    from voxrecipe.ops.families.vits.voice import spell

    command = [espeak, "-q", "--ipa", "-v", "de", "durch"]
    phonemes = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    settings = {"use_phonemes": True, "phonemizer": "espeak", "phoneme_language": "de"}
    alphabet = {*phonemes, *piper_sends("durch", "de")[0]}
    model = save_voice(project.folder / "voice", alphabet, text_cleaner=None, **settings)
    loaded = find_voice(str(project.folder / "voice")).for_speaking()
    expected = model.tokenizer.intersperse_blank_char(model.tokenizer.encode(phonemes))
    assert spell("durch", None, loaded, pytest.fail) == [expected]
