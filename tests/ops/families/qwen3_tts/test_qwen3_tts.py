"""Qwen3-TTS against the makers' package and llama.cpp, on a tiny model in the published layout."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gguf import GGUFReader

from tests.ops.families.qwen3_tts.conftest import ask_oracle, write_clip
from tests.support import Project, step
from voxrecipe.ops import export, families
from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
from voxrecipe.ops.families.qwen3_tts.generation import generate
from voxrecipe.ops.families.qwen3_tts.prompts import batch_of
from voxrecipe.ops.families.qwen3_tts.references import SpeakerEncoder
from voxrecipe.ops.families.qwen3_tts.verifier import has_llama_tts, play
from voxrecipe.ops.families.scoring import SpeakerOptions
from voxrecipe.ops.speech_codecs.codec import load_codec
from voxrecipe.ops.speech_codecs.description import describe
from voxrecipe.ops.speech_codecs.token_file import load_tokens
from voxrecipe.ops.speech_codecs.token_set import read_token_set
from voxrecipe.ops.training.provenance import locate_base

pytestmark = pytest.mark.slow

TOKENS = "${steps.tokens.tokens}"
TEXTS = {"Ann": "Ha.", "bob": "Yoq"}
LANGUAGES = {"lora": "uz", "full": "english"}


def decibels(expected, got):
    return 20 * np.log10(np.linalg.norm(expected) / np.linalg.norm(expected - got))


def output(result, id, name):
    return result.steps[id]["outputs"][name]


def tune(id, base, **params):
    usual = {"task": "qwen3-tts", "checkpoint": base, "data": TOKENS, "language": "en"}
    return step(id, "optimize", **usual | {"max_steps": 1, "held_out": 0} | params)


def test_codes_and_speech_are_the_makers_at_any_length(tiny, project):
    project.write(step("tokens", "tokenize", data=tiny.clips, tokenizer=tiny.base))
    _, clips = read_token_set(project.folder / output(project.run(), "tokens", "tokens"))
    assert [clip.frames for clip in clips] == [13, 319]
    for clip, id in zip(clips, "ab", strict=True):
        codes = load_tokens(clip.tokens)
        assert len(codes[0].unique()) > 2
        assert torch.equal(codes, tiny.codes[id].T)
        project.cli("decode", clip.tokens, "-o", "heard.wav")
        assert decibels(tiny.samples[id].numpy(), audio.load(project.folder / "heard.wav")) > 60


def test_training_logits_and_generation_are_the_makers_in_each_prompt_form(tiny):
    model = ModelFolder.locate(str(tiny.base), None)
    talker, prompter = model.talker(), model.prompter()
    vector = SpeakerEncoder(model, None).vector(str(tiny.clips / "a.wav"))
    samples = []
    for (named, streaming), (codes, *_) in tiny.greedy.items():
        ids, language = prompter.text_ids(tiny.text), "english" if named else None
        prompt = prompter.prompt(ids, vector, language, streaming=streaming)
        assert torch.equal(generate(talker, prompt, 7, seed=None), codes.T)
        samples.append((prompt, codes))
    first, rest = talker(batch_of(samples))  # Their lengths differ, so three are padded.
    theirs = [(a[: len(codes)], a[len(codes)], b) for codes, a, b in tiny.greedy.values()]
    frames, ends, others = zip(*theirs, strict=True)
    close = {"atol": 2e-4, "rtol": 0}
    torch.testing.assert_close(first, torch.cat([*frames, torch.stack(ends)]), **close)
    torch.testing.assert_close(rest, torch.cat(others), **close)


def test_the_defaults_lower_the_held_out_loss_on_two_ranks(tiny, project):
    for index, text in enumerate(["Ha.", "Yo.", "Bu.", "Siz.", None]):
        write_clip(project.folder / "clips" / f"{index}.wav", "uz-male", 0.4 + index / 50, text)
    settings = {"held_out": 0.1, "on_error": "skip", "processes": 2, "batch_size": 1}
    project.write(
        step("tokens", "tokenize", data="clips", tokenizer=tiny.base),
        tune("tune", tiny.base, max_steps=4, **settings),
    )
    metrics = project.run().steps["tune"]["metrics"]
    assert (metrics["examples"], metrics["unused_clips"]) == (4, 1)
    assert metrics["ranks_in_sync"] and metrics["best_step"] == 4


def test_resuming_gives_the_weights_of_an_unbroken_run(tiny, project):
    for index, text in enumerate(["Ha.", "Yo.", "Bu."]):
        write_clip(project.folder / "clips" / f"{index}.wav", "uz-male", 0.4 + index / 50, text)
    tokens = step("tokens", "tokenize", data="clips", tokenizer=tiny.base)
    settings = {"language": "uz", "batch_size": 1, "schedule": "constant", "warmup_steps": 0}
    project.write(tokens, tune("a", tiny.base, max_steps=2, **settings))
    project.run()
    project.write(tokens, *(tune(id, tiny.base, max_steps=4, **settings) for id in "ab"))
    result = project.run()
    assert result.steps["a"]["metrics"]["resumed_from"] == 2
    files = (project.folder / output(result, id, "checkpoint") / "model.safetensors" for id in "ab")
    assert len({file.read_bytes() for file in files}) == 1


@pytest.fixture(scope="module")
def tuned(tiny, tmp_path_factory):
    """Two speakers' clips learnt by heart, with LoRA in a new language, and without."""
    project = Project(tmp_path_factory.mktemp("tuned"))
    for (speaker, text), source in zip(TEXTS.items(), ("uz-female", "uz-male"), strict=True):
        write_clip(project.folder / "clips" / speaker / "1.wav", source, 0.4, text)
    rote = {"optimizer": "adamw", "lr": 0.004, "max_steps": 60, "schedule": "linear"}
    rote |= {"batch_size": 2, "warmup_steps": 0}
    steps = [
        step("tokens", "tokenize", data="clips", tokenizer=tiny.base),
        tune("lora", tiny.base, language="uz", **rote),
        tune("full", tiny.base, lora=False, **rote),
    ]
    for id, dtype in (("lora", "f32"), ("full", "f16"), ("full", "q8_0")):
        checkpoint = f"${{steps.{id}.checkpoint}}"
        steps.append(step(dtype, "export", checkpoint=checkpoint, dtype=dtype))
        given = {"model": f"${{steps.{dtype}.model}}", "checkpoint": checkpoint}
        steps.append(step(f"check-{dtype}", "verify", **given, complete=True, strict=True))
    project.write(*steps)
    result = project.run()
    _, clips = read_token_set(project.folder / output(result, "tokens", "tokens"))
    return SimpleNamespace(
        project=project,
        result=result,
        codes={clip.speaker: load_tokens(clip.tokens) for clip in clips},
        path=lambda id, name: project.folder / output(result, id, name),
    )


