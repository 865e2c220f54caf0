"""How much of each codebook a corpus uses, for the report."""

from collections.abc import Sequence

import numpy as np
import torch

from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_file import load_tokens, misfit
from voxrecipe.ops.speech_codecs.token_set import TokenClip
from voxrecipe.runner.api import Bars, Histogram, Section

_SAMPLED_CLIPS = 1000
_LENGTH_BINS = 30


def usage_sections(clips: Sequence[TokenClip], info: TokenizerInfo) -> list[Section]:
    counts = torch.zeros(info.num_codebooks, info.codebook_size, dtype=torch.int64)
    sample = clips[:: -(-len(clips) // _SAMPLED_CLIPS)]
    for clip in sample:
        if not misfit(tokens := load_tokens(clip.tokens), info):
            counts.scatter_add_(1, tokens, torch.ones_like(tokens))
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    lengths, edges = np.histogram([clip.frames for clip in clips], _LENGTH_BINS)
    return [
        Bars(
            title="Token usage",
            caption=f"Of {info.codebook_size:,} codes a codebook, in {len(sample):,} clips. "
            "Perplexity is the number of equally likely codes that would carry as much.",
            y_label="codes",
            labels=[str(number) for number in range(info.num_codebooks)],
            groups={
                "used": counts.count_nonzero(1).tolist(),
                "perplexity": torch.special.entr(shares).sum(1).exp().round().tolist(),
            },
        ),
        Histogram(
            title="Clip lengths",
            x_label="frames",
            edges=edges.tolist(),
            counts={"clips": lengths.tolist()},
        ),
    ]
