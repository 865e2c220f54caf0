"""The alignment search as a Triton kernel: one program for each clip, parallel over its tokens."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def search(scores: Tensor, frames: Tensor, tokens: Tensor) -> Tensor:
    clips, height, width = scores.shape
    scores = scores.float().contiguous()
    totals, path = torch.empty_like(scores), torch.zeros_like(scores)
    block = triton.next_power_of_2(width)
    # One stage, or a frame's totals could be loaded ahead of the barrier that guards them.
    _search[(clips,)](scores, totals, path, frames, tokens, height, width, block, num_stages=1)
    return path


@triton.jit  # type: ignore[untyped-decorator]
def _search(scores, totals, path, frames, tokens, height, width, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    clip = tl.program_id(0)
    start = clip.to(tl.int64) * height * width
    frame_count, token_count = tl.load(frames + clip), tl.load(tokens + clip)
    token = tl.arange(0, BLOCK)
    is_real = token < token_count

    # A token's total is that of the best path that reaches it at this frame.
    total = tl.load(scores + start + token, mask=token == 0, other=float("-inf"))
    for frame in range(1, frame_count):
        row = start + frame * width + token
        tl.store(totals + row - width, total, mask=is_real)
        tl.debug_barrier()  # Each token reads what another thread has stored.
        moved = tl.load(totals + row - width - 1, mask=is_real & (token > 0), other=float("-inf"))
        total = tl.maximum(total, moved) + tl.load(scores + row, mask=is_real, other=0.0)

    # Walk back from the end. On a tie the path stays with its token.
    at = token_count - 1
    for behind in range(1, frame_count):
        cell = start + (frame_count - behind) * width + at
        tl.store(path + cell, 1.0)
        stayed = tl.load(totals + cell - width)
        came = tl.load(totals + cell - width - 1, mask=at > 0, other=float("-inf"))
        at -= (stayed < came).to(at.dtype)
    tl.store(path + start + at, 1.0)
