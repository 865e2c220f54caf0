"""An op that writes each clip's waveform outline, as web audio players want it."""

import json
from pathlib import Path
from typing import Annotated

from voxrecipe.ops.corpus import named_files, read_corpus
from voxrecipe.ops.kinds import DATASET
from voxrecipe.runner import api

PEAKS = api.Kind("peaks")


class PeaksParams(api.Params, kw_only=True, frozen=True):
    data: Annotated[str, api.source("The clips.", DATASET)]
    points: Annotated[api.PositiveInt, api.param("Values in each outline.")] = 100


def run(params: PeaksParams, step: api.Step) -> api.Outcome:
    import numpy as np  # Heavy imports go here, so that validation and cached runs stay quick.

    from voxrecipe.ops.corpus import audio

    def outline(source: str, destination: Path) -> float:
        stretches = np.array_split(np.abs(audio.load(source)), params.points)
        peaks = [float(stretch.max(initial=0)) for stretch in stretches]
        destination.write_text(json.dumps(peaks))
        return max(peaks)

    clips = read_corpus(params.data).clips
    items = [api.Item(clip.audio, f"{clip.id}.json") for clip in clips]
    results = step.map_items(items, outline, returns=float, into="peaks", settings=params.points)

    done = {}
    for clip, result in zip(clips, results, strict=True):
        if isinstance(result, api.Failed):
            step.warn(f"{clip.origin}: {result.reason}")
        else:
            done[clip.id] = result
    index = {clip_id: result.file for clip_id, result in done.items()}
    (step.output("peaks") / "index.json").write_text(json.dumps(index))

    loudest = sorted(done, key=lambda clip_id: -done[clip_id].result)[:10]
    rows: list[list[api.Cell]] = [[clip_id, done[clip_id].result] for clip_id in loudest]
    step.show(api.Table(title="Loudest clips", columns=["clip", "peak"], rows=rows))

    reused = sum(result.reused for result in done.values())
    failed = len(clips) - len(done)
    return api.Outcome({"processed": len(done) - reused, "reused": reused, "failed": failed})


OP = api.Op(
    summary="Outline each clip's waveform.",
    params=PeaksParams,
    outputs={"peaks": api.Output(PEAKS, "peaks", "A JSON file for each clip, and index.json.")},
    run=run,
    reads=lambda params: named_files(params.data),
    libraries=("voxrecipe-peaks", "numpy"),
)
