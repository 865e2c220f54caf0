"""Each importer, against what its source library says with the same weights."""

import json
import shutil
from pathlib import Path, PosixPath

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.ops.families.vits.support import (
    distance,
    edit_json,
    export,
    randomise,
    save_voice,
    through_coqui,
    through_piper,
    through_speak,
    write_corpus,
)
from tests.ops.training.support import needs_coqui, saved
from tests.support import SAMPLE_CORPUS, step

pytestmark = [pytest.mark.slow, needs_coqui]

PUBLISHED = "hf://rhasspy/piper-voices/en_US-ljspeech-medium"
PIPER_SIZES = {
    "inter_channels": 192,
    "hidden_channels": 192,
    "filter_channels": 32,
    "n_heads": 4,
    "n_layers": 2,
    "kernel_size": 3,
    "p_dropout": 0,
    "resblock": "2",
    "resblock_kernel_sizes": (3, 5),
    "resblock_dilation_sizes": ((1, 2), (2, 6)),
    "upsample_rates": (8, 8, 4),
    "upsample_initial_channel": 32,
    "upsample_kernel_sizes": (16, 16, 8),
}


def tune(project, checkpoint, data, expect=0, steps=(), **params):
    short = {"batch_size": 1, "max_steps": 1, "test_sentences": [], "held_out": 0}
    project.write(
        *steps, step("tune", "optimize", checkpoint=checkpoint, data=data, **short | params)
    )
    return project.run(expect=expect).stderr, project.out / "tune" / "checkpoint"


def piper_model(json_file, speakers):
    """Piper's own network, and the JSON that its trainer writes for it."""
    from piper.config import PhonemeType, PiperConfig
    from piper.train.vits.models import SynthesizerTrn

    table = {symbol: [id] for id, symbol in enumerate("_^$ abcdи\u0306")}
    names = {f"s{id}": id for id in range(speakers)} if speakers > 1 else {}
    config = PiperConfig(16, speakers, 22050, "ru", table, PhonemeType.TEXT, names)
    json_file.write_text(json.dumps(config.to_dict()))
    conditioning = {"n_speakers": speakers, "gin_channels": 8 * (speakers > 1)}
    return randomise(SynthesizerTrn(16, 513, 32, **PIPER_SIZES, **conditioning))


@torch.no_grad()
def piper_says(model, speaker):
    """`ab й`, in Piper's ids."""
    ids = torch.tensor([[1, 0, 4, 0, 5, 0, 3, 0, 8, 0, 9, 0, 2]])
    sid = None if speaker is None else torch.tensor([speaker])
    quiet = {"noise_scale": 0, "noise_scale_w": 0}
    return model.infer(ids, torch.tensor([13]), sid=sid, **quiet)[0].flatten().numpy()


def test_a_piper_checkpoint_with_its_discriminator(project):
    from piper.train.vits.models import MultiPeriodDiscriminator

    from voxrecipe.ops.families.vits.sources import find_voice
    from voxrecipe.ops.families.vits.voice import build_model

    parts = {
        "model_g": piper_model(project.folder / "config.json", 2),
        "model_d": MultiPeriodDiscriminator(),
    }
    saved = {
        "state_dict": torch.nn.ModuleDict(parts).state_dict(),
        "hyper_parameters": PIPER_SIZES | {"dataset": [PosixPath("/data/dataset.jsonl")]},
    }
    torch.save(saved, file := project.folder / "last.ckpt")
    exported = export(file, project.folder)
    assert distance(through_piper(exported, "AB Й", 1), piper_says(parts["model_g"], 1)) < 1e-4

    voice = find_voice(str(file))
    model = build_model(voice.config)
    assert voice.load_into(model) == []
    wave, spectra, who = torch.randn(1, 1, 2000), torch.rand(1, 513, 9), torch.randn(1, 8, 1)
    with torch.no_grad():
        for ours, theirs in zip(model.disc(wave)[0], parts["model_d"](wave, wave)[0], strict=True):
            torch.testing.assert_close(ours, theirs)
        means = [
            e(spectra, torch.tensor([9]), g=who)[1]
            for e in (model.posterior_encoder, parts["model_g"].enc_q)
        ]
        torch.testing.assert_close(*means)
        given = (torch.randn(1, 192, 5), torch.ones(1, 1, 5), torch.full((1, 1, 5), 3.0))
        losses = []
        for predictor in (model.eval().duration_predictor, parts["model_g"].dp):
            torch.manual_seed(0)
            losses.append(predictor(*given, g=who))
        torch.testing.assert_close(*losses)

    torch.save({"state_dict": {"model_g.x": wave}, "callbacks": print}, file)
    assert "could run any code" in project.cli("speak", file, "a", expect=1).stderr
    (project.folder / "config.json").unlink()
    assert "Copy the voice's JSON" in project.cli("speak", file, "a", expect=1).stderr


