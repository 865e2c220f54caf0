"""Each family's step without a GPU. Qwen3-TTS's is beside its tiny model."""

from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from tests.ops.families.token_lm.support import SPEECH, save_language_model, token_clip
from tests.ops.families.vits.support import write_corpus
from tests.ops.training.fake_gpu import forward_on_cuda, planned, step_on_meta
from tests.ops.training.support import encoder_step, needs_coqui
from tests.support import Project, step
from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
from voxrecipe.ops.families.token_lm import loss
from voxrecipe.ops.families.token_lm import task as token_task
from voxrecipe.ops.optim.aurora_adafactor import AuroraAdafactor
from voxrecipe.ops.speech_codecs.token_set import write_token_set

pytestmark = pytest.mark.slow

MIXED_DEVICES = "same device|Device Propagation|two different devices"


def encoder(project, architecture="qwen3-tts", **params):
    model = {"channels": 16, "embedding_dim": 16, "architecture": architecture}
    project.write(encoder_step(model=model, augment=True, **params))
    return planned(project)


def language_model(project, family="llama", lora=False, **settings):
    clips = [token_clip(project.folder, f"c{n}", [[n] * (n + 2)] * 2) for n in range(2)]
    write_token_set(project.folder / "tokens", SPEECH, clips)
    given = {"checkpoint": save_language_model(project.folder / "lm", family, **settings)}
    given |= {"task": "token-lm", "data": "tokens", "batch_size": 2, "held_out": 0}
    project.write(step("train", "optimize", **given, lora=lora, max_steps=1))
    return planned(project)


@pytest.mark.parametrize(
    ("architecture", "params", "optimizer"),
    [
        ("qwen3-tts", {}, "aurora-adafactor"),
        ("speechbrain", {"margin_type": "angular"}, None),
        ("wespeaker", {}, None),
    ],
)
def test_a_speaker_encoder(project, architecture, params, optimizer):
    plan = encoder(project, architecture, **params)
    forward_on_cuda(plan)
    step_on_meta(plan, optimizer)


@pytest.mark.parametrize(
    ("family", "options", "optimizer"),
    [
        ("llama", {"num_key_value_heads": 1}, "muon"),
        ("gpt2", {"lora": True}, "adafactor"),
    ],
)
def test_a_token_model(project, family, options, optimizer):
    plan = language_model(project, family, **options)
    forward_on_cuda(plan)
    step_on_meta(plan, optimizer)


@pytest.fixture(scope="module")
def voice(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("voice"))
    data = write_corpus(project.folder / "corpus", (0.5, 22050, "ab"), (0.6, 22050, "ab cd"))
    (data / "metadata.csv").write_text(
        "file_name,text,speaker\nwavs/c0.wav,ab,a\nwavs/c1.wav,cd,b\n"
    )
    model = {"preset": "tiny", "use_speaker_embedding": True}
    model |= {"resblock_kernel_sizes_decoder": [3], "resblock_dilation_sizes_decoder": [[1, 3]]}
    model |= {"resblock_type_decoder": "2", "periods_multi_period_discriminator": [2]}
    given = {"model": model, "batch_size": 2, "held_out": 0, "max_steps": 1}
    project.write(step("train", "train-ddp", task="vits", data=data, **given))
    return planned(project)


@pytest.fixture
def searches(monkeypatch):
    """The devices of each alignment search's arguments. The search itself needs values."""
    from TTS.utils.audio import torch_transforms

    from voxrecipe.ops.families.vits.training import alignment

    def align(*tensors):
        seen.append({each.device.type for each in tensors})
        return torch.zeros_like(tensors[0])

    seen = []
    monkeypatch.setattr(alignment, "align", align)
    monkeypatch.setattr(torch_transforms, "mel_basis", {})  # It would keep the fakes.
    return seen


@needs_coqui
def test_a_voice(voice, searches):
    forward_on_cuda(voice)
    step_on_meta(voice)
    assert searches == [{"cuda"}, {"cuda"}, {"meta"}]


@needs_coqui
def test_a_voice_that_is_tuned_without_a_discriminator(voice, searches):
    base = SimpleNamespace(level=0.1)
    tuning = SimpleNamespace(base=base, new_rows=[1], highest_frequency=7700, uses_adamw=True)
    task = voice.task.replace("task:VitsTask", "onnx_tuning:OnnxTuningTask")
    config = deepcopy(voice.setup.config)
    config.model_args.update(
        {"init_discriminator": False, "freeze_encoder": True, "freeze_DP": True}
    )
    plan = replace(voice, task=task, setup=replace(voice.setup, config=config, tuning=tuning))
    forward_on_cuda(plan)
    step_on_meta(plan)
    assert searches == [{"cuda"}, {"cuda"}, {"meta"}]


def test_a_layer_that_is_left_on_the_cpu_is_caught(project, monkeypatch):
    monkeypatch.setattr(MelFrontEnd, "to", lambda self, device: self)
    with pytest.raises(RuntimeError, match=MIXED_DEVICES):
        forward_on_cuda(encoder(project))


def test_grouped_heads_are_caught(project, monkeypatch):
    monkeypatch.setattr(token_task, "keep_attention_fused", lambda model, device: None)
    with pytest.raises(AssertionError, match="grouped heads"):
        forward_on_cuda(language_model(project, num_key_value_heads=1))


def test_a_gradient_that_is_made_on_the_cpu_is_caught(project, monkeypatch):
    def backward(context, gradient):
        log_probabilities, _ = context.saved_tensors
        return log_probabilities.exp() - torch.zeros(log_probabilities.shape), None

    monkeypatch.setattr(loss._CrossEntropy, "backward", backward)
    with pytest.raises(RuntimeError, match=MIXED_DEVICES):
        step_on_meta(language_model(project))


def test_a_moment_that_is_made_on_the_cpu_is_caught(project, monkeypatch):
    def step_rest(self, slots, group):
        for slot in slots:
            torch.zeros(slot.weight.shape).lerp_(slot.gradient, 0.1)

    monkeypatch.setattr(AuroraAdafactor, "_step_rest", step_rest)
    with pytest.raises(RuntimeError, match=MIXED_DEVICES):
        step_on_meta(language_model(project), "adafactor")
