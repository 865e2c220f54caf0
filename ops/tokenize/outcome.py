"""What a run of `tokenize` leaves behind: its manifest, metrics, bad clips and report."""

from collections.abc import Sequence

import numpy as np
import torch

from voxrecipe.ops.corpus import Clip, Finding
from voxrecipe.ops.corpus.findings import listed
from voxrecipe.ops.corpus.listings import write_listing
from voxrecipe.ops.speech_codecs.description import TokenizerInfo
from voxrecipe.ops.speech_codecs.token_file import load_tokens, misfit
from voxrecipe.ops.speech_codecs.token_set import TokenClip, write_token_set
from voxrecipe.ops.tokenize.cache import NOT_ENCODED
from voxrecipe.ops.tokenize.params import TokenizeParams
from voxrecipe.ops.tokenize.update import CacheUpdate
from voxrecipe.runner.api import Bars, Histogram, Outcome, Section, Step, Table, count

_FINDINGS_FILE = "findings.txt"
_MOST_LISTED = 25
_MOST_IN_REPORT = 200
_SAMPLED_CLIPS = 1000
_LENGTH_BINS = 30


def write_outcome(
    params: TokenizeParams,
    selected: Sequence[tuple[Clip, str]],
    findings: Sequence[Finding],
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
    write_token_set(step.output("tokens"), cache.origin.tokenizer, clips)
    step.track(clip.tokens for clip in clips)
    if clips:
        step.show(*_usage_sections(clips, cache.origin.tokenizer))

    errors = [finding for finding in findings if finding.severity == "error"]
    errors += (
        Finding(failure.check, "error", clip.id, clip.origin, failure.reason)
        for clip, path in selected
        if (failure := update.failures.get(path))
    )
    warnings = [finding for finding in findings if finding.severity != "error"]
    _write_findings(errors + warnings, step)
    if warnings:
        step.warn(_listing("warning", warnings, step))
    error = _listing("bad clip", errors, step) if errors else None
    if error and params.on_error == "skip" and (clips or params.shard):
        step.warn(error)
        error = None
    elif error and clips:
        error += "\nThe other clips are done. Fix these, or set on_error: skip."

    metrics = {
        "processed": len(update.encoded),
        "reused": len(clips) - len(update.encoded),
        "relinked": len(update.relinked),
        "unverified": sum(clip.unverified for clip in clips),
        "failed": len(errors),
    }
    counts = ", ".join(f"{number:,} {name}" for name, number in metrics.items() if number)
    return Outcome(
        metrics=metrics | {"frames": sum(clip.frames for clip in clips)},
        summary=f"{counts or 'no clips'}; token files are in {cache.root}",
        error=error,
        chosen={"num_codebooks": cache.origin.tokenizer.num_codebooks},
        finished=not any(failure.check == NOT_ENCODED for failure in update.failures.values()),
    )


def _write_findings(findings: Sequence[Finding], step: Step) -> None:
    write_listing(step.work / _FINDINGS_FILE, findings)
    if findings:
        table = Table(
            title="Findings",
            caption=f"{len(findings):,} in all.",
            columns=["severity", "where", "what"],
            rows=[[f.severity, f.origin, f.message] for f in findings[:_MOST_IN_REPORT]],
        )
        step.show(table)


def _listing(noun: str, findings: Sequence[Finding], step: Step) -> str:
    lines = listed(findings, _MOST_LISTED, see=str(step.work / _FINDINGS_FILE))
    return "\n  ".join([f"{count(len(findings), noun)} in the corpus:", *lines])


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