def test_the_makers_package_gives_back_the_clips_after_tuning(tuned):
    jobs, expected = [], []
    for id, language in LANGUAGES.items():
        folder = tuned.path(id, "checkpoint")
        for speaker, text in TEXTS.items():
            jobs.append([folder, text, folder / "references" / f"{speaker.lower()}.wav", language])
            expected.append([tuned.codes[speaker].T.tolist()] * 4)
    recited = ask_oracle("recite", tuned.project.folder, jobs)
    assert [[codes.tolist() for codes in forms] for forms in recited] == expected


def test_speak_says_a_learnt_clip_in_its_speakers_voice(tuned, tiny):
    project, checkpoint = tuned.project, tuned.path("lora", "checkpoint")
    project.cli("speak", checkpoint, TEXTS["bob"], "--speaker", "bob")
    expected = load_codec(describe("base", tiny.base), tiny.base).decode(tuned.codes["bob"])
    assert decibels(expected, audio.load(project.folder / "speech.wav")) > 60
    refused = project.cli("speak", checkpoint, "Hi", "--language", "tr", expect=1)
    assert 'has no language "tr", only english, german, uz' in refused.stderr


def test_the_base_clones_from_the_same_clips_as_the_baseline(tuned, tiny):
    said, family = [], families.FAMILIES["qwen3-tts"]
    console = SimpleNamespace(say=said.append, warn=said.append)
    voice = family.speaker(SpeakerOptions(str(tuned.path("lora", "best")), None, 0), console, None)
    assert (voice.language, voice.speakers) == ("uz", ["Ann", "bob"])
    assert locate_base(voice.base) == str(tiny.base)
    assert families.family_of(str(tiny.base)).name == "speaker-encoder"
    assert families.family_of(str(tiny.base), asked=[family]) is family
    base = family.speaker(SpeakerOptions(str(tiny.base), "uz", 0, voice.references), console, None)
    assert base.speakers == voice.speakers
    assert 'it has no language "uz", so it reads without one' in said


