"""Which clips are in the voice of a given recording."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from voxrecipe.ops.corpus import Clip, audio, read_corpus
from voxrecipe.ops.corpus.probes import map_clips
from voxrecipe.ops.corpus.records import spread
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.ops.families import embedders
from voxrecipe.ops.listening import voice_activity, voices
from voxrecipe.ops.listening.packing import pack, unpack
from voxrecipe.ops.listening.pauses import SHORTEST_WINDOW, Pauses, Stretch, samples_of
from voxrecipe.ops.listening.voices import Vectors, Voice
from voxrecipe.runner.api import Step, UserError

_MOST_IN_A_CLIP, _MOST_IN_THE_REFERENCE, _FEWEST_IN_THE_REFERENCE = 6, 200, 4
"""Windows, each of about 1.5 s."""
_MOST_BY_OTHERS = 0.2


def alike(
    clips: Sequence[Clip], like: str, encoder: str | None, rejects: Rejects, step: Step
) -> list[Clip]:
    name = embedders.choose_encoder(encoder, step)
    embedder = cache(lambda: embedders.load_embedder(name, step))
    method = embedders.encoder_identity(name, step)

    def embed(clips: Sequence[Clip], most: int, rejects: Rejects) -> list[tuple[Clip, Vectors]]:
        def work(source: str) -> tuple[int, bytes]:
            windows, rate = _windows(source, most), embedder().sample_rate
            waves = samples_of(windows, audio.stream(source, rate), rate)
            return len(windows), pack(embedders.embed_waves(embedder(), waves))

        label, kind = "comparing voices", tuple[int, bytes]
        found = map_clips(label, work, kind, (method, most), clips, rejects, step, threads=1)
        return [(clip, unpack(packed, size)) for clip, (size, packed), _ in found]

    reference = Rejects(read_corpus(like), ())
    sample = spread(reference.corpus.clips, _MOST_IN_THE_REFERENCE)
    found = embed(sample, _MOST_IN_THE_REFERENCE, reference)
    if failure := reference.judge(step, "fail"):
        raise UserError(failure)
    voice, limit = _main_voice(like, [vectors for _, vectors in found if len(vectors)])
    return [
        clip
        for clip, vectors in embed(clips, _MOST_IN_A_CLIP, rejects)
        if len(vectors) and voice.separation(Voice.of(vectors)) < limit
    ]


def _main_voice(like: str, found: Sequence[Vectors]) -> tuple[Voice, float]:
    if sum(map(len, found)) < _FEWEST_IN_THE_REFERENCE:
        raise UserError(f'{like}: holds too little speech for "like". Give 15 s or more.')
    limit = voices.separation_limit(vectors := np.concatenate(found))
    main, *others = voices.find_voices(vectors, limit)
    if sum(float(other.windows) for other in others) > _MOST_BY_OTHERS * len(vectors):
        raise UserError(
            f'{like}: holds {len(others) + 1} voices. Give "like" one person\'s speech.'
        )
    return main, limit


def _windows(source: str, most: int) -> list[Stretch]:
    windows = Pauses(
        voice_activity.detect(audio.stream(source, voice_activity.SAMPLE_RATE))
    ).windows
    long = [window for window in windows if window.end - window.start >= SHORTEST_WINDOW]
    return spread(long, most) or [Stretch(each.start, windows[-1].end) for each in windows[:1]]
