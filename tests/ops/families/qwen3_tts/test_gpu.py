"""What Qwen3-TTS does on a GPU: on fake tensors, in the CPU's fp16, and on a real card."""

import numpy as np
import pytest
import torch

from tests.ops.families.qwen3_tts.conftest import write_clip
from tests.ops.training.fake_gpu import forward_on_cuda, planned, step_on_meta
from tests.support import step
from voxrecipe.ops.families.qwen3_tts.folder import ModelFolder
from voxrecipe.ops.families.qwen3_tts.speak import Synthesizer
from voxrecipe.ops.models.devices import best_device
from voxrecipe.ops.models.torch_settings import exact_float32

pytestmark = pytest.mark.slow


def write_recipe(project, tiny, **params):
    for index, text in enumerate(["Ha.", "Siz."]):
        write_clip(project.folder / "clips" / f"{index}.wav", "uz-male", 0.4 + index / 9, text)
    given = {"task": "qwen3-tts", "checkpoint": tiny.base, "data": "${steps.tokens.tokens}"}
    given |= {"language": "uz", "batch_size": 2, "held_out": 0, "max_steps": 1, "processes": 1}
    project.write(
        step("tokens", "tokenize", data="clips", tokenizer=tiny.base),
        step("train", "optimize", **given | params),
    )


@pytest.mark.parametrize("lora", [True, False])
def test_a_step_on_a_fake_gpu(tiny, project, lora):
    write_recipe(project, tiny, lora=lora)
    plan = planned(project)
    for half, types in forward_on_cuda(plan).items():
        predictor = {each for name, each in types.items() if "code_predictor.model" in name}
        assert predictor == {torch.float32 if half == torch.float16 else half}
    step_on_meta(plan)


def test_a_step_reads_no_value(tiny):
    """Fake tensors cannot show this one, since transformers knows them and then reads nothing."""
    talker = ModelFolder.locate(str(tiny.base), None).talker()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        talker.model.run(torch.zeros(2, 5, talker.config.hidden_size))
    called = {event.name for event in profile.events()}
    assert "aten::linear" in called and "aten::item" not in called


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_lora_learns_in_fp16(tiny, project, device):
    rote = {"optimizer": "adamw", "lr": 0.003, "warmup_steps": 0, "log_every": 1}
    write_recipe(project, tiny, device=device, **rote)
    exact = project.run("--set=train.precision=fp32").steps["train"]["metrics"]
    half = project.run("--set=train.precision=fp16", "--set=train.max_steps=8", "--force=train")
    metrics = half.steps["train"]["metrics"]
    assert metrics["loss_first"] != exact["loss_first"]
    assert metrics["loss_first"] == pytest.approx(exact["loss_first"], rel=2e-3)
    assert metrics["loss_last"] < metrics["loss_first"] / 2


@pytest.mark.cuda
def test_a_gpu_speaks_as_the_cpu_does(tiny):
    model, clip = ModelFolder.locate(str(tiny.base), None), str(tiny.clips / "a.wav")
    synthesizer = Synthesizer(model, best_device(None), None)
    codes = synthesizer.codes(tiny.text, clip, "english", 7, seed=None)
    assert torch.equal(codes, tiny.greedy[True, False][0].T)
    with exact_float32:
        samples = synthesizer.codec.decode(tiny.codes["a"].T)
    np.testing.assert_allclose(samples, tiny.samples["a"], atol=1e-3)
