"""Recordings with a speaker in each channel, such as calls and two-track interviews."""

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.corpus.cutting import open_audio
from voxrecipe.ops.listening.voice_activity import FRAME_SECONDS, Activity

SHARED, QUIET = -1, -2
_LEAD_DB, _BELOW_SPEECH_DB = 8, 12
"""A microphone hears its own speaker 10 to 20 dB above the one across the table."""
_LEAST_LED_SHARE, _LEAST_SECONDS = 0.7, 0.5


def leading_channels(path: str, activity: Activity) -> NDArray[np.int8] | None:
    """For each frame, the channel that holds its speech, or `SHARED`, or `QUIET`.

    None unless the channels take turns.
    """
    if (decibels := _levels(path)) is None:
        return None
    decibels = np.resize(decibels, (len(activity.is_speech), decibels.shape[1]))
    *_, second, first = np.sort(decibels, axis=1).T
    if not activity.is_speech.any():
        return None
    is_loud = activity.is_speech & (first > np.median(first[activity.is_speech]) - _BELOW_SPEECH_DB)
    leaders = np.where(first - second >= _LEAD_DB, decibels.argmax(axis=1), SHARED)
    led = np.bincount(leaders[is_loud & (leaders != SHARED)])
    speakers = np.count_nonzero(led * FRAME_SECONDS >= _LEAST_SECONDS)
    if speakers < 2 or led.sum() < _LEAST_LED_SHARE * is_loud.sum():
        return None
    return np.where(is_loud, leaders, QUIET).astype(np.int8)


def _levels(path: str) -> audio.Samples | None:
    """`[frames, channels]` in decibels. None for mono."""
    with open_audio(path) as decoder:
        if decoder.channels == 1:
            return None
        frame, powers = FRAME_SECONDS * decoder.sample_rate, []
        held, start, done = np.zeros((0, decoder.channels), np.float32), 0, 0
        for block in audio.finite_blocks(path, decoder):
            held = np.concatenate([held, np.square(block)])
            # A frame need not be a whole number of samples.
            edges = (np.arange(done, int((start + len(held)) / frame) + 1) * frame).astype(int)
            if len(edges) > 1:
                powers.append(np.add.reduceat(held[: edges[-1] - start], edges[:-1] - start))
                held, start, done = held[edges[-1] - start :], edges[-1], done + len(edges) - 1
    return 10 * np.log10(np.concatenate(powers) / frame + 1e-10) if powers else None
