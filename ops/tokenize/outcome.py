"""What a run of `tokenize` leaves behind: its manifest, metrics, bad clips and report."""

from collections.abc import Sequence

import numpy as np
import torch

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_file import load_tokens, misfit
from voxrecipe.ops.speech_codecs.token_set import TokenClip, write_token_set
from voxrecipe.ops.tokenize.cache import NOT_ENCODED
from voxrecipe.ops.tokenize.params import TokenizeParams
from voxrecipe.ops.tokenize.update import CacheUpdate
from voxrecipe.runner.api import Bars, Histogram, Outcome, Section, Step

_SAMPLED_CLIPS = 1000
_LENGTH_BINS = 30


def write_outcome(
    params: TokenizeParams,
    selected: Sequence[tuple[Clip, str]],
    rejects: Rejects,
    update: CacheUpdate,
    step: Step,
) -> Outcome:
    """`selected` are this run's clips, each with its resolved path."""
    cache = update.cache
    clips = [
        TokenClip(
            id=clip.id,
            audio=path,
            tokens=cache.path(entry.name),
            frames=entry.frames,
            digest=entry.values,
            text=clip.text,
            speaker=clip.speaker,
            reply_to=clip.reply_to,
            unverified=entry.unverified,
        )
        for clip, path in selected
        if (entry := update.entries.get(path))
    ]
    write_token_set(step.output("tokens"), cache.origin.tokenizer, clips, step.relative)
    step.track(step.relative(clip.tokens) for clip in clips)
    if clips:
        step.show(*_usage_sections(clips, cache.origin.tokenizer))

    for clip, path in selected:
        if failure := update.failures.get(path):
            rejects.add(clip, failure.reason, failure.check)
    is_empty = bool(rejects.errors) and not clips and not params.shard
    error = rejects.judge(step, params.on_error, rejects.show(step), is_empty=is_empty)
    if error and clips:
        error += "\nThe good clips are finished and kept."

    metrics = {
        "processed": len(update.encoded),
        "reused": len(clips) - len(update.encoded),
        "relinked": len(update.relinked),
        "unverified": sum(clip.unverified for clip in clips),
        "failed": len(rejects.errors),
    }
    counts = ", ".join(f"{number:,} {name}" for name, number in metrics.items() if number)
    return Outcome(
        metrics=metrics | {"frames": sum(clip.frames for clip in clips)},
        summary=f"{counts or 'no clips'}; token files are in {cache.root}",
        error=error,
        chosen={"num_codebooks": cache.origin.tokenizer.num_codebooks},
        finished=not any(failure.check == NOT_ENCODED for failure in update.failures.values()),
    )


def _usage_sections(clips: Sequence[TokenClip], info: TokenizerInfo) -> list[Section]:
    """How much of each codebook the corpus uses, and how long its clips are."""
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
