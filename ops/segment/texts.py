"""Each recording as pieces of its script or its subtitles."""

import os
from collections.abc import Sequence

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.corpus.curation import Curation
from voxrecipe.ops.segment.beside import in_language, subtitles_beside
from voxrecipe.ops.segment.listening import Recording
from voxrecipe.ops.segment.params import SegmentParams
from voxrecipe.ops.segment.pieces import Analysis, clock
from voxrecipe.ops.segment.subtitle_files import Cue, read_cues
from voxrecipe.ops.segment.subtitles import fit_cues
from voxrecipe.ops.segment.synchronising import synchronise
from voxrecipe.runner.api import ItemError, Step, count

_NOTABLE_SHIFT = 0.6


class Subtitles:
    """Reads them all before any model runs. A recording whose subtitles are bad gets a finding."""

    def __init__(
        self, clips: Sequence[Clip], params: SegmentParams, curation: Curation, step: Step
    ) -> None:
        self._curation, self._step = curation, step
        self._read: dict[str, tuple[str, list[Cue]]] = {}
        # The times of a file's subtitles do not fit a part of it.
        beside = subtitles_beside(clip.audio for clip in clips if clip.audio == clip.file)
        self.usable = [
            clip
            for clip in clips
            if self._take(clip, in_language(beside.get(clip.audio, []), params.language), params)
        ]
        if self._read:
            step.say(f"text from the subtitles beside {count(len(self._read), 'recording')}")

    def __contains__(self, clip: Clip) -> bool:
        return clip.id in self._read

    def fit(self, recording: Recording) -> Analysis | None:
        clip, (name, cues) = recording.clip, self._read[recording.clip.id]
        try:
            moved = synchronise(cues, recording.pauses)
        except ItemError as error:
            self._curation.add(clip, f"{name} {error}", "out-of-step")
            return None
        shifts = [new.start - old.start for new, old in zip(moved, cues, strict=True)]
        if max(map(abs, shifts)) > _NOTABLE_SHIFT:
            ends = (f"{shifts[at]:+.1f} s at {clock(max(cues[at].start, 0))}" for at in (0, -1))
            message = f"{name} is moved onto the speech, by {' and '.join(ends)}"
            self._curation.warn(clip, "moved-subtitles", message)
        return fit_cues(moved, recording.pauses)

    def _take(self, clip: Clip, files: Sequence[str], params: SegmentParams) -> bool:
        names = " and ".join(map(os.path.basename, files))
        try:
            if files and clip.text:
                self._step.say(f"{clip.origin}: its script is aligned, and {names} is not read")
            elif len(files) > 1:
                raise ItemError("could each be its subtitles. Set language, or keep only one")
            elif files:
                self._read[clip.id] = names, read_cues(files[0], params.encoding)
        except ItemError as error:
            self._curation.add(clip, f"{names} {error}", "bad-transcript")
            return False
        return True
