"""The part of a corpus that one run answers for."""

from dataclasses import dataclass

from voxrecipe.ops.corpus import Clip, Finding, read_corpus
from voxrecipe.ops.tokenize.cache import resolve_all
from voxrecipe.ops.tokenize.params import TokenizeParams
from voxrecipe.ops.tokenize.shards import Shard
from voxrecipe.runner.api import Step


@dataclass(frozen=True)
class Selection:
    clips: list[tuple[Clip, str]]
    """Each with its resolved path."""
    audio: dict[str, str]
    """The SHA-256 of each resolved path that can be read."""
    findings: list[Finding]


def select(params: TokenizeParams, step: Step) -> Selection:
    corpus = read_corpus(
        params.data, layout=params.layout, encoding=params.encoding, pairs_file=params.pairs_file
    )
    listed = [clip.audio for clip in corpus.clips]
    paths, digests = resolve_all(listed), step.digests(listed)
    # Shards take turns by content, so that identical audio meets in one of them.
    shard = Shard.parse(params.shard or "0/1")
    ours = set(shard.share(dict.fromkeys(digests)))
    rows = [row for row in zip(corpus.clips, paths, digests, strict=True) if row[2] in ours]
    return Selection(
        clips=[(clip, path) for clip, path, _ in rows],
        audio={path: digest for _, path, digest in rows if digest},
        findings=shard.share(corpus.findings),
    )
