"""What running the graph shows without a checkpoint: lengths, scales, speakers and ids."""

import random
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from voxrecipe.ops.families.vits.checking.findings import Findings
from voxrecipe.ops.families.vits.checking.side_files import Description
from voxrecipe.ops.families.vits.onnx_voice import NOISE_OFF, OnnxVoice
from voxrecipe.ops.models.onnx_files import OnnxError

_LENGTHS = (2, 12, 100)
_QUIETEST = 1e-6


def babble(symbols: Sequence[str], length: int) -> str:
    """Seeded, and of lower-case letters only, which both runtimes pass on as they are."""
    letters = [symbol for symbol in symbols if symbol.isalpha() and symbol == symbol.lower()]
    return "".join(random.Random(length).choices(letters[:40] or symbols, k=length))


def check_behaviour(
    voice: OnnxVoice, described: Description, noise_sources: int, findings: Findings
) -> None:
    """`voice` gives the samples and, where its stages were found, their outputs."""
    spoken, errors = {}, []
    for length in _LENGTHS:
        try:
            spoken[length] = voice.run(described.ids(babble(described.symbols, length)), NOISE_OFF)
        except OnnxError as error:
            errors.append(str(error))
    if errors:
        findings.fail("length.frozen" if spoken else "run.error", "", errors[0])
        return
    if not all(np.isfinite(samples).all() for samples, *_ in spoken.values()):
        findings.fail("run.finite", "", "the samples hold inf or NaN")
        return
    if spoken[_LENGTHS[-1]][0].std() < _QUIETEST:
        findings.fail("run.finite", "", "the voice is silent")
        return
    findings.passed("run.finite", "the samples are finite, and not silent")

    sizes = [len(samples) for samples, *_ in spoken.values()]
    if any(short >= long for short, long in pairwise(sizes)):
        findings.fail(
            "length.frozen", "output", f"texts of {list(_LENGTHS)} symbols give {sizes} samples"
        )
    elif len(longest := spoken[_LENGTHS[-1]]) > 1:
        _check_hop(sizes[-1], int(np.ceil(longest[2]).sum()), described, findings)
    findings.passed("length.frozen", f"speaks {_LENGTHS[0]} to {_LENGTHS[-1]} symbols")

    ids = described.ids(babble(described.symbols, _LENGTHS[1]))
    if not findings.has_failed("length."):
        _check_scales(voice, ids, noise_sources, findings)
    _check_speakers(voice, ids, described.speakers, findings)
    _check_ids(voice, ids, described, findings)


def _check_hop(samples: int, frames: int, described: Description, findings: Findings) -> None:
    if samples % max(frames, 1):
        findings.fail("length.frozen", "output", f"{frames} frames are cut to {samples} samples")
    elif described.piper and frames and samples // frames != described.piper.hop_length:
        message = f"is {described.piper.hop_length}, but a frame has {samples // frames} samples"
        findings.add("warn", "piper.json", "hop_length", message)


def _check_scales(voice: OnnxVoice, ids: list[int], noise_sources: int, findings: Findings) -> None:
    plain, *again = (voice.run(ids, NOISE_OFF) for _ in range(3))
    if not all(_is_same(_timing(plain), _timing(other)) for other in again):
        findings.fail("scales.baked", "noise_w", "the durations stay random when this scale is 0")
        return
    if not _is_same(plain[0], again[0][0]):
        findings.fail("scales.baked", "noise_scale", "the samples stay random when this scale is 0")
    elif _is_same(plain[0], voice.run(ids, (1, 1, 0))[0]):
        findings.fail("scales.baked", "noise_scale", "has no effect")
    if len(voice.run(ids, (0, 4, 0))[0]) <= len(plain[0]):
        findings.fail("scales.baked", "length_scale", "has no effect")
    # A voice without the stochastic duration predictor has one source of noise, and no use for it.
    if noise_sources > 1 and _is_same(_timing(plain), _timing(voice.run(ids, (0, 1, 2)))):
        findings.fail("scales.baked", "noise_w", "has no effect")
    findings.passed("scales.baked", "the scales take effect")


def _timing(outputs: list[Any]) -> Any:
    return outputs[2] if len(outputs) > 1 else np.array(len(outputs[0]))


def _is_same(first: Any, second: Any) -> bool:
    return bool(first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=1e-7))


def _check_speakers(voice: OnnxVoice, ids: list[int], speakers: int, findings: Findings) -> None:
    if speakers == 1 or findings.has_failed("piper.speakers", "sherpa.metadata"):
        return
    try:
        first, last = (voice.run(ids, NOISE_OFF, speaker)[0] for speaker in (0, speakers - 1))
    except OnnxError:
        findings.fail(
            "speakers.range", "sid", f"the graph has fewer than the {speakers} speakers stated"
        )
        return
    if _is_same(first, last):
        findings.fail(
            "speakers.ignored", "sid", "the first and the last speaker sound exactly the same"
        )
    findings.passed("speakers.range", f"speaks as {speakers} speakers")


def _check_ids(
    voice: OnnxVoice, ids: list[int], described: Description, findings: Findings
) -> None:
    listed = [*(described.tokens or {}).values()]
    if described.piper:
        listed += [id for each in described.piper.phoneme_id_map.values() for id in each]
    try:
        voice.run([*ids[:-1], max(listed), *ids[-1:]], NOISE_OFF)
    except OnnxError:
        findings.fail(
            "symbols.range",
            str(max(listed)),
            "the side files list this id, and the graph has no row for it",
        )
    findings.passed("symbols.range", "the graph takes every id that the side files list")
