"""A model that an op cannot take is refused before anything runs."""

import json

import pytest

from tests.ops.training.support import encoder_step
from tests.support import SAMPLE_CORPUS, step

TOKENS = step("tokens", "tokenize", data=SAMPLE_CORPUS, tokenizer="kyutai/mimi")
LM = {"data": "${steps.tokens.tokens}", "max_steps": 1}
SPEECH = {"data": "${steps.audio.dataset}", "max_steps": 1}
MAKERS = [
    TOKENS,
    step("audio", "resample", input=SAMPLE_CORPUS),
    encoder_step("encoder"),
    step("voice", "train-ddp", task="vits", **SPEECH),
    step("lm", "train-ddp", task="token-lm", model="distilbert/distilgpt2", **LM),
    step("tuned", "optimize", checkpoint="${steps.lm.checkpoint}", **LM),
    step("named", "optimize", checkpoint="some/model", task="token-lm", **LM),
    step("gguf", "export", checkpoint="${steps.encoder.checkpoint}"),
    step("onnx", "export", checkpoint="${steps.voice.checkpoint}"),
]


def of(id):
    return f"${{steps.{id}.checkpoint}}"


@pytest.mark.parametrize(
    ("op", "params", "message"),
    [
        ("export", {"checkpoint": of("lm"), "format": "onnx"}, "and format onnx is for speaker"),
        ("export", {"checkpoint": of("tuned"), "dtype": "bf16"}, "a language model in gguf takes"),
        ("export", {"checkpoint": of("named"), "format": "onnx"}, "is a language model"),
        ("export", {"checkpoint": "gpt", "format": "onnx"}, "is a language model"),
        ("verify", {"model": "${steps.gguf.model}", "checkpoint": of("voice")}, "is a VITS voice"),
        ("export", {"checkpoint": of("encoder"), "language": "uz"}, "language does not apply"),
        ("export", {"checkpoint": of("voice"), "layout": "spk_enc"}, "layout does not apply"),
        (
            "verify",
            {"model": "${steps.onnx.model}", "audio": SAMPLE_CORPUS},
            "audio does not apply",
        ),
        ("optimize", {"checkpoint": of("voice"), **LM}, "a VITS voice trains on type dataset"),
        ("optimize", {"checkpoint": of("lm"), **SPEECH}, "language model trains on type tokens"),
        ("optimize", {"checkpoint": of("voice"), "margin": 0.1, **SPEECH}, "margin does not apply"),
        ("optimize", {"checkpoint": of("encoder"), "task": "vits", **SPEECH}, "a speaker encoder"),
        ("optimize", {"checkpoint": "gpt", "task": "vits", **SPEECH}, "is a language model"),
        ("train-ddp", {"task": "token-lm", "model": of("voice"), **LM}, '"model" is a VITS voice'),
    ],
)
def test_a_wrong_family_exits_2_at_its_line(project, op, params, message):
    (project.folder / "gpt").mkdir()
    (project.folder / "gpt" / "config.json").write_text(
        json.dumps({"architectures": ["GPT2LMHeadModel"]})
    )
    project.write(*MAKERS)
    project.cli("validate", "--recipe-only", project.recipe)
    last_good_line = len(project.recipe.read_text().splitlines())

    project.write(*MAKERS, step("wrong", op, **params))
    (fault,) = [
        line
        for line in project.cli("validate", "--recipe-only", "recipe.yaml", expect=2).stderr.split(
            "\n"
        )
        if 'step "' in line
    ]
    assert message in fault
    assert int(fault.split(":")[1]) > last_good_line + 2
    assert message in project.run(expect=2).stderr
    assert not project.out.exists()


def test_an_encoder_that_lies_beside_another_model_is_still_an_encoder(project):
    import torch

    from tests.cpp_check.encoders import random_weights

    (project.folder / "config.json").write_text('{"architectures": ["GPT2LMHeadModel"]}')
    weights = {name: torch.from_numpy(values) for name, values in random_weights().items()}
    torch.save(weights, project.folder / "encoder.pt")
    project.write(step("gguf", "export", checkpoint="encoder.pt"))
    assert project.run().steps["gguf"]["metrics"]["tensors"] == 76