def test_a_piper_onnx_with_two_speakers_is_exported_again_and_tuned(project):
    model = piper_model(project.folder / "voice.onnx.json", 2)
    expected = piper_says(model, 1)
    model.dec.remove_weight_norm()
    model.forward = lambda ids, lengths, scales, sid: model.infer(
        ids, lengths, sid, *scales[[0, 1, 2]].unbind()
    )[0]
    inputs = (torch.ones(1, 30).long(), torch.tensor([30]), torch.ones(3), torch.tensor([0]))
    names = {
        "input_names": ["input", "input_lengths", "scales", "sid"],
        "dynamic_axes": {"input": {1: "n"}},
    }
    torch.onnx.export(
        model, inputs, project.folder / "voice.onnx", dynamo=False, opset_version=15, **names
    )
    (project.folder / "MODEL_CARD").write_text("## Dataset\n\n* License: CC BY-NC-SA 4.0\n")
    assert distance(through_piper(export("voice.onnx", project.folder), "ab й", 1), expected) < 1e-4

    corpus = write_corpus(project.folder / "corpus" / "s1", *[(1, 22050, "a bad cab")] * 2)
    rows = [
        {"audio": str(wav), "text": "a bad bed", "speaker": "s1"} for wav in corpus.rglob("*.wav")
    ]
    (project.folder / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    said, tuned = tune(project, "voice.onnx", "clips.jsonl", teach_steps=2, processes=2, blend=0.25)
    assert "may be ruined" not in said
    assert "non-commercial use only (CC BY-NC-SA 4.0)" in said
    last = saved(project, "tune")[-1]
    start, last = (
        load_file(each / "model.safetensors") for each in (last.parents[1] / "start", last)
    )
    table = "text_encoder.emb.weight"
    assert (start[table] != last[table]).any(dim=1).sum() == 1  # Only `e` is new to the voice.
    published = load_file(tuned / "model.safetensors")
    for name, share in {
        "flow.flows.0.pre.weight": 0.25,
        "waveform_decoder.conv_pre.weight": 0.5,
    }.items():
        assert not torch.equal(start[name], last[name])
        assert torch.equal(published[name], start[name].lerp(last[name], share))
    weights = load_file(tuned / "model.safetensors")
    assert torch.equal(weights["duration_predictor.pre.weight"], model.dp.pre.weight)
    assert not torch.equal(weights["waveform_decoder.conv_pre.weight"], model.dec.conv_pre.weight)

    # The lost layers are still untrained in that checkpoint, and its licence is still the base's.
    shutil.copytree(tuned, project.folder / "tuned")
    gentle = {"optimizer": "adamw", "lr": 0.0001, "batch_size": 9}  # It stops before the launch.
    said, _ = tune(project, "tuned", "clips.jsonl", 1, batch_size=9, optimizer="aurora-adafactor")
    assert "may be ruined. Set optimizer: adamw and lr: 0.0001," in said
    said, _ = tune(project, "tuned", "clips.jsonl", 1, adversarial=True, **gentle)
    assert "may be ruined. Set adversarial: false," in said
    card = export("tuned", project.folder).with_name("MODEL_CARD").read_text()
    assert "* Base voice: voice.onnx\n* License: CC BY-NC-SA 4.0" in card


def test_a_published_onnx_needs_only_the_data_and_keeps_what_is_written(project):
    def planned(**params):
        project.write(step("tune", "optimize", checkpoint=PUBLISHED, data=SAMPLE_CORPUS, **params))
        return project.run("--dry-run").steps["tune"]["params"]

    chosen = planned()
    assert (chosen["optimizer.name"], chosen["lr"], chosen["max_steps"]) == ("adamw", 0.0001, 200)
    written = planned(optimizer="aurora-adafactor", epochs=2)
    assert (written["optimizer"], written["lr"], written["max_steps"]) == (
        "aurora-adafactor",
        None,
        None,
    )


def test_a_later_step_tunes_what_came_from_an_onnx_as_gently(project):
    def tuning(id, checkpoint, **params):
        return step(id, "optimize", checkpoint=checkpoint, data=SAMPLE_CORPUS, **params)

    whole = {"adversarial": True, "model": {"freeze_DP": False}, "max_steps": 9}
    project.write(
        tuning("first", PUBLISHED),
        tuning("second", "${steps.first.best}"),
        tuning("third", "${steps.second.checkpoint}"),
        tuning("whole", "${steps.third.checkpoint}", **whole),
        tuning("usual", "${steps.whole.checkpoint}", max_steps=9),
        step("onnx", "export", checkpoint="${steps.third.best}"),
    )
    steps = project.run("--dry-run").steps
    for id in ("second", "third"):
        chosen = steps[id]["params"]
        assert (chosen["optimizer.name"], chosen["lr"], chosen["max_steps"]) == ("adamw", 1e-4, 200)
    assert steps["usual"]["params"]["optimizer"] == "aurora-adafactor"


def test_a_hub_checkpoint_that_came_from_an_onnx_is_not_ruined(project, monkeypatch):
    folder = project.folder / "hub" / "0123abcd"
    save_voice(folder, "abc ")
    lost = ["duration_predictor.post_"]
    edit_json(folder / "voxrecipe.json", lambda info: info["extras"].update(untrained=lost))
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: folder)
    said, _ = tune(project, "someone/voice", SAMPLE_CORPUS, expect=1, task="vits")
    assert "someone/voice: comes from an ONNX file" in said


