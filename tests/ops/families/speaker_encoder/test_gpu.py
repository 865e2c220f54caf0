"""A checkpoint listens on a GPU for `embed`, `segment`, `select` and `evaluate`."""

import pytest
import torch

from tests.cpp_check.encoders import relative_l2
from tests.ops.families.speaker_encoder.published import embedded, speech, speechbrain, wespeaker
from voxrecipe.ops.models.devices import best_device


@pytest.mark.cuda
@pytest.mark.parametrize("maker", [speechbrain, wespeaker])
def test_a_gpu_gives_the_makers_vector(project, maker):
    def allocations():
        return torch.cuda.memory_stats(best_device(None)).get("allocation.all.allocated", 0)

    published, before = maker(project.folder / "model"), allocations()
    found = embedded(project, published.folder, speech())
    assert allocations() > before
    assert relative_l2(found, published.embed(speech())) < 1e-3
