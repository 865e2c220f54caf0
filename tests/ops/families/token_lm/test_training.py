import math
from pathlib import Path

import msgspec
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.ops.families.token_lm.support import (
    SPEECH,
    published_kind_of_tokenizer,
    save_language_model,
    save_token_model,
    token_clip,
)
from tests.ops.speech_codecs.support import save_codec
from tests.ops.training.support import saved
from tests.support import ROOT, step
from voxrecipe.ops.checkpoint import CheckpointInfo, write_info
from voxrecipe.ops.speech_codecs.token_set import write_token_set
from voxrecipe.ops.training.plan import split

pytestmark = pytest.mark.slow


def counting(start, frames):
    return [[(start + frame) % 16 for frame in range(frames)], [start % 16] * frames]


@pytest.fixture
def dialogues(project):
    """Each reply repeats its question, so there is something to learn."""
    clips = []
    for n in range(24):
        codes = counting(n % 3, 3 + n % 4)
        clips.append(token_clip(project.folder, f"q{n}", codes))
        clips.append(token_clip(project.folder, f"r{n}", codes, reply_to=f"q{n}"))
    write_token_set(project.folder / "tokens", SPEECH, clips)
    save_language_model(project.folder / "lm", tie_word_embeddings=True)
    return clips


def held_out(dialogues):
    """A reply has its question's tokens, and each question is there twice."""
    return split(dialogues[1::2], 0.25, lambda each: each.reply_to, lambda each: each.digest)[1]


def train(**changes):
    settings = {"task": "token-lm", "data": "tokens", "model": "lm", "max_steps": 30}
    return step("train", "train-ddp", **settings | changes)


