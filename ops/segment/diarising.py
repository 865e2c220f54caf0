"""Gives each piece of each recording its speaker."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np
from msgspec.structs import replace

from voxrecipe.ops.listening.pauses import SHORTEST_WINDOW
from voxrecipe.ops.listening.voices import Vectors, separation_limit
from voxrecipe.ops.segment.listening import Recording
from voxrecipe.ops.segment.params import SegmentParams
from voxrecipe.ops.segment.pieces import Analysis, Piece
from voxrecipe.ops.segment.speakers import Appearance, find_people, name_people
from voxrecipe.ops.segment.turns import Talker, Turn, find_turns, pieces_of, talkers_of

_STRICTER = (1, 0.75, 0.55, 0.4, 0.3, 0.2)
"""Factors for the limit, which are tried until as many voices show as the recipe says."""


def diarise(
    recordings: Sequence[Recording],
    texts: Mapping[str, Analysis],
    vectors: Mapping[str, Vectors],
    params: SegmentParams,
) -> Iterator[Analysis]:
    """`texts` and `vectors` are by the recordings' ids, for those that have them."""
    if (speakers := params.speakers) == 1:
        for each in recordings:
            turns = [Turn(window, None) for window in each.pauses.windows]
            yield _with_one_speaker(each, _text(each, texts, turns, params))
        return
    limits = [_limit(each, vectors.get(each.clip.id)) for each in recordings]
    for factor in _STRICTER if speakers and vectors else _STRICTER[:1]:
        all_turns = [
            find_turns(
                pauses.windows,
                vectors.get(clip.id),
                texts[clip.id].pieces if clip.id in texts else (),
                channels,
                factor * limit,
            )
            for (clip, pauses, _, channels), limit in zip(recordings, limits, strict=True)
        ]
        pairs = list(zip(recordings, all_turns, strict=True))
        appearances = [each for pair in pairs for each in _appearances(*pair)]
        usual_limit = factor * median(limits or [0])
        people = find_people(appearances, usual_limit, speakers)
        if len(people) >= (speakers or 0):
            break
    names = name_people(people, usual_limit)
    for recording, turns in pairs:
        text = _text(recording, texts, turns, params)
        yield _with_speakers(text, turns, names) if turns else _with_one_speaker(recording, text)


def _limit(recording: Recording, vectors: Vectors | None) -> float:
    is_long = [end - start >= SHORTEST_WINDOW for start, end in recording.pauses.windows]
    return separation_limit(vectors[is_long] if vectors is not None else np.zeros((0, 1), "f4"))


def _appearances(recording: Recording, turns: Sequence[Turn]) -> Iterator[Appearance]:
    talkers = dict.fromkeys(turn.who for turn in turns if isinstance(turn.who, Talker))
    for number, talker in enumerate(talkers, 1):
        yield Appearance(recording.clip, talker, number, is_alone=len(talkers) == 1)


def _text(
    recording: Recording,
    texts: Mapping[str, Analysis],
    turns: Sequence[Turn],
    params: SegmentParams,
) -> Analysis:
    clip, pauses, *_ = recording
    pieces = pieces_of(turns, pauses.speech(), params.max_duration)
    return texts.get(clip.id) or Analysis(pauses.seconds, list(pieces))


def _with_one_speaker(recording: Recording, text: Analysis) -> Analysis:
    def own(piece: Piece) -> Piece:
        fault = None if piece.fault == "two-voices" else piece.fault
        return replace(piece, label=recording.clip.speaker, fault=fault)

    return replace(text, pieces=list(map(own, text.pieces)))


def _with_speakers(
    text: Analysis, turns: Sequence[Turn], names: Mapping[Talker, str | None]
) -> Analysis:
    pieces = [
        replace(piece, label=names[who], channel=who.channel)
        if isinstance(who, Talker)
        else replace(piece, fault=who)
        for piece, who in zip(text.pieces, talkers_of(text.pieces, turns), strict=True)
    ]
    return replace(text, pieces=pieces)
