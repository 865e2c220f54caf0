"""A corpus's speakers in the report, so that a person can hear who is who."""

from collections.abc import Iterator, Sequence

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.runner.api import Audio, Cell, Section, Table, duration

_MOST_LISTED, _MOST_PLAYED, _PLAYED_SECONDS = 50, 10, 8


def speaker_sections(clips: Sequence[Clip]) -> Iterator[Section]:
    """Those who say most come first. Nothing for a corpus of one."""
    speakers: dict[str | None, list[Clip]] = {}
    for clip in clips:
        speakers.setdefault(clip.speaker, []).append(clip)
    if len(speakers) < 2:
        return
    seconds = {name: sum(clip.duration or 0 for clip in own) for name, own in speakers.items()}
    names = sorted(seconds, key=lambda name: -seconds[name])[:_MOST_LISTED]
    rows: list[list[Cell]] = [
        [name or "(no name)", len(speakers[name]), duration(seconds[name])] for name in names
    ]
    caption = f'{len(rows)} of {len(speakers):,}. The op "select" keeps those that you name.'
    yield Table(
        title="Speakers", caption=caption, columns=["speaker", "clips", "length"], rows=rows
    )
    for name in names[:_MOST_PLAYED]:
        sample = min(speakers[name], key=lambda clip: abs((clip.duration or 0) - _PLAYED_SECONDS))
        if wav := audio.excerpt(sample.audio, _PLAYED_SECONDS):
            yield Audio(title=f"Speaker {name or '(no name)'}", data=wav)
