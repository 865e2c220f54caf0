"""The `select` step."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.corpus.corrections import read_table
from voxrecipe.ops.corpus.curation import Curation
from voxrecipe.ops.corpus.probes import measure
from voxrecipe.ops.corpus.speaker_sections import speaker_sections
from voxrecipe.ops.select.correcting import Corrector
from voxrecipe.ops.select.holding_out import hold_out
from voxrecipe.ops.select.joining import join
from voxrecipe.ops.select.likeness import alike
from voxrecipe.ops.select.params import SelectParams
from voxrecipe.ops.select.quality import quality_sections, with_quality
from voxrecipe.ops.select.referring import write_references
from voxrecipe.runner.api import (
    Metric,
    Outcome,
    Step,
    UserError,
    count,
    did_you_mean,
    duration,
    first_few,
)


def select(params: SelectParams, step: Step) -> Outcome:
    joined = join(params.inputs, [params.read_corpus(path) for path in params.inputs])
    curation, clips = Curation(joined.corpus, step), joined.corpus.clips
    sieve, corrected = _Sieve(curation), 0
    if params.corrections:
        corrector = Corrector(joined)
        for row in read_table(params.corrections):
            corrector.apply(row)
        curation.findings += corrector.findings
        clips, corrected = sieve.count("corrections", clips, corrector.clips), corrector.applied
    clips = _filtered(_with_durations(clips, curation, step), params, sieve, step)

    held_out: list[Clip] = []
    speakers = len({clip.speaker for clip in clips})
    if params.held_out and clips:
        clips, held_out = hold_out(clips, params.held_out, params.held_out_by, joined, step)
    filtered = sieve.counts.total()
    metrics: dict[str, Metric] = {
        "speakers": speakers,
        "held_out": len(held_out),
        "corrected": corrected,
        "filtered": filtered,
        **{f"filtered_by_{name}": number for name, number in sieve.counts.items()},
    }
    seconds = sum(clip.duration or 0 for clip in clips)
    summary = f"{count(len(clips), 'clip')} of {count(speakers, 'speaker')}, {duration(seconds)}"
    summary += f"; {len(held_out):,} held out" if held_out else ""
    summary += f"; {count(corrected, 'correction')}" if corrected else ""
    if filtered:
        reasons = ", ".join(f"{n:,} by {name}" for name, n in sieve.counts.items() if n)
        summary += f"; left out {reasons}"
    libraries = ("onnxruntime", "speechmos") if params.min_quality else ()
    outcome = Outcome(metrics, summary, libraries=libraries)
    outcome = curation.conclude_with(outcome, len(clips), seconds, params.on_error)
    if not outcome.error:
        for name, side in (("dataset", clips), ("held_out", held_out)):
            write_references(step.output(name), side, joined.corpus.text_rules, step)
    return outcome


class _Sieve:
    """Counts the clips that are left out on purpose, which a bad clip is not."""

    def __init__(self, curation: Curation) -> None:
        self.curation, self.counts = curation, Counter[str]()

    def count(self, name: str, before: Sequence[Clip], after: list[Clip]) -> list[Clip]:
        gone = {clip.id for clip in before} - {clip.id for clip in after}
        self.counts[name] = len(gone - {finding.clip for finding in self.curation.errors})
        if gone and not after and not self.curation.errors:
            raise UserError(f'"{name}" leaves none of the {count(len(before), "clip")}. Loosen it.')
        return after


def _filtered(clips: list[Clip], params: SelectParams, sieve: _Sieve, step: Step) -> list[Clip]:
    """The cheap filters come first, so that the models hear less."""
    step.show(*speaker_sections(clips))
    if names := params.new_names:
        _require_speakers(names, clips)
        kept = [
            clip if name == clip.speaker else replace(clip, speaker=name)
            for clip in clips
            if (name := names.get(clip.speaker or ""))
        ]
        clips = sieve.count("speakers", clips, kept)
    if shortest := params.min_duration:
        clips = sieve.count(
            "min_duration", clips, [c for c in clips if (c.duration or 0) >= shortest]
        )
    if longest := params.max_duration:
        clips = sieve.count(
            "max_duration", clips, [c for c in clips if (c.duration or 0) <= longest]
        )
    if params.like:
        kept = alike(clips, params.like, params.speaker_encoder, sieve.curation, step)
        # They are one person, under whatever names.
        usual = Counter(clip.speaker for clip in kept).most_common(1)
        clips = sieve.count("like", clips, [replace(clip, speaker=usual[0][0]) for clip in kept])
    if lowest := params.min_quality:
        judged = with_quality(clips, sieve.curation, step)
        step.show(*quality_sections(judged, lowest))
        clips = sieve.count("min_quality", clips, [c for c in judged if (c.quality or 0) >= lowest])
    return clips


def _with_durations(clips: list[Clip], curation: Curation, step: Step) -> list[Clip]:
    """Only a clip whose duration the corpus does not state is opened."""
    if not (unknown := [clip for clip in clips if not clip.duration]):
        return clips
    measured = {
        each.clip.id: replace(each.clip, duration=each.seconds, sample_rate=each.sample_rate)
        for each in measure(unknown, curation, step)
    }
    return [found for clip in clips if (found := clip if clip.duration else measured.get(clip.id))]


def _require_speakers(names: Iterable[str], clips: Sequence[Clip]) -> None:
    known = [name for name, _ in Counter(clip.speaker for clip in clips).most_common() if name]
    for name in (name for name in names if name not in known):
        has = f"It has {', '.join(first_few(known, 10))}." if known else "It names no speakers."
        raise UserError(f'the corpus has no speaker "{name}". {has}{did_you_mean(name, known)}')
