"""From a corpus of speakers to crops to train on and audio to hold out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path

import msgspec
import numpy as np

from voxrecipe.ops.corpus import Clip, Corpus, read_corpus
from voxrecipe.ops.corpus.digests import clip_digests
from voxrecipe.ops.families.speaker_encoder.augment import Augmenter, build_augmenter
from voxrecipe.ops.families.speaker_encoder.config import EcapaConfig, front_end_of
from voxrecipe.ops.families.speaker_encoder.params import (
    EncoderSize,
    MarginType,
    SpeakerEncoderParams,
)
from voxrecipe.ops.training.clips import Recording, Rejects, content_of, measure
from voxrecipe.ops.training.packing import Strings
from voxrecipe.ops.training.plan import Example, Examples, TrainingPlan, digest, split
from voxrecipe.runner.api import Step, UserError

_TAIL = 0.2
"""If a speaker has no whole clip to spare, this last share of each clip is held out."""
_VOICE_SECONDS = 5
_LONGEST_SCORED_SECONDS = 30
_MOST_BENCHMARK_CLIPS = 10_000


class CropRange(Example, frozen=True, kw_only=True, gc=False):
    """`frames` are read, starting anywhere from `earliest` to `latest`, at the file's own rate."""

    audio: str
    speaker: str
    earliest: int
    latest: int
    frames: int


class TrainingCrop(CropRange, frozen=True, kw_only=True, gc=False):
    """The only kind that is augmented."""

    sample_rate: int
    """The file's own."""
    end: int
    """Where the held-out part begins. A faster crop needs more frames, and must stop here."""


