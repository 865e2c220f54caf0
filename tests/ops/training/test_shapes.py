import numpy as np
import pytest

from voxrecipe.ops.training.shapes import fixed_lengths


def padding(lengths):
    bounds = np.array(fixed_lengths(lengths))
    assert len(bounds) <= 16
    return 1 - np.sum(lengths) / bounds[np.searchsorted(bounds, lengths)].sum()


@pytest.mark.parametrize("lengths", [[5], [7, 7, 3], range(1, 17)])
def test_a_few_lengths_get_no_padding(lengths):
    assert padding(list(lengths)) == 0


def test_a_few_long_clips_do_not_lengthen_the_others():
    lengths = np.random.default_rng(0).integers(20_000, 200_000, 10_000)
    assert padding([*lengths, 1_300_000, 90_000_000]) < 0.08
