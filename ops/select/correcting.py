"""Applying a person's corrections, also to a recording that has been cut anew since."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from voxrecipe.ops.corpus import Clip, Finding, Source
from voxrecipe.ops.corpus.corrections import Correction, place_of
from voxrecipe.ops.corpus.text import normalise
from voxrecipe.ops.select.joining import Joined
from voxrecipe.runner.api import UserError, did_you_mean

_SLACK = 0.25
"""Seconds by which two cuts at one pause may differ."""


class Corrector:
    def __init__(self, joined: Joined) -> None:
        self._joined, self._rules = joined, joined.corpus.text_rules
        self._clips: dict[str, Clip | None] = {clip.id: clip for clip in joined.corpus.clips}
        self._by_id, self._by_file = defaultdict(list), defaultdict(list)
        for clip in joined.corpus.clips:
            for id in {clip.id, joined.own(clip.id)}:
                self._by_id[id].append(clip)
            if clip.source:
                self._by_file[clip.source.file].append(clip)
        self._texts: dict[object, Correction] = {}
        self.findings: list[Finding] = []
        self.applied = 0

    @property
    def clips(self) -> list[Clip]:
        return [clip for clip in self._clips.values() if clip]

    def apply(self, row: Correction) -> None:
        earlier = self._texts.setdefault(row.place or row.clip, row) if row.text else row
        if earlier.text != row.text:
            raise UserError(
                f"{row.origin}: {earlier.origin} gives this clip another text. Keep one."
            )
        if not (found := self._find(row)):
            what = place_of(row.place) if row.place else f'"{row.clip}"'
            hint = "" if row.place else did_you_mean(row.clip, list(self._by_id)[:10_000])
            if not (row.drop and row.place and row.place.file in self._by_file):
                self._report(row, None, f"no clip is {what}, so this row does nothing.{hint}")
            return
        self.applied += sum(self._apply(row, clip) for clip in found) == len(found)

    def _apply(self, row: Correction, found: Clip) -> bool:
        if row.drop or not (clip := self._clips[found.id]):
            self._clips[found.id] = None
            return True
        covers = not (row.place and clip.source) or _holds(row.place, clip.source)
        is_within = not (row.place and clip.source) or _holds(clip.source, row.place)
        text = clip.original_text or clip.text or ""
        if row.text and covers and is_within:
            clip = self._with_text(clip, row.text)
        elif row.text and is_within and row.original and text.count(row.original) == 1:
            clip = self._with_text(clip, text.replace(row.original, row.text))
        elif row.text or (not covers and row.speaker != clip.speaker):
            assert clip.source
            advice = f"Correct it anew, with the place {place_of(clip.source)}"
            self._report(row, clip, f"is cut elsewhere than this row, so it is left out. {advice}")
            self._clips[clip.id] = None
            return False
        self._clips[clip.id] = replace(clip, speaker=row.speaker or clip.speaker)
        return True

    def _with_text(self, clip: Clip, typed: str) -> Clip:
        text = normalise(typed, self._rules)
        return replace(clip, text=text, original_text=typed if self._rules else None, text_by=None)

    def _find(self, row: Correction) -> list[Clip]:
        found = list(self._at(row.place)) if row.place else self._by_id.get(row.clip, [])
        for clip in found:
            if clip.source and not row.place:
                raise UserError(
                    f"{row.origin}: {row.clip} would name another clip if its recording were cut "
                    f'anew. Add a column "place", with "{place_of(clip.source)}" in this row.'
                )
        if self._corpora(found) > 1:
            named = [clip for clip in found if clip.id.split("/")[0] == row.clip.split("/")[0]]
            found = named or [c for c in found if (c.original_text or c.text) == row.original]
            if self._corpora(found) != 1:
                example = f"{self._joined.names[0]}/{row.clip}"
                advice = f'Put the corpus before the clip\'s name, as in "{example}"'
                raise UserError(f"{row.origin}: fits clips of several corpora. {advice}.")
        return found

    def _at(self, place: Source) -> Iterator[Clip]:
        for clip in self._by_file.get(place.file, ()):
            assert clip.source
            if min(clip.source.end, place.end) - max(clip.source.start, place.start) > _SLACK:
                yield clip

    def _corpora(self, clips: Sequence[Clip]) -> int:
        return len({clip.id.removesuffix(self._joined.own(clip.id)) for clip in clips})

    def _report(self, row: Correction, clip: Clip | None, message: str) -> None:
        id = clip.id if clip else None
        self.findings.append(Finding("unmatched-correction", "warning", id, row.origin, message))


def _holds(outer: Source, inner: Source) -> bool:
    return outer.start - _SLACK <= inner.start and inner.end <= outer.end + _SLACK