class TrainingCrops(Examples):
    """Of each recording, as many as would cover it once up to its end. That makes an epoch."""

    def __init__(
        self, recordings: Sequence[Recording], ends: Sequence[int], crop: int, sample_rate: int
    ) -> None:
        self._ids = Strings(_id_of(recording.clip) for recording in recordings)
        self._audio = Strings(recording.clip.audio for recording in recordings)
        self._speakers = Strings(str(recording.clip.speaker) for recording in recordings)
        self._crop = crop
        self._rates = np.array([recording.sample_rate for recording in recordings], np.int64)
        self._ends = np.array(ends, np.int64)
        self._frames = np.minimum(self._ends, -(-crop * self._rates // sample_rate))
        counts = np.rint(self._ends / self._frames).astype(np.int64)
        self._firsts = np.append(0, np.cumsum(counts))
        self.lengths = np.full(self._firsts[-1], crop, np.int64)

    def example(self, index: int) -> TrainingCrop:
        clip = int(self._firsts.searchsorted(index, "right")) - 1
        first, after = self._firsts.item(clip), self._firsts.item(clip + 1)
        end, frames = self._ends.item(clip), self._frames.item(clip)
        return TrainingCrop(
            id=self._ids[clip],
            length=self._crop,
            audio=self._audio[clip],
            speaker=self._speakers[clip],
            earliest=(end - frames) * (index - first) // (after - first),
            latest=(end - frames) * (index - first + 1) // (after - first),
            frames=frames,
            sample_rate=self._rates.item(clip),
            end=end,
        )

    def ids(self) -> list[str]:
        return list(chain.from_iterable(map(repeat, self._ids, np.diff(self._firsts).tolist())))


@dataclass(frozen=True, kw_only=True)
class EncoderSetup:
    config: EcapaConfig
    start: str | None
    """The encoder to start from."""
    origin: dict[str, str]
    speakers: dict[str, CropRange]
    """In the order of the head's rows, each with a sample of the voice."""
    benchmark: list[CropRange]
    augmenter: Augmenter | None
    margin: float
    margin_type: MarginType
    margin_warmup_steps: int
    scale: float


def prepare(params: SpeakerEncoderParams, checkpoint: str | None, step: Step) -> TrainingPlan:
    identity = _identity(params)
    config, origin, start, identity["checkpoint"] = _starting_point(params, checkpoint, step)
    if config.has_norms:
        identity["origin"] = origin
    augmenter = None
    if settings := params.augment_settings:
        augmenter = build_augmenter(settings, config.sample_rate, params.on_error, step)
    recordings = _usable(params.read_data(), "Unusable clips", config, params.on_error, step)
    crop = round(params.crop_seconds * config.sample_rate)
    trained: list[Recording] = []
    ends: list[int] = []
    held_out: list[CropRange] = []
    for recording, boundary in _boundaries(recordings, params.held_out):
        if boundary:
            trained.append(recording)
            ends.append(boundary)
        if boundary < recording.frames:
            held_out.append(_uncropped(recording, boundary, recording.frames, config))
    speakers = _voices(trained, ends, config)
    benchmark = _benchmark(params, config, step) if params.eval_data else []
    if shared := speakers.keys() & {crop.speaker for crop in benchmark}:
        step.warn(
            f"{len(shared)} speakers of eval_data are also trained on, which flatters the EER"
        )

    setup = EncoderSetup(
        config=config,
        start=start,
        origin=origin,
        speakers=speakers,
        benchmark=benchmark,
        augmenter=augmenter,
        margin=params.margin,
        margin_type=params.margin_type,
        margin_warmup_steps=params.margin_warmup_steps,
        scale=params.scale,
    )
    contents = [recording.digest for recording in recordings]
    return TrainingPlan(
        task="voxrecipe.ops.families.speaker_encoder.task:SpeakerEncoderTask",
        setup=setup,
        train=TrainingCrops(trained, ends, crop, config.sample_rate),
        held_out=held_out,
        identity=identity | {"model": config.to_builtins(), "speakers": digest(speakers)},
        content=digest(chain(contents, clip_digests(augmenter.files if augmenter else [], step))),
        benchmark=content_of((crop.audio for crop in benchmark), step),
        repeatable=True,
        baselines={"accuracy": 1 / len(speakers)},
        metrics={"speakers": len(speakers), "chance": 1 / len(speakers)},
    )


def _identity(params: SpeakerEncoderParams) -> dict[str, object]:
    """A key that a snapshot lacks counts as unchanged, so newer settings show in the old keys."""
    identity = params.values("crop_seconds", "margin", "scale")
    if params.margin_type != "cosine" or params.margin_warmup_steps:
        warmup = f"{params.margin_warmup_steps} warm-up steps"
        identity["margin"] = f"{params.margin} ({params.margin_type}, {warmup})"
    if settings := params.augment_settings:
        identity["task"] = "speaker-encoder with augment"
        # The folders may move. What they hold is part of the plan's `content`.
        identity["augment"] = msgspec.to_builtins(settings) | {
            name: "recorded" if getattr(settings, name) else "synthetic"
            for name in ("noise", "impulse_responses")
        }
    return identity


def _starting_point(
    params: SpeakerEncoderParams, checkpoint: str | None, step: Step
) -> tuple[EcapaConfig, dict[str, str], str | None, str | None]:
    """The encoder's shape, its origin, the local path of its initial weights, and their digest."""
    if checkpoint is None:
        config = (params.model or EncoderSize()).config()
        if params.features and not config.has_norms:
            raise UserError("features: needs model.architecture: speechbrain or wespeaker.")
        if params.features:
            config = msgspec.structs.replace(config, **front_end_of(params.features))
        return config, {}, None, None
    # Imported late: a new encoder needs no torch in the runner, which saves seconds.
    from voxrecipe.ops.families.speaker_encoder.weights import load_encoder

    weights = load_encoder(checkpoint, step)
    config = (weights.on_sherpas_features() if params.features else weights).config
    start = checkpoint if Path(checkpoint).exists() else str(weights.files[0].parent)
    return config, weights.origin, start, content_of(map(str, weights.files), step)


def _usable(
    corpus: Corpus, title: str, config: EcapaConfig, on_error: str, step: Step
) -> list[Recording]:
    too_few = UserError(
        f"{corpus.root}: a speaker encoder needs at least two speakers. "
        "Put each speaker's clips in a folder of their own, or name them in the manifest."
    )
    if corpus.clips and not any(clip.speaker for clip in corpus.clips):
        raise too_few
    shortest = config.min_samples / config.sample_rate / _TAIL

    def fault(recording: Recording) -> str | None:
        if recording.clip.speaker is None:
            return "has no speaker"
        if recording.seconds < shortest:
            return f"lasts {recording.seconds:.3f} s, under the minimum of {shortest:.3f}"
        return None

    rejects = Rejects(corpus)
    usable = rejects.sift(measure(corpus.clips, rejects, step), fault)
    rejects.report(step, title, on_error)
    if len({recording.clip.speaker for recording in usable}) < 2:
        raise too_few
    if others := sum(recording.sample_rate != config.sample_rate for recording in usable):
        step.say(
            f"{corpus.root}: {others} clips are resampled to {config.sample_rate} Hz on reading"
        )
    return usable


def _boundaries(recordings: Sequence[Recording], share: float) -> Iterator[tuple[Recording, int]]:
    """Each recording, with the frame at which its held-out part begins."""
    clips_of = Counter(recording.clip.speaker for recording in recordings)
    spare = [recording for recording in recordings if clips_of[recording.clip.speaker] > 1]
    kept, held_out = split(spare, share, lambda each: each.clip.id, lambda each: each.digest)
    held_out_ids = {recording.clip.id for recording in held_out}
    has_whole_clip = {recording.clip.speaker for recording in kept}
    for recording in recordings:
        if share and recording.clip.speaker not in has_whole_clip:
            yield recording, int(recording.frames * (1 - _TAIL))
        else:
            yield recording, 0 if recording.clip.id in held_out_ids else recording.frames


def _voices(
    recordings: Sequence[Recording], ends: Sequence[int], config: EcapaConfig
) -> dict[str, CropRange]:
    """The start of each speaker's last recording."""
    last = {str(recording.clip.speaker): at for at, recording in enumerate(recordings)}
    voices = {}
    for speaker, at in sorted(last.items()):
        end = min(ends[at], _VOICE_SECONDS * recordings[at].sample_rate)
        voices[speaker] = _uncropped(recordings[at], 0, end, config)
    return voices


def _uncropped(recording: Recording, start: int, end: int, config: EcapaConfig) -> CropRange:
    frames = min(end - start, _LONGEST_SCORED_SECONDS * recording.sample_rate)
    return CropRange(
        id=_id_of(recording.clip),
        length=max(frames * config.sample_rate // recording.sample_rate, config.min_samples),
        audio=recording.clip.audio,
        speaker=str(recording.clip.speaker),
        earliest=start,
        latest=start,
        frames=frames,
    )


def _id_of(clip: Clip) -> str:
    return f"{clip.id}|{clip.speaker}"


def _benchmark(params: SpeakerEncoderParams, config: EcapaConfig, step: Step) -> list[CropRange]:
    corpus = read_corpus(str(params.eval_data), split=None, held_out=True)
    # Which folders are the speakers? This step's `speaker_pattern` answers only for `data`.
    if doubts := [f for f in corpus.findings if f.check == "guess" and f.origin.endswith("/")]:
        raise UserError(f"eval_data: {doubts[0]}. Do that in a select step, and give its dataset.")
    if len(corpus.clips) > _MOST_BENCHMARK_CLIPS:
        raise UserError(
            f"eval_data: {len(corpus.clips)} clips are too many to compare in all pairs at every "
            f"evaluation. Give at most {_MOST_BENCHMARK_CLIPS}."
        )
    recordings = _usable(corpus, "Unusable evaluation clips", config, params.on_error, step)
    if len({recording.clip.speaker for recording in recordings}) == len(recordings):
        raise UserError(
            f"eval_data: an equal error rate needs a speaker with two clips, and {corpus.root} "
            "has none. Add clips, or leave out eval_data."
        )
    return [_uncropped(recording, 0, recording.frames, config) for recording in recordings]
