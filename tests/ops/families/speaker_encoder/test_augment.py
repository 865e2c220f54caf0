"""Augmentation, margins and sample rates of the speaker encoder."""

import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile

from tests.ops.training.support import (
    descendants,
    encoder_step,
    is_gone,
    published,
    running,
    wait_for,
    wait_for_step,
)
from tests.support import SAMPLE_CORPUS, step
from voxrecipe.runner.api import UserError

RATE = 16000
TINY = {"channels": 16, "embedding_dim": 16, "sample_rate": RATE}
NOTHING = {
    "gain_db": [0, 0],
    "noise_probability": 0,
    "reverb_probability": 0,
    "speeds": [1],
    "mask_probability": 0,
}
PITCH = {"a": 400, "b": 1000}


def write(path, samples, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate, subtype="FLOAT" if path.suffix == ".wav" else None)


def tone(hertz, seconds, rate=RATE):
    return 0.1 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)


def decibels(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=float)))


def pitch(samples):
    return np.abs(np.fft.rfft(samples, RATE)).argmax()


def tiny_step(**params):
    return encoder_step(**{"model": TINY, "processes": 1, "workers": 1} | params)


@pytest.fixture
def sounds(project):
    rng = np.random.default_rng(0)
    write(project.folder / "noise" / "deep" / "hiss.flac", rng.normal(0, 0.1, 44100), 44100)
    write(project.folder / "rooms" / "a.wav", rng.normal(size=800) * np.logspace(0, -3, 800))
    (project.folder / "noise" / "LICENSE").write_text("Not audio, as in MUSAN.")
    return {"noise": "noise", "impulse_responses": "rooms"}


@pytest.fixture
def build(project, monkeypatch):
    """The plan that a recipe gives and a rank's task, without the seconds that a launch takes."""
    import torch

    from voxrecipe.ops.families.speaker_encoder.task import SpeakerEncoderTask

    plans = []

    def keep(params, plan, step, **options):
        plans.append(plan)
        raise UserError("not launched")

    def build(recipe_step=None, **params):
        project.write(recipe_step or tiny_step(**{"data": "tones", "crop_seconds": 0.5} | params))
        with monkeypatch.context() as patch:
            patch.setattr("voxrecipe.ops.training.session.train", keep)
            result = project.run(expect=None)
        assert plans, result.stderr
        torch.manual_seed(0)
        plan = plans.pop()
        return plan, SpeakerEncoderTask(plan.setup, torch.device("cpu"))

    for speaker, hertz in PITCH.items():
        write(project.folder / "tones" / speaker / "clip.wav", tone(hertz, 2))
    return build


@pytest.fixture
def crops(build):
    """The same crop with only the given augmentation and with none, for each of some seeds."""

    def crops(count=40, **settings):
        (plan, task), (_, plain) = build(augment=NOTHING | settings), build()
        return [
            [each.load(plan.train[0], np.random.default_rng(seed)).wave.numpy() for each in both]
            for seed, both in enumerate([(task, plain)] * count)
        ]

    return crops


def test_gains_fill_their_range(crops):
    pairs = crops(gain_db=[-12, 3])
    gains = [decibels(wet) - decibels(dry) for wet, dry in pairs]
    assert -12 <= min(gains) < -10 and 1 < max(gains) <= 3
    for (wet, dry), gain in zip(pairs, gains, strict=True):
        np.testing.assert_allclose(wet, dry * 10 ** (gain / 20), atol=1e-6)


def test_synthetic_noise_has_its_snr_and_its_share(crops):
    pairs = crops(200, noise_probability=0.25, snr_db=[5, 10])
    ratios = [decibels(dry) - decibels(wet - dry) for wet, dry in pairs if (wet != dry).any()]
    assert 30 < len(ratios) < 70
    assert 4.99 < min(ratios) < 6 and 9 < max(ratios) < 10.01


@pytest.mark.parametrize("seconds", [0.1, 3])
def test_recorded_noise_is_resampled_and_has_its_snr(project, crops, seconds):
    write(project.folder / "noise" / "hum.wav", tone(3000, seconds, 44100), 44100)
    for wet, dry in crops(5, noise="noise", noise_probability=1, snr_db=[7, 7]):
        assert decibels(dry) - decibels(wet - dry) == pytest.approx(7, abs=0.01)
        assert pitch(wet - dry) == 3000


def test_silent_noise_adds_nothing(project, crops):
    write(project.folder / "noise" / "silence.wav", np.zeros(RATE))
    ((wet, dry),) = crops(1, noise="noise", noise_probability=1)
    np.testing.assert_array_equal(wet, dry)