def test_the_export_names_the_command_that_plays_it(tuned):
    said = export.OP.outputs["model"].command(tuned.path("f32", "model"))
    assert "llama-tts -m" in said and "--tts-lang uz --tts-speaker-file" in said


def test_snapshots_hold_only_the_adapters(tuned):
    (snapshot, *_) = tuned.project.out.glob("lora/**/trained.safetensors")
    published = tuned.path("lora", "checkpoint") / "model.safetensors"
    assert snapshot.stat().st_size < published.stat().st_size / 4


def test_verify_finds_a_changed_weight_in_the_mmproj(tuned, tmp_path):
    folder = shutil.copytree(tuned.path("f32", "model").parent, tmp_path / "voice")
    (mmproj := folder / "mmproj-model.gguf").chmod(0o644)
    name = "a.gen.code.blk.1.attn_q.weight"
    (tensor,) = (each for each in GGUFReader(mmproj, "r+").tensors if each.name == name)
    tensor.data[3] *= 2
    tensor.data.flush()
    given = ("--checkpoint", tuned.path("lora", "checkpoint"))
    assert name in tuned.project.cli("verify", folder / "model.gguf", *given, expect=1).stdout


@pytest.mark.llama_tts
@pytest.mark.parametrize("dtype", ["f32", "f16", "q8_0"])
def test_llama_tts_plays_the_export_as_pytorch_does(tuned, tiny, dtype):
    assert has_llama_tts(), "`make llama-tts` builds it"
    expected = load_codec(describe("base", tiny.base), tiny.base).decode(tuned.codes["Ann"])
    played = play(tuned.path(dtype, "model"), TEXTS["Ann"], 20)
    assert decibels(expected, played) > 40


def test_bad_input_is_named_before_any_rank_starts(tiny, project):
    def refusal(base, tokens=None, **params):
        tokens = {"tokenizer": tiny.base} | (tokens or {})
        project.write(step("tokens", "tokenize", data="clips", **tokens), tune("t", base, **params))
        result = project.run(expect=None)
        assert result.status and not list(project.out.glob("t/**/metrics.jsonl"))
        return result.stderr

    clips = project.folder / "clips"
    write_clip(clips / "good.wav", "uz-male", 0.5, "Ha.")
    write_clip(clips / "long.wav", "uz-male", 1.2, "Ha.")
    write_clip(clips / "mute.wav", "uz-male", 0.6)
    said = refusal(tiny.base, max_duration=1)
    assert "long: lasts 1.2 s" in said and "mute: has no text" in said and "good" not in said
    assert "give the clips' language" in refusal(tiny.base, language=None)
    assert "only in the 16 codebooks" in refusal(tiny.base, {"num_codebooks": 8})

    other = shutil.copytree(tiny.base, project.folder / "other")
    weights = other / "speech_tokenizer" / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "of its own codec" in refusal(other)
    config = json.loads((other / "config.json").read_text())
    for kind, name in (("custom_voice", "CustomVoice"), ("voice_design", "VoiceDesign")):
        (other / "config.json").write_text(json.dumps(config | {"tts_model_type": kind}))
        assert f"is a {name} model" in refusal(other)
