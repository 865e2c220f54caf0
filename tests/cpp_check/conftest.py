from functools import cache
from types import SimpleNamespace

import pytest

from tests.cpp_check.encoders import export, random_weights, save_checkpoint
from tests.cpp_check.gguf_writer import File


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """One small encoder: its weights, its checkpoint, and its export in each type."""
    return _make_small(tmp_path_factory.getbasetemp() / "small-encoder")


@cache  # Other folders import the fixture, and pytest would set it up once for each.
def _make_small(folder):
    from voxrecipe.ops.families.speaker_encoder.reference import load_reference

    weights = random_weights()
    checkpoint = save_checkpoint(folder / "checkpoint", weights)
    paths = export(checkpoint, folder)
    return SimpleNamespace(
        weights=weights,
        checkpoint=checkpoint,
        paths=paths,
        files={dtype: File.read(path) for dtype, path in paths.items()},
        reference=load_reference(str(checkpoint), None),
    )
