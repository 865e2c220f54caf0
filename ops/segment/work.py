"""The `segment` step."""

from collections.abc import Iterator, Sequence

from voxrecipe.ops.corpus import Clip, Source, parts
from voxrecipe.ops.corpus.curation import Curation, quoted
from voxrecipe.ops.corpus.cutting import open_audio
from voxrecipe.ops.segment.analysing import analyse_all
from voxrecipe.ops.segment.cutting import Span, cut
from voxrecipe.ops.segment.params import SegmentParams
from voxrecipe.ops.segment.pieces import Analysis, clock
from voxrecipe.runner.api import Metric, Outcome, Step, Timeline, count

_MOST_TIMELINES = 20
_NOISE_SECONDS = 0.6
"""With its room at both ends, a sound that is shorter is a click or a breath."""
_REASONS = {
    "unscripted-speech": "the text lacks this speech",
    "too-short": "it is below min_duration, and no neighbour can take it",
    "too-long": "it is above max_duration, and has no place for a cut",
}


def segment(params: SegmentParams, step: Step) -> Outcome:
    corpus = params.read_corpus(params.input)
    curation = Curation(corpus, step)
    analysed = analyse_all(corpus.clips, params, curation, step)
    clips: list[Clip] = []
    timelines, left_out = [], 0.0
    for recording, analysis, _ in analysed:
        spans = [
            span
            for span in cut(analysis, params.min_duration, params.max_duration)
            if span.fate == "clip" or span.text or span.end - span.start > _NOISE_SECONDS
        ]
        clips += _clips(recording, spans, f"{corpus.root}/", curation)
        _report_text(recording, analysis, curation)
        timelines.append(_timeline(recording, analysis, spans))
        left_out += sum(span.end - span.start for span in spans if span.fate != "clip")
    entries = curation.write(clips)
    # Those with something left out come first.
    step.show(*sorted(timelines, key=lambda each: len(each.lanes) == 1)[:_MOST_TIMELINES])

    reused = sum(each.reused for each in analysed)
    unread = sum(len(part.text.split()) for each in analysed for part in each.analysis.unread)
    metrics: dict[str, Metric] = {
        "processed": len(analysed) - reused,
        "reused": reused,
        "left_out_seconds": round(left_out, 1),
        "unread_words": unread,
    }
    kept = clock(sum(entry.duration for entry in entries))
    summary = (
        f"{count(len(entries), 'clip')} from {count(len(analysed), 'recording')}, {kept} in all"
    )
    summary += f"; {clock(left_out)} of speech left out" if left_out else ""
    summary += f"; {count(unread, 'word')} of the text not spoken" if unread else ""
    aligner = ("torch", "transformers") if any(clip.text for clip in corpus.clips) else ()
    return curation.publish(entries, Outcome(metrics, summary, libraries=aligner), params.on_error)


def _clips(recording: Clip, spans: Sequence[Span], root: str, curation: Curation) -> Iterator[Clip]:
    """The spans that are kept, as parts of the recording's file. The others become findings."""
    file, part = parts.parse(recording.audio)
    with open_audio(file) as decoder:
        rate = decoder.sample_rate
    offset, channel = (part.frames(rate)[0], part.channel) if part else (0, None)
    number = 0
    for span in spans:
        start, end = (offset + round(time * rate) for time in span[:2])
        audio = parts.FilePart(start, end, in_samples=True, channel=channel).of(file)
        if span.fate != "clip":
            message = f"{clock(span.start)} to {clock(span.end)} is left out: {_REASONS[span.fate]}"
            message += f". It says {quoted(span.text)}" if span.text else ""
            curation.warn(recording, span.fate, message, play=audio, rank=span.end - span.start)
            continue
        number += 1
        yield Clip(
            id=f"{recording.id}_{number:04}",
            audio=audio,
            speaker=recording.speaker,
            text=span.text or None,
            origin=recording.origin,
            source=Source(file.removeprefix(root), round(start / rate, 3), round(end / rate, 3)),
            text_by=recording.text_by,
        )


def _report_text(recording: Clip, analysis: Analysis, curation: Curation) -> None:
    if not analysis.pieces:
        curation.warn(recording, "no-speech", "holds no speech", play=recording.audio)
    for at, text in analysis.unread:
        message = f"at {clock(at)}, this text is not spoken, so it is left out: {quoted(text)}"
        curation.warn(recording, "unread-text", message)


def _timeline(recording: Clip, analysis: Analysis, spans: Sequence[Span]) -> Timeline:
    lanes: dict[str, list[tuple[float, float, str]]] = {"clip": []}
    for span in spans:
        label = f"{clock(span.start)} to {clock(span.end)} {span.text[:100]}".rstrip()
        lanes.setdefault(span.fate, []).append((span.start, span.end, label))
    for at, text in analysis.unread:
        lanes.setdefault("unread-text", []).append((at, at, f"{clock(at)} {quoted(text)}"))
    return Timeline(
        title=f"Timeline of {recording.id}",
        caption=f"{clock(analysis.seconds)} long. Point at a bar for its times and text.",
        length=analysis.seconds,
        lanes=lanes,
    )
