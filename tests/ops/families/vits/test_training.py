import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from safetensors.numpy import load_file

from tests.ops.families.vits.support import write_corpus
from tests.ops.training.support import needs_coqui, published, running, saved, wait_for_step
from tests.support import ROOT, SAMPLE_CORPUS, Project, step

pytestmark = [pytest.mark.slow, needs_coqui]

TINY = {"preset": "tiny"}


def vits_step(data, **params):
    defaults = {"task": "vits", "model": TINY, "batch_size": 1, "max_steps": 2}
    return step("train", "train-ddp", data=data, **defaults | params)


def write_voice_recipe(project, data):
    rules = {"language": "en", "text_rules": {"words": {"prntng": "printing"}}}
    project.write(
        step("audio", "resample", input=data / "ljspeech", max_duration=6, **rules),
        vits_step(
            "${steps.audio.dataset}",
            processes=2,
            device="cpu",
            max_steps=12,
            lr=0.003,
            checkpoint_every=4,
            test_sentences=["In 1465."],
        ),
    )


@pytest.fixture(scope="module")
def voice(tmp_path_factory, data):
    project = Project(tmp_path_factory.mktemp("voice"))
    write_voice_recipe(project, data)
    project.metrics = project.run().steps["train"]["metrics"]
    project.checkpoint = project.out / "train" / "checkpoint"
    return project


def test_mel_loss_falls_and_the_ranks_agree(voice):
    assert (
        voice.metrics["held_out_mel_loss_after"] < 0.9 * voice.metrics["held_out_mel_loss_before"]
    )
    assert (voice.metrics["ranks"], voice.metrics["ranks_in_sync"]) == (2, True)
    first, last = (load_file(folder / "model.safetensors") for folder in saved(voice)[-2:])
    for name in ("disc.nets.0.conv_post.bias", "waveform_decoder.conv_pre.weight"):
        assert (first[name] != last[name]).any()
    report = (voice.out / "report.html").read_text()
    assert all(part in report for part in ("In 1465.", "audio/wav", "Sample 1: alignment"))


def test_a_killed_run_resumes_bit_for_bit(project, voice, data):
    write_voice_recipe(project, data)
    with running(project) as run:
        wait_for_step(project, run, 4)
    assert 4 <= project.run().steps["train"]["metrics"]["resumed_from"] < 12
    assert published(project) == published(voice)


def test_the_stock_tts_command_speaks(voice, tmp_path):
    files = {"--model_path": "model.pth", "--config_path": "config.json"}
    options = [part for flag, name in files.items() for part in (flag, voice.checkpoint / name)]
    tts = Path(sys.executable).with_name("tts")
    command = [tts, "--text", "printing", "--out_path", tmp_path / "said.wav", *options]
    subprocess.run(command, check=True, capture_output=True)
    samples, rate = soundfile.read(tmp_path / "said.wav")
    assert rate == 22050
    assert samples.std() > 0


def test_speak_applies_the_training_s_text_rules(project, voice):
    def spoken(text, checkpoint=voice.checkpoint):
        project.cli("speak", checkpoint, text, "--out", "said.wav")
        return (project.folder / "said.wav").read_bytes()

    assert spoken("prntng 12") == spoken("printing twelve") != spoken("printing eleven")
    assert spoken("printing", saved(voice)[-1]) == spoken(
        "printing", voice.checkpoint / "model.pth"
    )
    assert "U+04A3" in project.cli("speak", voice.checkpoint, "ten ң").stderr
    assert "alphabet" in project.cli("speak", voice.checkpoint, "ң", expect=1).stderr
    assert (
        "no speaker" in project.cli("speak", voice.checkpoint, "a", "--speaker=b", expect=2).stderr
    )
    assert "not a VITS voice" in project.cli("speak", SAMPLE_CORPUS, "a", expect=1).stderr


def test_a_voice_is_not_exported_as_gguf(project, voice):
    project.write(step("gguf", "export", checkpoint=voice.checkpoint, format="gguf"))
    assert (
        "format gguf is for Qwen3-TTS voices and speaker encoders" in project.run(expect=2).stderr
    )


def test_optimize_tunes_a_coqui_voice_to_a_new_alphabet(project, voice):
    import torch
    from TTS.config import load_config
    from TTS.tts.utils.text.tokenizer import TTSTokenizer

    def embeddings(folder):
        tokenizer, _ = TTSTokenizer.init_from_config(load_config(folder / "config.json"))
        table = torch.load(folder / "model.pth")["model"]["text_encoder.emb.weight"]
        return dict(zip(tokenizer.characters.vocab, table, strict=True))

    (foreign := project.folder / "coqui").mkdir()
    for name in ("model.pth", "config.json"):
        shutil.copy(voice.checkpoint / name, foreign)
    corpus = write_corpus(project.folder / "corpus", *[(0.5, 22050, "añ ! өb")] * 3)
    tuning = {"model": {"freeze_encoder": True}, "precision": "bf16", "accumulate": 2}
    project.write(
        step(
            "tune",
            "optimize",
            checkpoint="coqui/model.pth",
            data=corpus,
            max_steps=2,
            batch_size=1,
            **tuning,
        )
    )
    said = project.run().stderr
    assert "3 are new, and start untrained: '!ñө'" in said
    assert "generator: Aurora takes" in said

    tuned = project.out / "tune" / "checkpoint"
    old, new = embeddings(foreign), embeddings(tuned)
    assert new.keys() - old.keys() == set("!ñө")
    assert all(torch.equal(new[symbol], row) for symbol, row in old.items())
    decoders = [
        torch.load(f / "model.pth")["model"]["waveform_decoder.conv_pre.weight"]
        for f in (foreign, tuned)
    ]
    assert 0 < (decoders[0] - decoders[1]).norm() < 0.1 * decoders[0].norm()

    config = json.loads((foreign / "config.json").read_text())
    config["characters"]["characters_class"] = "antigravity.Characters"
    (foreign / "config.json").write_text(json.dumps(config))
    assert "not a class of Coqui's" in project.run(expect=1).stderr


