"""Has the models listen to each recording. What each finds is kept apart from the others'."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import NamedTuple, TypeVar, cast

import msgspec
import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.curation import Curation
from voxrecipe.ops.corpus.language import base_code
from voxrecipe.ops.families.embedders import embed_waves, encoder_identity, load_embedder
from voxrecipe.ops.listening import voice_activity
from voxrecipe.ops.listening.packing import pack, unpack
from voxrecipe.ops.listening.pauses import Pauses, samples_of
from voxrecipe.ops.listening.recognition import check_recognizer, load_ctc
from voxrecipe.ops.listening.voice_activity import SAMPLE_RATE, Activity
from voxrecipe.ops.listening.voices import Vectors
from voxrecipe.ops.models.hub import model_identity
from voxrecipe.ops.segment.channels import leading_channels
from voxrecipe.ops.segment.params import DEFAULT_ALIGNER, SegmentParams
from voxrecipe.ops.segment.pieces import Analysis
from voxrecipe.ops.segment.script import ScriptAligner
from voxrecipe.runner.api import Step, UserError, available_cores, map_threads

R = TypeVar("R")
_Stream = Callable[[int], Iterator[audio.Samples]]
"""From a sample rate to the recording's blocks."""


class _Sound(msgspec.Struct, frozen=True, array_like=True):
    """A few bytes for each frame."""

    seconds: float
    is_speech: bytes
    decibels: bytes
    bands: bytes
    channels: bytes | None


class Recording(NamedTuple):
    clip: Clip
    pauses: Pauses
    bands: audio.Samples
    channels: NDArray[np.int8] | None


class Listener:
    """A recording that cannot be read gets a finding, and is absent from the results."""

    def __init__(self, curation: Curation, step: Step) -> None:
        self._curation, self._step = curation, step
        self.processed: set[str] = set()
        """The ids of the recordings that some model had to hear."""

    def find_speech(self, clips: Sequence[Clip]) -> list[Recording]:
        def listen(clip: Clip, stream: _Stream) -> _Sound:
            activity = voice_activity.detect(stream(SAMPLE_RATE))
            channels = leading_channels(clip.audio, activity)
            frames = activity.is_speech.tobytes(), pack(activity.decibels), pack(activity.bands)
            lead = None if channels is None else channels.tobytes()
            return _Sound(activity.seconds, *frames, lead)

        sounds = self._each("finding speech", _Sound, clips, lambda clip: (), listen)
        return [_recording(clip, sounds[clip.id]) for clip in clips if clip.id in sounds]

    def align(self, recordings: Sequence[Recording], params: SegmentParams) -> dict[str, Analysis]:
        """For those with a script."""
        pauses = {each.clip.id: each.pauses for each in recordings}
        if not (clips := [each.clip for each in recordings if each.clip.text]):
            return {}
        name, language = params.aligner or DEFAULT_ALIGNER, params.language
        model = cache(lambda: load_ctc(name, language, self._step))
        method = model_identity(name, self._step), language

        def listen(clip: Clip, stream: _Stream) -> Analysis:
            aligner = ScriptAligner(model(), clip.text or "", language)
            return aligner.align(stream(SAMPLE_RATE), pauses[clip.id])

        # The aligner uses all cores by itself.
        return self._each("aligning", Analysis, clips, lambda c: (c.text, method), listen, 1)

    def embed(self, recordings: Sequence[Recording], encoder: str) -> dict[str, Vectors]:
        """A vector for each window of speech."""
        pauses = {each.clip.id: each.pauses for each in recordings}
        method, clips = encoder_identity(encoder, self._step), [each.clip for each in recordings]
        embedder = cache(lambda: load_embedder(encoder, self._step))

        def listen(clip: Clip, stream: _Stream) -> bytes:
            rate = embedder().sample_rate
            waves = samples_of(pauses[clip.id].windows, stream(rate), rate)
            return pack(embed_waves(embedder(), waves))

        found = self._each("telling voices apart", bytes, clips, lambda clip: method, listen, 1)
        return {id: unpack(packed, len(pauses[id].windows)) for id, packed in found.items()}

    def _each(
        self,
        label: str,
        kind: type[R],
        clips: Sequence[Clip],
        method: Callable[[Clip], object],
        listen: Callable[[Clip, _Stream], R],
        threads: int | None = None,
    ) -> dict[str, R]:
        """What `listen` gives for each clip, now or in an earlier run, by the clip's id."""
        step, memo = self._step, self._step.memo(kind)
        digests = step.digests([clip.audio for clip in clips])
        keys = [memo.key(label, d, method(c)) for c, d in zip(clips, digests, strict=True)]
        results: dict[str, R | audio.AudioError] = {**memo.find(keys)}
        new = {key: clip for key, clip in zip(keys, clips, strict=True) if key not in results}

        def counted(blocks: Iterable[audio.Samples], rate: int) -> Iterator[audio.Samples]:
            samples = 0
            # A traceback would keep the resampler to the end, where soxr reports it as a leak.
            with closing(cast(Generator[audio.Samples, None, None], blocks)):
                for block in blocks:
                    if step.stop_requested:
                        raise KeyboardInterrupt
                    progress.advance((samples + len(block)) // rate - samples // rate)
                    samples += len(block)
                    yield block

        def work(key: str) -> R | audio.AudioError:
            clip = new[key]
            try:
                result = listen(clip, lambda rate: counted(audio.stream(clip.audio, rate), rate))
            except audio.AudioError as error:
                return error
            memo.add({key: result})
            return result

        seconds = sum(round(audio.estimate_seconds(clip.audio)) for clip in new.values())
        with step.progress(f"{label}, seconds", seconds) as progress:
            done = map_threads(work, list(new), threads or available_cores())
        results.update(zip(new, done, strict=True))
        found = {}
        for key, clip in zip(keys, clips, strict=True):
            if isinstance(result := results[key], audio.AudioError):
                self._curation.add(clip, result.reason, result.check)
                continue
            found[clip.id] = result
            self.processed.update([clip.id] * (key in new))
        return found


def check_aligner(params: SegmentParams, scripts: Sequence[str], step: Step) -> None:
    if not params.aligner and base_code(params.language or "en") != "en":
        advice = f'Set aligner to a CTC model of "{params.language}".'
        raise UserError(f"the default aligner knows only English. {advice}")
    name = params.aligner or DEFAULT_ALIGNER
    check_recognizer(name, params.language, step, scripts, must_align=True)


def _recording(clip: Clip, sound: _Sound) -> Recording:
    is_speech = np.frombuffer(sound.is_speech, bool)
    decibels, bands = (unpack(each, len(is_speech)) for each in (sound.decibels, sound.bands))
    pauses = Pauses(Activity(is_speech, decibels[:, 0], bands, sound.seconds))
    channels = np.frombuffer(sound.channels, np.int8) if sound.channels else None
    return Recording(clip, pauses, bands, channels)
