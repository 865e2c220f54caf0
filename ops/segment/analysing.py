"""Has the models listen to each recording that has changed, in one pass over its audio."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple, cast

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.curation import Curation
from voxrecipe.ops.corpus.language import base_code
from voxrecipe.ops.listening import voice_activity
from voxrecipe.ops.listening.recognition import Recognizer, check_recognizer, identity
from voxrecipe.ops.listening.voice_activity import SAMPLE_RATE
from voxrecipe.ops.segment.beside import in_language, subtitles_beside
from voxrecipe.ops.segment.params import DEFAULT_ALIGNER, SegmentParams
from voxrecipe.ops.segment.pauses import Pauses
from voxrecipe.ops.segment.pieces import Analysis, Piece
from voxrecipe.ops.segment.script import ScriptAligner
from voxrecipe.ops.segment.subtitles import fit_cues, read_cues
from voxrecipe.runner.api import (
    ItemError,
    Memo,
    Progress,
    Step,
    UserError,
    available_cores,
    count,
    map_threads,
)


class _Input(NamedTuple):
    clip: Clip
    script: str | None
    cues: Sequence[Piece]


class Analysed(NamedTuple):
    clip: Clip
    analysis: Analysis
    reused: bool


def analyse_all(
    clips: Sequence[Clip], params: SegmentParams, curation: Curation, step: Step
) -> list[Analysed]:
    recordings = list(_with_texts(clips, params, curation, step))
    if subtitled := sum(bool(recording.cues) for recording in recordings):
        step.say(f"text from the subtitles beside {count(subtitled, 'recording')}")
    scripts = [recording.script for recording in recordings if recording.script]
    aligner = _choose_aligner(params, scripts, step) if scripts else None
    method = aligner and (identity(aligner, step), params.language)
    memo = step.memo(Analysis)
    digests = step.digests([recording.clip.audio for recording in recordings])
    keys = [
        memo.key(digest, script and (script, method), cues)
        for (_, script, cues), digest in zip(recordings, digests, strict=True)
    ]
    known = memo.find(keys)
    new = {key: each for key, each in zip(keys, recordings, strict=True) if key not in known}
    needs_model = aligner and any(recording.script for recording in new.values())
    model = Recognizer(aligner, params.language, step) if aligner and needs_model else None
    results = {**known, **_listen_to_all(new, model, params.language, memo, step)}

    analysed = []
    for key, (clip, *_) in zip(keys, recordings, strict=True):
        if isinstance(result := results[key], audio.AudioError):
            curation.add(clip, result.reason, result.check)
        else:
            analysed.append(Analysed(clip, result, reused=key not in new))
    return analysed


def _with_texts(
    clips: Sequence[Clip], params: SegmentParams, curation: Curation, step: Step
) -> Iterator[_Input]:
    # The times of a file's subtitles do not fit a part of it.
    subtitles = subtitles_beside(clip.audio for clip in clips if clip.audio == clip.file)
    for clip in clips:
        files = in_language(subtitles.get(clip.audio, []), params.language)
        names = " and ".join(map(os.path.basename, files))
        if clip.text or not files:
            if files:
                step.say(f"{clip.origin}: its script is aligned, and {names} is not read")
            yield _Input(clip, clip.text, ())
        elif len(files) > 1:
            message = f"{names} could each be its subtitles. Set language, or keep only one"
            curation.add(clip, message, "bad-transcript")
        else:
            try:
                yield _Input(clip, None, read_cues(files[0], params.encoding))
            except ItemError as error:
                curation.add(clip, f"{names} {error}", "bad-transcript")


def _choose_aligner(params: SegmentParams, scripts: Sequence[str], step: Step) -> str:
    if not params.aligner and base_code(params.language or "en") != "en":
        advice = f'Set aligner to a CTC model of "{params.language}".'
        raise UserError(f"the default aligner knows only English. {advice}")
    name = params.aligner or DEFAULT_ALIGNER
    check_recognizer(name, params.language, step, scripts, must_align=True)
    return name


def _listen_to_all(
    recordings: dict[str, _Input],
    model: Recognizer | None,
    language: str | None,
    memo: Memo[Analysis],
    step: Step,
) -> dict[str, Analysis | audio.AudioError]:
    seconds = sum(round(audio.estimate_seconds(each.clip.audio)) for each in recordings.values())

    def listen(key: str) -> Analysis | audio.AudioError:
        try:
            analysis = _analyse(recordings[key], model, language, progress, step)
        except audio.AudioError as error:
            return error
        memo.add({key: analysis})
        return analysis

    threads = 1 if model else available_cores()  # The aligner uses all cores by itself.
    with step.progress("seconds of audio", seconds) as progress:
        return dict(zip(recordings, map_threads(listen, list(recordings), threads), strict=True))


def _analyse(
    recording: _Input,
    model: Recognizer | None,
    language: str | None,
    progress: Progress,
    step: Step,
) -> Analysis:
    samples = 0

    def counted(blocks: Iterable[audio.Samples]) -> Iterator[audio.Samples]:
        nonlocal samples
        for block in blocks:
            if step.stop_requested:
                raise KeyboardInterrupt
            progress.advance((samples + len(block)) // SAMPLE_RATE - samples // SAMPLE_RATE)
            samples += len(block)
            yield block

    clip, script, cues = recording
    aligner = ScriptAligner(model, script, language) if model and script else None
    blocks = cast(Generator[audio.Samples, None, None], audio.stream(clip.audio, SAMPLE_RATE))
    # A traceback would keep the resampler to the end, where soxr reports it as a leak.
    with closing(blocks):
        activity = voice_activity.detect(counted(aligner.listen(blocks) if aligner else blocks))
    pauses = Pauses(activity, samples / SAMPLE_RATE)
    if aligner:
        return aligner.analyse(pauses)
    return fit_cues(cues, pauses) if cues else Analysis(pauses.seconds, list(pauses.speech()))