def test_the_shipped_recipe_takes_several_speakers_to_a_verified_onnx(project):
    for name in ("uz-male", "en-us-male"):
        (project.folder / "corpus" / name).mkdir(parents=True)
        for file in (SAMPLE_CORPUS / name).glob("01.*"):
            shutil.copy(file, project.folder / "corpus" / name)
    changes = {
        "corpus": "corpus",
        "train.max_steps": 2,
        "train.batch_size": 1,
        "train.held_out": 0,
        "train.test_sentences": [],
        "train.model.use_speaker_embedding": True,
    }
    shutil.copy(ROOT / "recipes" / "uzbek-vits.yaml", project.recipe)
    options = [f"--set={name}={value}" for name, value in changes.items()]
    refused = project.run(*options[:-1], expect=1).steps["train"]["error"]
    assert "2 speakers (en-us-male, uz-male), and this voice has one" in refused
    assert "Speaker uz-male" in (project.folder / "runs/uzbek-vits/report.html").read_text()
    steps = project.run(*options).steps
    result = steps["train"]
    assert steps["check"]["metrics"]["samples_error"] < 1e-4
    described = json.loads(Path(f"{steps['onnx']['outputs']['model']}.json").read_text())
    assert (described["dataset"], described["language"]) == ("uz_UZ-mine-medium", {"code": "uz_UZ"})
    assert described["speaker_id_map"] == {"en-us-male": 0, "uz-male": 1}
    assert (result["metrics"]["steps"], result["metrics"]["skipped_steps"]) == (2, 0)
    assert result["metrics"]["optimizer_bytes"] > 2 * 4 * 70e6

    speak = ["speak", result["outputs"]["checkpoint"], "a"]
    assert "give --speaker: en-us-male, uz-male" in project.cli(*speak, expect=2).stderr
    project.cli(*speak, "--speaker", "uz-male")
    assert soundfile.info(project.folder / "speech.wav").frames
    shutil.rmtree(project.folder / "runs")  # Nearly two gigabytes.


def test_every_unusable_clip_is_named_before_the_first_step(project):
    good = (1, 22050, "a bad cab")
    bad = [(1, 16000, "a"), (0.05, 22050, "a"), (0.2, 22050, "a bad cab dab"), (1, 22050, "é aé")]
    project.write(vits_step(write_corpus(project.folder / "corpus", good, *bad), alphabet="abcd"))
    said = project.run(expect=1).stderr
    assert "4 clips cannot be used" in said
    assert "metadata.csv:2: c1: its sample rate is 16000 Hz, not 22050 Hz" in said
    assert "metadata.csv:3: c2: too short for a segment: 4 frames" in said
    assert "metadata.csv:4: c3: too short for its text: 17 frames cannot be aligned with 27" in said
    assert "'é' (U+00E9) is not in the alphabet: 2 times, first at metadata.csv:5" in said

    said = project.run("--set", "train.on_error=skip", expect=1).stderr
    assert "4 clips left out" in said
    assert "one clip, or copies of it, cannot be" in said


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"model": TINY | {"sample_rate": 16000}}, "resample with sample_rate: 16000"),
        ({"processes": 2, "batch_size": 2}, "a step takes 4 examples"),
        ({"model": TINY | {"hop_length": 300}}, "upsample rates must be equal to the hop length"),
        ({"model": TINY | {"text_cleaner": "basic_cleaner"}}, 'Did you mean "basic_cleaners"'),
        ({"test_sentences": ["xyz"]}, "nothing in 'xyz' is in the voice's alphabet"),
    ],
)
def test_what_would_fail_later_fails_before_the_launch(project, params, message):
    corpus = write_corpus(project.folder / "corpus", *[(1, 22050, "a bad cab")] * 4)
    project.write(vits_step(corpus, **params))
    assert message in project.run(expect=1).stderr
    assert not (project.out / "train" / "work" / "training").exists()


def test_a_noise_setting_that_coqui_ignores_is_named(project):
    corpus = write_corpus(project.folder / "corpus", *[(1, 22050, "a bad cab")] * 2)
    project.write(vits_step(corpus, model=TINY | {"noise_scale": 0.1}, batch_size=8))
    said = project.run(expect=1).stderr
    assert "model.noise_scale has no effect. For speaking, set model.inference_noise_scale" in said


def test_long_recording_is_sent_to_segment_before_any_rank_starts(project):
    corpus = write_corpus(project.folder / "corpus", (180, 22050, "a whole chapter"))
    project.write(step("train", "train-ddp", task="vits", data=corpus, max_steps=1))
    error = project.run(expect=1).steps["train"]["error"]
    assert 'metadata.csv:1: c0: too long to train on: 180 s. Cut it with the op "segment"' in error
