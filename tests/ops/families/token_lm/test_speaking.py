"""A token model that has learnt two clips by heart must say them again."""

import numpy as np
import pytest
import soundfile
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationMixin, MimiModel

from tests.ops.families.token_lm.support import save_language_model, save_token_model
from tests.ops.speech_codecs.support import save_codec
from tests.support import SAMPLE_CORPUS, Project, from_the_hub, step
from voxrecipe.ops.speech_codecs.description import describe

pytestmark = pytest.mark.slow
WORDS = {"low": 200, "high": 3000}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("speaking"))
    save_codec("mimi", project.folder / "codec")
    save_language_model(project.folder / "lm")
    (corpus := project.folder / "corpus").mkdir()
    for word, hertz in WORDS.items():
        for copy in range(4):
            tone = 0.5 * np.sin(2 * np.pi * hertz * np.arange(9600) / 24000)
            soundfile.write(corpus / f"{word}{copy}.wav", tone, 24000)
            (corpus / f"{word}{copy}.txt").write_text(word)
    # Its name has it held out, so that the report has a sample to play.
    soundfile.write(corpus / "held-out.wav", tone[:6000], 24000)
    (corpus / "held-out.txt").write_text(word)
    training = {"processes": 1, "lr": 0.01, "max_steps": 150, "schedule": "cosine"}
    project.write(
        step("tokens", "tokenize", data="corpus", tokenizer="codec", num_codebooks=2),
        step(
            "lm",
            "train-ddp",
            task="token-lm",
            model="lm",
            data="${steps.tokens.tokens}",
            **training,
        ),
    )
    project.model = project.run().steps["lm"]["outputs"]["checkpoint"]
    return project


def by_stock_generate(folder, word):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = torch.tensor([tokenizer.encode(f"<s>{word}<|speech_start|>")])
    ids = AutoModelForCausalLM.from_pretrained(folder).generate(prompt, max_new_tokens=40)
    *speech, end = tokenizer.convert_ids_to_tokens(ids[0, prompt.shape[1] :])
    assert end == "<|speech_end|>"
    numbers = [int(token.removeprefix("<|speech_").removesuffix("|>")) for token in speech]
    return torch.tensor(numbers).view(-1, 2).T % 64


def test_speak_gives_what_stock_generate_and_the_codec_give(trained):
    codec, said = MimiModel.from_pretrained(trained.folder / "codec"), []
    for word in WORDS:
        codes = by_stock_generate(trained.model, word)
        real = torch.tensor(soundfile.read(trained.folder / "corpus" / f"{word}0.wav")[0]).float()
        with torch.no_grad():
            assert codes.equal(codec.encode(real[None, None], num_quantizers=2).audio_codes[0])
            expected = codec.decode(codes[None]).audio_values.flatten().numpy()
        expected /= max(1, np.abs(expected).max())
        trained.cli("speak", trained.model, word, "--out", "said.wav")
        samples, rate = soundfile.read(trained.folder / "said.wav")
        assert rate == 24000
        assert samples == pytest.approx(expected, abs=1e-4)
        said.append(samples)
    assert np.abs(said[0] - said[1]).max() > 1e-3


def test_decode_plays_generated_text_and_counts_what_is_no_frame(trained):
    trained.cli("speak", trained.model, "low", "--out", "said.wav")
    frames = by_stock_generate(trained.model, "low").T.tolist()
    speech = "".join(f"<|speech_{a}|><|speech_{64 + b}|>" for a, b in frames)
    text = f"<|speech_1|><|speech_65|><|speech_start|><|speech_2|>{speech}<|speech_end|>\n"
    (trained.folder / "low.txt").write_text(text)
    for maker in (("--model", trained.model), ("--tokenizer", "codec")):
        assert "1 of 11 tokens" in trained.cli("decode", "low.txt", *maker).stderr
        assert len({(trained.folder / f"{name}.wav").read_bytes() for name in ("low", "said")}) == 1
    assert "Give --model or --tokenizer" in trained.cli("decode", "low.txt", expect=2).stderr