@pytest.mark.parametrize(
    ("hertz", "rate"), [(110, 15500), (150, 18250), (210, 22050), (300, 25250)]
)
def test_the_rate_follows_the_speaker_s_pitch(hertz, rate):
    from voxrecipe.ops.families.vits.from_onnx.measures import pitch_of, sample_rate_for

    sawtooth = np.float32(np.arange(16000) * hertz / 16000 % 1 - 0.5)
    pitch = pitch_of([sawtooth, np.zeros(8000, np.float32)], 16000)
    assert pitch == pytest.approx(hertz, rel=0.02)
    assert sample_rate_for(pitch, 220, 22050) == rate


def test_a_published_piper_voice_is_imported_exported_and_verified(project):
    from voxrecipe.ops.models.hub import locate_model
    from voxrecipe.runner.api import UserError

    try:
        original = locate_model(PUBLISHED, [])
    except UserError as error:
        pytest.skip(f"{PUBLISHED} cannot be fetched: {error}")
    file = export(PUBLISHED, project.folder)
    text = "The birch canoe slid on the smooth planks; didn't it? Yes, in 1965."
    expected = through_piper(original, text)
    assert distance(through_piper(file, text), expected) < 1e-3
    project.cli("verify", file, "--checkpoint", PUBLISHED, "--strict")
    assert "WARN sherpa.metadata" in project.cli("verify", original).stdout

    edit_json(Path(f"{file}.json"), lambda c: c["inference"].update(noise_scale=0, noise_w=0))
    short = "Hello, world. Good night."
    assert distance(through_speak(project, file, short), through_piper(original, short)) < 2e-3
    assert (
        'has 0 files named "nobody"'
        in project.cli("speak", "hf://rhasspy/piper-voices/nobody", "a", expect=1).stderr
    )


