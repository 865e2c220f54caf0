"""Random encoders, and their exports."""

import sysconfig
from pathlib import Path

import msgspec
import numpy as np
from safetensors.numpy import save_file

from tests.support import Project, step
from voxrecipe.ops.checkpoint import WEIGHTS_FILE, CheckpointInfo, write_info
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig

DTYPES = ("f32", "f16", "bf16", "q8_0")
SMALL = EcapaConfig.of_width(64, 48)
PROGRAM = Path(sysconfig.get_path("scripts")) / "voxrecipe-check"


def random_weights(config=SMALL, seed=0):
    """Kaiming-scaled. Under PyTorch's default the biases dominate, and hide a wrong weight."""
    random, weights = np.random.default_rng(seed), {}
    for name, shape in config.tensor_shapes().items():
        scale = 0.1 if len(shape) == 1 else np.sqrt(2 / np.prod(shape[1:]))
        weights[name] = random.standard_normal(shape, np.float32) * np.float32(scale)
        weights[name] += name.endswith("running_var")
    return weights


def save_checkpoint(folder, weights, config=SMALL):
    write_info(folder, CheckpointInfo(task="speaker-encoder", model=msgspec.to_builtins(config)))
    save_file(weights, folder / WEIGHTS_FILE)
    return folder


def export(checkpoint, folder, dtypes=DTYPES):
    """The exported file for each type."""
    folder.mkdir(exist_ok=True)
    project = Project(folder)
    project.write(*(step(dtype, "export", checkpoint=checkpoint, dtype=dtype) for dtype in dtypes))
    return {id: Path(result["outputs"]["model"]) for id, result in project.run().steps.items()}


def noise(samples, seed=0):
    swell = np.abs(np.sin(np.arange(samples) / 700))
    return (np.random.default_rng(seed).uniform(-0.3, 0.3, samples) * swell).astype(np.float32)


def relative_l2(found, expected):
    return np.linalg.norm(np.ravel(found) - np.ravel(expected)) / np.linalg.norm(expected)


def findings(report, status="fail"):
    return {(c.id, c.subject): c.message for c in report.checks if c.status == status}
