"""The `segment` step."""

from collections.abc import Iterator, Sequence

from voxrecipe.ops.corpus import Clip, Source, parts
from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.corpus.curation import Curation, quoted
from voxrecipe.ops.corpus.cutting import open_audio
from voxrecipe.ops.corpus.speaker_sections import speaker_sections
from voxrecipe.ops.families.embedders import Unfetchable, choose_encoder
from voxrecipe.ops.listening.voices import FEWEST_WINDOWS
from voxrecipe.ops.segment.background import mark_backgrounds
from voxrecipe.ops.segment.cutting import Span, cut
from voxrecipe.ops.segment.diarising import diarise
from voxrecipe.ops.segment.listening import Listener, Recording, check_aligner
from voxrecipe.ops.segment.params import SegmentParams
from voxrecipe.ops.segment.pieces import Analysis, clock
from voxrecipe.ops.segment.texts import Subtitles
from voxrecipe.runner.api import Metric, Outcome, Step, Timeline, count, duration, first_few

_MOST_TIMELINES = 20
_NOISE_SECONDS = 0.6
"""With its room at both ends, a sound that is shorter is a click or a breath."""
_REASONS = {
    "unscripted-speech": "the text lacks this speech",
    "two-voices": "two people speak in it, at once or with no pause between them",
    "unknown-voice": "it sounds like none of the recording's speakers",
    "background": "it has music or noise beneath it that this speaker's other clips lack",
    "too-short": "it is below min_duration, and no neighbour can take it",
    "too-long": "it is above max_duration, and has no place for a cut",
}


def segment(params: SegmentParams, step: Step) -> Outcome:
    corpus = params.read_corpus(params.input)
    curation = Curation(corpus, step)
    listener, encoder = Listener(curation, step), _encoder(params, step)
    analysed = _analyse(corpus.clips, params, encoder, listener, curation, step)
    clips: list[Clip] = []
    timelines, left_out = [], 0.0
    for (recording, _, bands, _), analysis in analysed:
        spans = _spans(analysis, bands, params)
        clips += _clips(recording, spans, f"{corpus.root}/", curation)
        _report_text(recording, analysis, curation)
        timelines.append(_timeline(recording, analysis, spans))
        left_out += sum(span.end - span.start for span in spans if span.fate != "clip")
    entries = curation.write(clips)
    # Those with something left out come first.
    step.show(
        *sorted(timelines, key=lambda each: len(each.lanes) == each.good_lanes)[:_MOST_TIMELINES]
    )

    step.show(*speaker_sections(clips))

    processed = sum(recording.clip.id in listener.processed for recording, _ in analysed)
    unread = sum(len(part.text.split()) for _, analysis in analysed for part in analysis.unread)
    speakers = list(dict.fromkeys(entry.speaker or "(no name)" for entry in entries))
    metrics: dict[str, Metric] = {
        "processed": processed,
        "reused": len(analysed) - processed,
        "speakers": len(speakers),
        "left_out_seconds": round(left_out, 1),
        "unread_words": unread,
    }
    kept = duration(sum(entry.duration for entry in entries))
    summary = (
        f"{count(len(entries), 'clip')} from {count(len(analysed), 'recording')}, {kept} in all"
    )
    if len(speakers) > 1:
        summary += f", by {len(speakers):,} speakers ({', '.join(first_few(speakers, 4))})"
    summary += f"; {duration(left_out)} of speech left out" if left_out else ""
    summary += f"; {count(unread, 'word')} of the text not spoken" if unread else ""
    aligner = ("torch", "transformers") if any(clip.text for clip in corpus.clips) else ()
    is_finished = bool(encoder) or params.speakers == 1
    outcome = Outcome(metrics, summary, finished=is_finished, libraries=aligner)
    return curation.publish(entries, outcome, params.on_error)


def _encoder(params: SegmentParams, step: Step) -> str | None:
    try:
        return None if params.speakers == 1 else choose_encoder(params.speaker_encoder, step)
    except Unfetchable as error:
        step.warn(
            f"voices were not checked, as {error}. If only one person speaks, set speakers: 1"
        )
        return None


def _analyse(
    clips: Sequence[Clip],
    params: SegmentParams,
    encoder: str | None,
    listener: Listener,
    curation: Curation,
    step: Step,
) -> list[tuple[Recording, Analysis]]:
    """Each recording that has no fault, as pieces with their text and their speaker."""
    subtitles = Subtitles(clips, params, curation, step)
    if scripts := [clip.text for clip in subtitles.usable if clip.text]:
        check_aligner(params, scripts, step)
    recordings = listener.find_speech(subtitles.usable)
    fitted = ((each.clip.id, subtitles.fit(each)) for each in recordings if each.clip in subtitles)
    texts = {id: analysis for id, analysis in fitted if analysis}
    telling = [each for each in recordings if len(each.pauses.windows) >= FEWEST_WINDOWS]
    vectors = listener.embed(telling, encoder) if encoder else {}
    texts |= listener.align(recordings, params)

    failed = {finding.clip for finding in curation.errors}
    recordings = [each for each in recordings if each.clip.id not in failed]
    analyses = diarise(recordings, texts, vectors, params)
    return list(zip(recordings, analyses, strict=True))


def _spans(analysis: Analysis, bands: Samples, params: SegmentParams) -> list[Span]:
    spans = cut(analysis, params.min_duration, params.max_duration)
    if not params.keep_background:
        marked = mark_backgrounds(analysis, spans, bands)
        spans = (
            spans if marked == analysis else cut(marked, params.min_duration, params.max_duration)
        )
    return [s for s in spans if s.fate == "clip" or s.text or s.end - s.start > _NOISE_SECONDS]


def _clips(recording: Clip, spans: Sequence[Span], root: str, curation: Curation) -> Iterator[Clip]:
    """The spans that are kept, as parts of the recording's file. The others become findings."""
    file, part = parts.parse(recording.audio)
    with open_audio(file) as decoder:
        rate = decoder.sample_rate
    offset, channel = (part.frames(rate)[0], part.channel) if part else (0, None)
    number = 0
    for span in spans:
        start, end = (offset + round(time * rate) for time in span[:2])
        audio = parts.FilePart(start, end, True, span.channel if channel is None else channel).of(
            file
        )
        if span.fate != "clip":
            message = f"{clock(span.start)} to {clock(span.end)} is left out: {_REASONS[span.fate]}"
            message += f". It says {quoted(span.text)}" if span.text else ""
            curation.warn(recording, span.fate, message, play=audio, rank=span.end - span.start)
            continue
        number += 1
        yield Clip(
            id=f"{recording.id}_{number:04}",
            audio=audio,
            speaker=span.speaker,
            text=span.text or None,
            duration=(end - start) / rate,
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
    lanes: dict[str, list[tuple[float, float, str]]] = {}
    speakers = len({span.speaker for span in spans if span.fate == "clip"})
    for span in sorted(spans, key=lambda span: span.fate != "clip"):
        label = f"{clock(span.start)} to {clock(span.end)} {span.text[:100]}".rstrip()
        lane = f"clip of {span.speaker}" if span.fate == "clip" and speakers > 1 else span.fate
        lanes.setdefault(lane, []).append((span.start, span.end, label))
    for at, text in analysis.unread:
        lanes.setdefault("unread-text", []).append((at, at, f"{clock(at)} {quoted(text)}"))
    return Timeline(
        title=f"Timeline of {recording.id}",
        caption=f"{duration(analysis.seconds)} long. Point at a bar for its times and text.",
        length=analysis.seconds,
        lanes=lanes,
        good_lanes=speakers,
    )
