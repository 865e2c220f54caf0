"""Random speaker encoders and their exports, for the encoder benchmarks."""

import contextlib
import io
import json
from pathlib import Path

import torch

from voxrecipe.ops.families.speaker_encoder.ecapa import EcapaTdnn
from voxrecipe.runner import run_recipe

DTYPES = ("f32", "f16", "bf16", "q8_0")


def random_encoder(config, seed=0):
    """Kaiming-scaled: under PyTorch's default, the biases would drown the weights."""
    torch.manual_seed(seed)
    model = EcapaTdnn(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("weight"):
            torch.nn.init.kaiming_normal_(parameter)
    return model


def export_all(checkpoint, folder, **others):
    """The checkpoint's GGUF file for each type, and a file for each other set of parameters."""
    wanted = {dtype: {"dtype": dtype} for dtype in DTYPES} | others
    steps = [
        {"id": id, "op": "export", "with": {"checkpoint": str(checkpoint), **params}}
        for id, params in wanted.items()
    ]
    recipe = folder / "export.yaml"
    recipe.write_text(json.dumps({"version": 1, "name": "export", "steps": steps}))
    with contextlib.redirect_stderr(io.StringIO()):
        run = run_recipe(recipe, out=folder / "out")
    return {step.id: Path(step.outputs["model"]) for step in run.steps}