@pytest.mark.parametrize("speakers", [1, 2])
def test_a_transformers_model_and_its_licence(project, speakers):
    import transformers

    folder = project.folder / "mms-tts-uzb"
    sizes = {"num_hidden_layers": 2, "ffn_dim": 32, "upsample_initial_channel": 32, "vocab_size": 6}
    sizes |= {"posterior_encoder_num_wavenet_layers": 2, "prior_encoder_num_wavenet_layers": 2}
    sizes |= {"num_speakers": speakers, "speaker_embedding_size": 8 * (speakers - 1)}
    config = transformers.VitsConfig(
        **sizes, noise_scale=0.0, noise_scale_duration=0.0, speaking_rate=0.8
    )
    torch.manual_seed(0)
    model = randomise(transformers.VitsModel(config))
    # As initialised, the decoder clips every sample, and a rounding error can then flip one.
    for layer in model.decoder.modules():
        if isinstance(layer, torch.nn.Conv1d):
            layer.reset_parameters()
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({s: id for id, s in enumerate("аўзй б")}))
    options = {"pad_token": "а", "phonemize": False, "language": "uzb"}
    tokenizer = transformers.VitsTokenizer(folder / "vocab.json", **options)
    tokenizer.save_pretrained(folder)
    speaker = 1 if speakers > 1 else None
    with torch.no_grad():
        expected = (
            model(**tokenizer("Ўз бй", return_tensors="pt"), speaker_id=speaker).waveform[0].numpy()
        )

    file = export(folder, project.folder)
    assert distance(through_piper(file, "Ўз бй", speaker), expected) < 1e-4
    assert "* License: CC BY-NC 4.0" in file.with_name("MODEL_CARD").read_text()
    if speakers == 1:
        corpus = write_corpus(project.folder / "corpus", (1, 16000, "аз ба"))
        said, _ = tune(project, folder, corpus, model={"periods_multi_period_discriminator": []})
        assert "has no discriminator" in said
        assert "non-commercial" in said
        check_a_discriminator_beside(folder)


def check_a_discriminator_beside(folder):
    """Meta's is the original VITS's, which Piper's trainer has kept."""
    from piper.train.vits.models import MultiPeriodDiscriminator

    from voxrecipe.ops.families.vits.sources import find_voice
    from voxrecipe.ops.families.vits.voice import build_model

    theirs, wave = MultiPeriodDiscriminator(), torch.randn(1, 1, 500)
    torch.save({"model": theirs.state_dict(), "iteration": 1}, folder / "D_100000.pth")
    voice = find_voice(str(folder))
    model = build_model(voice.config)
    assert voice.load_into(model) == []
    with torch.no_grad():
        torch.testing.assert_close(model.disc(wave)[0], theirs(wave, wave)[0])


def as_published_by_coqui(folder):
    """Speakers and languages in files of their own, and the weight norm of an older torch."""
    (folder / "voxrecipe.json").unlink()
    config = json.loads((folder / "config.json").read_text())
    for key, setting in (("speaker", "speakers_file"), ("language", "language_ids_file")):
        ids = {name: id for id, name in enumerate(config.pop(f"{key}s"))}
        (folder / f"{key}_ids.json").write_text(json.dumps(dict(reversed(ids.items()))))
        config["model_args"][setting] = f"/root/.local/share/tts/{key}_ids.json"
    (folder / "config.json").write_text(json.dumps(config))
    weights = torch.load(folder / "model.pth")["model"]
    for old, new in (("original0", "weight_g"), ("original1", "weight_v")):
        weights = {k.replace(f"parametrizations.weight.{old}", new): v for k, v in weights.items()}
    torch.save({"model": weights}, folder / "model_file.pth")
    (folder / "model.pth").unlink()


