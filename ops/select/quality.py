"""Measuring each clip's quality, and showing what a limit on it keeps."""

import heapq
from collections.abc import Iterator, Sequence
from importlib.metadata import version

import numpy as np
from msgspec.structs import replace

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.probes import map_clips
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.listening import quality
from voxrecipe.runner.api import Audio, Histogram, Section, Step, available_cores

_PLAYED_ON_A_SIDE, _PLAYED_SECONDS = 3, 10


def with_quality(clips: Sequence[Clip], rejects: Rejects, step: Step) -> list[Clip]:
    def work(source: str) -> float:
        return round(quality.overall(audio.load(source, quality.SAMPLE_RATE)), 2)

    method, threads = version("speechmos"), available_cores()
    found = map_clips("judging quality", work, float, method, clips, rejects, step, threads)
    return [replace(clip, quality=score) for clip, score, _ in found]


def quality_sections(clips: Sequence[Clip], limit: float) -> Iterator[Section]:
    sides = {
        "kept": [clip for clip in clips if (clip.quality or 0) >= limit],
        "left out": [clip for clip in clips if (clip.quality or 0) < limit],
    }
    edges = np.linspace(1, 4, 31)
    counts = {
        side: np.histogram(np.clip([clip.quality or 0 for clip in own], 1, 4), edges)[0].tolist()
        for side, own in sides.items()
    }
    caption = "Clean speech scores 3 or more. Noise or music beneath it lowers that."
    yield Histogram(
        title="Quality", caption=caption, x_label="DNSMOS", edges=edges.tolist(), counts=counts
    )
    for side, own in sides.items():
        nearest = heapq.nsmallest(_PLAYED_ON_A_SIDE, own, lambda c: abs((c.quality or 0) - limit))
        for clip in nearest:
            if wav := audio.excerpt(clip.audio, _PLAYED_SECONDS):
                title = f"{side.capitalize()} at {clip.quality:.2f}: {clip.id}"
                yield Audio(title=title, caption=clip.text or "", data=wav)