def test_a_dialogue_model_answers_a_recording(trained, monkeypatch):
    codec, question = trained.folder / "codec", trained.folder / "corpus" / "high0.wav"
    folder = trained.folder / "dialogue"
    save_token_model(folder, "qwen2", describe(str(codec), codec, 2), "dialogue")
    prompts, generate = [], GenerationMixin.generate

    def watched(model, prompt, **options):
        prompts.append(prompt[0])
        return generate(model, prompt, **options)

    monkeypatch.setattr(GenerationMixin, "generate", watched)
    trained.cli("speak", folder, question, "--out", "reply.wav")
    frames = by_stock_generate(trained.model, "high").T.tolist()
    speech = "".join(f"<|speech_{a}|><|speech_{64 + b}|>" for a, b in frames)
    expected = f"<|user_speech|>{speech}<|speech_end|><|speech_start|>"
    assert AutoTokenizer.from_pretrained(folder).decode(prompts[0]) == expected
    assert soundfile.info(trained.folder / "reply.wav").duration > 0
    assert "Give speak a WAV file" in trained.cli("speak", folder, "low", expect=1).stderr
    assert "only a dialogue model" in trained.cli("speak", trained.model, question, expect=2).stderr


def test_report_plays_a_sample_beside_the_real_clip(trained):
    report = (trained.out / "report.html").read_text()
    assert "Sample 1: real" in report
    assert report.count("<audio") >= 2


def test_evaluate_listens_to_it(trained):
    recognizer = from_the_hub("openai/whisper-tiny")
    options = ("--data", "corpus", "--max-sentences", 2, "--recognizer", recognizer, "--json")
    refusal = trained.cli("evaluate", trained.model, *options, expect=1).stderr
    assert "no sentence is sure to be new to it" in refusal
    (trained.folder / "texts.txt").write_text("low\nhigh\n")
    options += ("--texts", "texts.txt", "--at-most", "wer=0.1")
    result = trained.cli("evaluate", trained.model, *options, expect=1)
    assert sorted(row["text"] for row in result.json["sentences"]) == ["high", "low"]
    assert "its score says little" in result.stderr


def test_evaluate_runs_again_when_the_codec_changes(trained, project):
    (project.folder / "texts.txt").write_text("low\n")
    recognizer = from_the_hub("openai/whisper-tiny")
    settings = {"texts": "texts.txt", "recognizer": recognizer, "at_most": {"wer": 100}}
    project.write(step("score", "evaluate", model=trained.model, **settings))
    project.run()
    assert project.run().steps["score"]["status"] == "cached"
    weights = trained.folder / "codec" / "model.safetensors"
    original = weights.read_bytes()
    weights.write_bytes(b"damaged")
    try:
        assert "cannot be loaded" in project.run(expect=1).stderr
    finally:
        weights.write_bytes(original)


def test_text_model_cannot_speak(trained):
    assert "has learnt no speech tokens" in trained.cli("speak", "lm", "low", expect=1).stderr


def test_published_text_model_starts_near_a_blind_guess(project):
    model = from_the_hub("distilbert/distilgpt2")
    save_codec("mimi", project.folder / "codec", codebook_size=2048)
    short = {"processes": 1, "batch_size": 1, "max_steps": 1, "max_length": 24, "format": "speech"}
    short["optimizer"] = "adafactor"  # Only the start is judged, and Aurora's step is slow here.
    project.write(
        step("tokens", "tokenize", data=SAMPLE_CORPUS / "en-us-male", tokenizer="codec"),
        step("lm", "optimize", checkpoint=model, data="${steps.tokens.tokens}", **short),
    )
    assert project.run().steps["lm"]["metrics"]["perplexity_before"] < 3 * 2048