def reply_perplexity(folder, replies):
    """By transformers' own loss, on sequences spelled out as the manual describes them."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    total = count = 0
    for reply in replies:
        frames = torch.load(reply.tokens).T.tolist()
        speech = "".join(f"<|speech_{a}|><|speech_{16 + b}|>" for a, b in frames) + "<|speech_end|>"
        ids = torch.tensor(
            [tokenizer.encode(f"<s><|user_speech|>{speech}<|speech_start|>{speech}")]
        )
        labels, learned = ids.clone(), 2 * len(frames) + 1
        labels[0, :-learned] = -100
        total += model(ids, labels=labels).loss.item() * learned
        count += learned
    return math.exp(total / count)


def test_two_ranks_learn_replies_and_resume(project, dialogues):
    settings = {"processes": 2, "device": "cpu", "batch_size": 2, "lr": 0.01, "held_out": 0.25}
    project.write(train(**settings))
    first = project.run().steps["train"]["metrics"]
    assert (first["format"], first["examples"], first["truncated"]) == ("dialogue", 24, 0)
    assert first["ranks_in_sync"]
    assert first["perplexity_after"] < 0.8 * first["perplexity_before"]

    project.write(train(**settings, max_steps=32))
    result = project.run().steps["train"]
    assert result["metrics"]["resumed_from"] == 30
    assert result["metrics"]["perplexity_after"] < 0.8 * first["perplexity_before"]
    expected = reply_perplexity(result["outputs"]["checkpoint"], held_out(dialogues))
    assert result["metrics"]["perplexity_after"] == pytest.approx(expected, rel=1e-4)


def test_the_shipped_recipe_runs_on_the_sample_corpus(project):
    codec = save_codec("mimi", project.folder / "codec", num_quantizers=8)
    tokenizer = published_kind_of_tokenizer("llama3")
    model = save_language_model(project.folder / "lm", tokenizer=tokenizer)
    project.cli("init", "speech-lm", "copy")
    [project.recipe] = (project.folder / "copy").glob("*.yaml")
    result = project.run("--set", f"tokens.tokenizer={codec}", "--set", f"model={model}")
    metrics = result.steps["tune"]["metrics"]
    assert (metrics["format"], metrics["truncated"]) == ("text-to-speech", 0)
    assert metrics["perplexity_after"] < metrics["perplexity_before"]
    assert result.steps["tune"]["params"]["lr"] == 0.0003
    assert result.steps["check"]["metrics"]["ok"]
    folder = Path(result.steps["tune"]["outputs"]["checkpoint"])
    trained = AutoModelForCausalLM.from_pretrained(folder)
    assert trained.config.vocab_size == len(tokenizer) + 3 + 8 * 64
    stop = AutoTokenizer.from_pretrained(folder).decode(trained.generation_config.eos_token_id)
    assert stop == "<|speech_end|>"


def test_the_emova_recipe_is_valid(project):
    project.cli("validate", "--recipe-only", ROOT / "recipes" / "instructs2s-emova.yaml")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "text-to-speech"}, "no clip has a transcript"),
        ({"num_codebooks": 3}, "only 2 codebooks"),
        ({"max_length": 1025}, "at most 1024 tokens"),
        ({"data": "lm"}, "Give the output of a tokenize step"),
        ({"model": "tokens"}, "has no config.json"),
    ],
)
def test_what_cannot_work_is_refused_before_any_rank_starts(project, dialogues, change, message):
    project.write(train(**change))
    assert message in project.run(expect=1).stderr


def test_a_model_without_its_text_tokenizer_is_refused(project, dialogues):
    for file in (project.folder / "lm").glob("tokenizer*"):
        file.unlink()
    project.write(train())
    assert "has no text tokenizer" in project.run(expect=1).stderr


def test_a_model_of_other_speech_tokens_is_refused(project, dialogues):
    other = msgspec.to_builtins(msgspec.structs.replace(SPEECH, weights="1"))
    info = CheckpointInfo(task="token-lm", model={}, extras={"speech_tokenizer": other})
    write_info(project.folder / "lm", info)
    project.write(step("tune", "optimize", checkpoint="lm", data="tokens", max_steps=1))
    assert "another tokenizer" in project.run(expect=1).stderr


def test_a_foreign_model_with_speech_tokens_is_refused(project, dialogues):
    (save_token_model(project.folder / "foreign", "qwen2") / "voxrecipe.json").unlink()
    project.write(train(model="foreign"))
    assert "already has 32 <|speech_N|> tokens" in project.run(expect=1).stderr


def test_a_clip_is_left_out_rather_than_cut_from_its_transcript(project):
    save_language_model(project.folder / "lm")
    clips = [token_clip(project.folder, f"c{n}", counting(n, n), text="low") for n in range(5, 11)]
    write_token_set(project.folder / "tokens", SPEECH, clips)
    project.write(train(max_length=16, max_steps=1, batch_size=1, processes=1))
    assert "4 of 6 clips do not fit in 16 tokens" in project.run(expect=1).stderr
    found = project.run("--set=train.max_length=22").steps["train"]
    counts = [found["metrics"][name] for name in ("examples", "too_long", "truncated")]
    assert counts == [5, 1, 0]
    assert "transcripts: c10. The longest has 24" in found["warnings"][0]


def test_model_that_diverges_is_not_summed_up_as_progress(project, dialogues):
    project.write(train(lr=3, max_steps=6, eval_every=2, held_out=0.25, processes=1))
    found = project.run().steps["train"]
    assert found["metrics"]["perplexity_after"] > SPEECH.codebook_size
    assert any("no better than guessing: perplexity" in each for each in found["warnings"])
    assert "(guessing 16) on" in found["summary"]
    assert found["metrics"]["best_step"] == 0
    best = reply_perplexity(found["outputs"]["best"], held_out(dialogues))
    assert best == pytest.approx(found["metrics"]["perplexity_before"], rel=1e-4)


def test_lora_keeps_only_what_trains_resumes_and_publishes_it_merged(project, dialogues):
    settings = {"checkpoint": "lm", "data": "tokens", "lora": {"rank": 2}, "held_out": 0.25}
    settings |= {"processes": 2, "device": "cpu", "batch_size": 2, "lr": 0.02}
    project.write(step("train", "optimize", **settings, max_steps=6))
    project.run()
    result = project.run("--set=train.max_steps=12").steps["train"]
    metrics = result["metrics"]
    assert metrics["resumed_from"] == 6
    assert metrics["perplexity_after"] < metrics["perplexity_before"]
    expected = reply_perplexity(result["outputs"]["checkpoint"], held_out(dialogues))
    assert metrics["perplexity_after"] == pytest.approx(expected, rel=1e-4)

    snapshot = saved(project)[-1]
    [weights] = snapshot.glob("*.safetensors")
    adapters, speech_rows = 2 * 2 * (4 * (32 + 32) + 3 * (32 + 64)), (3 + 2 * 16) * 32
    assert sum(each.numel() for each in load_file(weights).values()) == adapters + speech_rows
    assert "holds only the adapters" in project.cli("speak", snapshot, "low", expect=1).stderr