def test_a_coqui_voice_with_speaker_and_language_files(project):
    folder = project.folder / "coqui"
    model = save_voice(folder, "abcd ", speakers=["p225", "ED\n", "p226"], languages=["uz", "en"])
    as_published_by_coqui(folder)
    spoken = through_speak(project, folder, "a bad cab", "--speaker=p226", "--language=en")
    assert distance(spoken, through_coqui(model, "a bad cab", speaker=2, language=1)) < 1e-2

    audio = step("audio", "resample", input=SAMPLE_CORPUS / "en-us-male", language="en")
    rows = [
        {"audio": str(f), "text": "a bad cab", "speaker": "p226"}
        for f in (SAMPLE_CORPUS / "en-us-male").glob("*.flac")
    ]
    (project.folder / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    audio["with"]["input"] = "clips.jsonl"
    _, tuned = tune(
        project, folder, "${steps.audio.dataset}", steps=[audio], model={"freeze_encoder": True}
    )
    assert torch.equal(
        load_file(tuned / "model.safetensors")["emb_l.weight"], model.emb_l.weight[1:]
    )


def test_one_speaker_becomes_several_who_all_start_as_the_base(project):
    model = save_voice(project.folder / "voice", "abcd ")
    clip = write_corpus(project.folder / "corpus", (1, 22050, "")) / "wavs" / "c0.wav"
    rows = [
        {
            "id": name,
            "audio": str(shutil.copy(clip, clip.with_stem(name))),
            "text": "a cab",
            "speaker": name,
        }
        for name in ("ann", "bob")
    ]
    (project.folder / "clips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _, tuned = tune(project, "voice", "clips.jsonl", lr=1e-9, model={"use_speaker_embedding": True})
    for name in ("ann", "bob"):
        spoken = through_speak(project, tuned, "a bad", "--speaker", name)
        assert distance(spoken, through_coqui(model, "a bad")) < 1e-2
    assert np.any(
        load_file(tuned / "model.safetensors")["waveform_decoder.cond_layer.weight"].numpy()
    )

    (project.folder / "clips.jsonl").write_text(json.dumps(rows[0]))
    said, _ = tune(project, "voice", "clips.jsonl", 1, model={"num_layers_flow": 2})
    assert "\n  flow.flows.0.enc.in_layers.1.bias is missing\n" in said


def test_a_phoneme_voice_takes_the_corpus_s_language(project, espeak):
    from voxrecipe.ops.families.vits.sources import find_voice

    phonemes = {"use_phonemes": True, "phonemizer": "espeak", "phoneme_language": "en-us"}
    base = save_voice(project.folder / "voice", "aðəʃ ", languages=["en"], **phonemes)
    audio = step("audio", "resample", input=SAMPLE_CORPUS / "uz-female", language="uz")
    said, tuned = tune(project, "voice", "${steps.audio.dataset}", steps=[audio])
    assert "phoneme_language changes from en-us to uz" in said
    config = json.loads((tuned / "config.json").read_text())
    assert (config["phoneme_language"], config["languages"]) == ("uz", ["uz"])
    # espeak-ng writes Uzbek's `ch` as `tS`, so `S` starts as the `ʃ` that it stands for.
    row = find_voice(str(tuned)).symbol_rows["S"]
    expected = base.text_encoder.emb.weight[base.tokenizer.characters.char_to_id("ʃ")]
    table = load_file(tuned / "model.safetensors")["text_encoder.emb.weight"]
    torch.testing.assert_close(table[row], expected, atol=0.01, rtol=0)

    corpus = write_corpus(project.folder / "corpus", (1, 22050, "salom"))
    assert "its text is read as en-us" in tune(project, "voice", corpus, 1, batch_size=9)[0]