def test_only_a_crop_of_a_long_noise_is_in_memory(project, build):
    write(project.folder / "noise" / "long.flac", tone(3000, 300))  # 19 MB as floats.
    settings = NOTHING | {"noise": "noise", "noise_probability": 1}
    plan, task = build(augment=settings)
    tracemalloc.start()
    task.load(plan.train[0], np.random.default_rng(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6


def test_a_recorded_room_is_a_convolution_without_its_delay_or_gain(project, crops):
    response = np.zeros(1000)
    response[[100, 433]] = 0.02, 0.01
    write(project.folder / "rooms" / "echo.wav", response)
    ((wet, dry),) = crops(1, impulse_responses="rooms", reverb_probability=1)
    expected = dry + 0.5 * np.concatenate([np.zeros(333), dry[:-333]])
    np.testing.assert_allclose(wet, expected * dry.std() / expected.std(), atol=1e-4)


def test_a_synthetic_room_decays_like_a_room(build):
    plan, _ = build(augment=NOTHING | {"reverb_probability": 1})
    click, times = np.float32(np.arange(RATE) == 0), []
    for seed in range(30):
        tail = plan.setup.augmenter.distort(click, np.random.default_rng(seed))[1:]
        # Schroeder's backward integral, from -5 to -25 dB.
        left = np.cumsum(np.square(tail[::-1], dtype=float))[::-1]
        times.append(3 * np.mean((left < left[0] * 10**-0.5) & (left > left[0] * 10**-2.5)))
    assert 0.08 < min(times) < 0.25 and 0.65 < max(times) < 0.9


@pytest.mark.parametrize("as_speakers", [False, True])
def test_speed_moves_the_pitch_and_keeps_the_length(build, as_speakers):
    settings = {"speeds": [0.9, 1, 1.1], "speeds_as_speakers": as_speakers}
    plan, task = build(augment=NOTHING | settings)
    rng = np.random.default_rng(0)
    samples = [task.load(example, rng) for example in list(plan.train) * 10]
    assert {len(sample.wave) for sample in samples} == {RATE // 2}
    rows = [400, 1000, 360, 900, 440, 1100]
    assert {(pitch(sample.wave.numpy()), sample.label) for sample in samples} == {
        (hertz, row if as_speakers else row % 2) for row, hertz in enumerate(rows)
    }


def test_a_faster_crop_stays_out_of_the_held_out_audio(project, build):
    for speaker in PITCH:  # The last fifth of a speaker's only clip is held out.
        write(project.folder / "tones" / speaker / "clip.wav", np.repeat([0, 0, 0, 0, 0.5], 6400))
    plan, task = build(augment=NOTHING | {"speeds": [2]})
    rng = np.random.default_rng(0)
    assert not any(task.load(example, rng).wave.any() for example in list(plan.train) * 10)


def test_masks_hide_one_run_of_frames_and_one_of_bands(build):
    import torch

    from voxrecipe.ops.families.speaker_encoder.task import masked

    plan, task = build(augment=NOTHING | {"mask_probability": 1, "mask_frames": 6, "mask_bands": 3})
    rng = np.random.default_rng(0)
    batch = task.collate([task.load(plan.train[0], rng) for _ in range(60)])
    mels = torch.randn(60, 80, 50)
    hidden = masked(mels, batch["masks"]) != mels
    frames, bands = hidden.all(dim=1), hidden.all(dim=2)
    assert torch.equal(hidden, frames[:, None] | bands[..., None])
    assert set(frames.sum(dim=1).tolist()) == set(range(7))
    assert set(bands.sum(dim=1).tolist()) == set(range(4))
    losses = task.parts["encoder"].losses
    assert losses(batch)["loss"] != losses(batch | {"masks": 0 * batch["masks"]})["loss"]


def test_evaluation_is_not_augmented(build):
    import torch

    results = []
    heavy = {"noise_probability": 1, "reverb_probability": 1, "mask_probability": 1}
    for augment in (False, heavy):
        plan, task = build(augment=augment, eval_data=SAMPLE_CORPUS)
        rng = np.random.default_rng(0)
        batch = task.collate([task.load(example, rng) for example in plan.held_out])
        with torch.no_grad():
            review = task.review({}, lambda work, items: list(map(work, items)))
            results.append((batch["waves"].tolist(), task.evaluate(batch), review))
    assert results[0] == results[1]


@pytest.mark.parametrize("kind", ["cosine", "angular"])
def test_the_margin_follows_its_formula_and_its_warm_up(build, kind):
    import torch

    from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd

    plan, task = build(margin=0.4, margin_type=kind, margin_warmup_steps=10, scale=20)
    batch = task.collate([task.load(example, np.random.default_rng(0)) for example in plan.train])
    with torch.no_grad():
        voices = task.model["encoder"](MelFrontEnd(plan.setup.config)(batch["waves"]))
        cosines = torch.cosine_similarity(voices[:, None], task.model["head"].weight, dim=2).numpy()
    true = np.arange(len(cosines)), batch["labels"].numpy()
    for task.step, margin in [(0, 0), (5, 0.2), (10, 0.4), (99, 0.4)]:
        logits = 20 * cosines
        angular = np.cos(np.arccos(cosines[true]) + margin)
        logits[true] = 20 * (angular if kind == "angular" else cosines[true] - margin)
        expected = np.mean(np.log(np.exp(logits).sum(axis=1)) - logits[true])
        loss = task.parts["encoder"].losses(batch)["loss"].item()
        assert loss == pytest.approx(expected, rel=1e-4)


def test_the_angular_margin_never_rewards_a_wider_angle():
    import torch

    from voxrecipe.ops.families.speaker_encoder.task import add_angle

    cosines = torch.linspace(-1, 1, 1001, requires_grad=True)
    (widened := add_angle(cosines, 0.5)).sum().backward()
    assert (widened.diff() > 0).all() and (widened < cosines).all()
    assert cosines.grad.isfinite().all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise": "missing"}, "missing"),
        ({"noise": "empty"}, "empty is empty"),
        ({"impulse_responses": "notes"}, "notes holds no audio"),
        ({"noise": "noise", "noise_probability": 0}, "not used while noise_probability is 0"),
        ({"snr_db": [20, 5]}, "give the lowest first: [5, 20]"),
        ({"speeds": []}, "needs 1 or more entries"),
        ({"speeds": [1.1], "speeds_as_speakers": True}, "real speakers are never trained on"),
    ],
)
def test_bad_settings_are_refused_with_their_place(project, sounds, settings, message):
    (project.folder / "empty").mkdir()
    (project.folder / "notes").mkdir()
    (project.folder / "notes" / "README").write_text("The download failed.")
    project.write(tiny_step(augment=settings))
    result = project.cli("validate", project.recipe, expect=2)
    assert message in result.stderr and "recipe.yaml:" in result.stderr


def test_unusable_files_are_named_before_any_rank_starts(project, sounds, build):
    whole = (project.folder / "noise" / "deep" / "hiss.flac").read_bytes()
    (project.folder / "noise" / "cut.flac").write_bytes(whole[: len(whole) // 2])
    (project.folder / "noise" / "text.wav").write_text("<html>")
    write(project.folder / "rooms" / "silent.wav", np.zeros(100))
    project.write(tiny_step(augment=sounds))
    said = project.run(expect=1).stderr
    assert "augment.noise: " in said and "2 clips cannot be used" in said
    assert "cut.flac" in said and "text.wav" in said
    project.write(tiny_step(augment={"impulse_responses": "rooms"}))
    assert "silent.wav: is silent" in project.run(expect=1).stderr
    assert not (project.out / "train" / "work" / "training").exists()
    plan, _ = build(augment=sounds, on_error="skip")
    assert len(plan.setup.augmenter.files) == 2


def test_new_settings_show_in_the_keys_that_a_released_snapshot_has(build):
    released = build()[0].identity
    assert released.keys() == {"crop_seconds", "margin", "scale", "checkpoint", "model", "speakers"}
    released = {"task": "speaker-encoder", **released}
    for change in ({"augment": True}, {"margin_type": "angular"}, {"margin_warmup_steps": 1}):
        identity = build(**change)[0].identity
        assert any(identity[key] != released[key] for key in identity.keys() & released.keys())


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(project, sounds):
    settings = {
        "augment": {"noise": "noise", "speeds_as_speakers": True},
        "margin_type": "angular",
        "margin_warmup_steps": 50,
        "max_steps": 60,
        "checkpoint_every": 7,
    }
    project.write(tiny_step(**settings, workers=3))
    with running(project) as process:
        wait_for_step(project, process, 7)
        children = descendants(process)
    wait_for(lambda: all(map(is_gone, children)))
    assert 0 < project.run().steps["train"]["metrics"]["resumed_from"] < 50
    resumed = published(project)
    project.write(tiny_step(**settings))
    assert not project.run("--force", "train").steps["train"]["metrics"]["resumed_from"]
    assert published(project) == resumed


@pytest.mark.slow
def test_turning_augment_on_restarts_and_the_folders_are_tracked(project, sounds):
    project.write(tiny_step())
    project.run()
    project.write(tiny_step(augment=sounds, max_steps=5))
    assert "starts over: task speaker-encoder -> speaker-encoder with" in project.run().stderr
    shutil.move(project.folder / "noise", project.folder / "moved")
    project.write(tiny_step(augment=sounds | {"noise": "moved"}, max_steps=5))
    assert project.run().steps["train"]["status"] == "cached"
    write(project.folder / "moved" / "hum.wav", tone(50, 1))
    result = project.run()
    assert result.steps["train"]["reasons"] == ["augment.noise: 1 clip new"]
    assert "starts over: data changed" in result.stderr


@pytest.mark.slow
def test_optimize_takes_the_folders_and_keeps_the_rows_of_each_speed(project, sounds, build):
    import torch
    from safetensors.torch import load_file

    tuning = {"data": "tones", "crop_seconds": 0.25, "processes": 1, "max_steps": 2}
    project.write(
        step("hiss", "resample", input="noise", sample_rate=RATE),
        tiny_step(data="tones", augment={"speeds_as_speakers": True}),
        step(
            "tune",
            "optimize",
            checkpoint="${steps.train.checkpoint}",
            augment=sounds | {"noise": "${steps.hiss.dataset}"},
            **tuning,
        ),
    )
    project.run()
    write(project.folder / "rooms" / "b.wav", [1.0, 0.5])
    reasons = project.run("--dry-run").steps["tune"]["reasons"]
    assert reasons == ["augment.impulse_responses: 1 clip new"]

    start = shutil.copytree(project.out / "train" / "checkpoint", project.folder / "start")
    stored = load_file(start / "model.safetensors")
    assert (len(stored["head.weight"]), len(stored["speed_head.weight"])) == (2, 4)
    augment = {"speeds": [1, 1.1, 1.2], "speeds_as_speakers": True}
    _, task = build(step("again", "optimize", checkpoint="start", augment=augment, **tuning))
    task.initialise(lambda work, items: list(map(work, items)))
    real, known, new = task.model["head"].weight.split(2)
    assert torch.equal(real, stored["head.weight"])
    assert torch.equal(known, stored["speed_head.weight"][2:])
    assert new.norm(dim=1).tolist() == pytest.approx([1, 1])


@pytest.mark.filterwarnings("error:Empty filters")
@pytest.mark.parametrize("rate", [8000, 11025, 16000, 22050, 24000, 44100, 48000])
def test_an_encoder_at_any_rate_exports_verifies_and_embeds(project, build, rate):
    import librosa
    import torch

    from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd

    plan, task = build(model=TINY | {"sample_rate": rate})
    (project.folder / "encoder").mkdir()
    task.save(project.folder / "encoder")
    project.write(
        step("gguf", "export", checkpoint="encoder", dtype="f32"),
        step("check", "verify", model="${steps.gguf.model}", checkpoint="encoder"),
    )
    model = project.run().steps["gguf"]["outputs"]["model"]
    clip = SAMPLE_CORPUS / "uz-male" / "04.flac"
    (result,) = project.cli("embed", model, clip, "--json", "--threads", 1).json
    samples = torch.from_numpy(librosa.load(clip, sr=rate)[0])
    with torch.no_grad():
        expected = task.model["encoder"](MelFrontEnd(plan.setup.config)(samples[None]))[0].numpy()
    assert np.linalg.norm(result["embedding"] - expected) < 1e-3 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shrink", "most", "least"),
    [(2, 0.04, 0.05), pytest.param(1, 0.01, 0.015, marks=pytest.mark.soak)],
)
def test_quieter_clips_raise_the_eer_unless_the_encoder_was_augmented(
    project, data, shrink, most, least
):
    clean, rng = data / "librispeech" / "test", np.random.default_rng(0)
    for file in sorted(clean.rglob("*.flac")):
        samples = soundfile.read(file)[0] * 10 ** (-rng.uniform(0, 12) / 20)
        write(project.folder / "quiet" / file.relative_to(clean), samples)

    def cost(augment):
        training = tiny_step(
            data=data / "librispeech" / "train",
            model={"channels": 64 // shrink, "embedding_dim": 128, "sample_rate": RATE},
            augment=augment,
            optimizer="aurora-adafactor",
            crop_seconds=1 / shrink,
            batch_size=16 // shrink,
            max_steps=200,
            warmup_steps=20,
            schedule="cosine",
        )
        model = "${steps.train.checkpoint}"
        project.write(
            training,
            step("clean", "evaluate", model=model, data=clean),
            step("quiet", "evaluate", model=model, data="quiet"),
        )
        found = project.run().steps
        return found["quiet"]["metrics"]["eer"] - found["clean"]["metrics"]["eer"]

    assert cost(augment=True) < most
    assert cost(augment=False) > least
