import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from voxrecipe.ops.speech_codecs.tiling import convolved, tiled, time_first


@settings(derandomize=True, deadline=None, max_examples=60)
@given(length=st.integers(12, 400), block=st.integers(1, 150), steps=st.integers(1, 90))
def test_tiles_give_what_one_pass_gives(length, block, steps):
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv1d(1, 2, 5, padding=4, dilation=2, padding_mode="reflect"),
        nn.Tanh(),
        nn.Conv1d(2, 2, 6, stride=3, padding=2),
        nn.Conv1d(2, 3, 3, padding=1),
    ).double()
    signal = torch.randn(length, 1, dtype=torch.float64)
    pieces = list(convolved(network, signal.split(block), steps))
    torch.testing.assert_close(torch.cat(pieces), time_first(network)(signal))


def test_no_tile_outgrows_its_frames_and_context():
    sizes = []

    def repeat(tile):
        sizes.append(len(tile))
        return tile.repeat_interleave(3)

    pieces = tiled(repeat, [torch.arange(1000)], frames=20, context=5, upsampling=3)
    assert torch.equal(torch.cat(list(pieces)), torch.arange(1000).repeat_interleave(3))
    assert max(sizes) == 30
