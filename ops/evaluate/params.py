"""The parameters of `evaluate`, and which of them suit a family."""

import math
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, field

from voxrecipe.ops import families
from voxrecipe.ops.corpus import CorpusParams, OnError
from voxrecipe.ops.evaluate.verdict import BoundKind
from voxrecipe.ops.families import Family
from voxrecipe.ops.kinds import CHECKPOINT, DATASET, MODEL
from voxrecipe.ops.listening import DEFAULT_RECOGNIZER
from voxrecipe.runner.api import (
    NonNegativeInt,
    PositiveInt,
    WiringError,
    did_you_mean,
    location,
    param,
    source,
)

_SPEECH_METRICS = (
    *(
        reader + measure
        for reader in ("", "baseline_", "recordings_")
        for measure in ("wer", "cer", "likeness", "quality")
    ),
    *("real_time_factor", "sentences", "words", "recordings"),
)


class EvaluateParams(CorpusParams, kw_only=True, frozen=True):
    model: Annotated[str, source("A checkpoint, or an exported file.", CHECKPOINT, MODEL, hub=True)]
    data: Annotated[
        str | None,
        source("Clips of several speakers, or for a voice, the real speaker's.", DATASET),
    ] = None
    at_most: Annotated[
        dict[str, float], param("Upper bounds, by metric. A miss fails the step.")
    ] = field(default_factory=dict)
    at_least: Annotated[
        dict[str, float], param("Lower bounds, by metric. A miss fails the step.")
    ] = field(default_factory=dict)
    junit: Annotated[
        str | None, location("An `.xml` file for the bounds as JUnit, also on failure.")
    ] = None
    on_error: OnError = "fail"

    trials: Annotated[
        str | None,
        source("For an encoder: a trial list, as VoxCeleb's or Kaldi's. If null, all pairs."),
    ] = None
    target_prior: Annotated[
        float, Meta(gt=0, lt=1), param("The share of same-speaker trials that `min_dcf` assumes.")
    ] = 0.01
    cohort: Annotated[
        str | None,
        source("For an encoder: other speakers, by whom to normalise scores (AS-norm).", DATASET),
    ] = None
    cohort_size: Annotated[
        int, Meta(ge=2), param("How many of them, the nearest to each clip.", added=True)
    ] = 300

    texts: Annotated[
        str | None,
        source("A file with a sentence to speak on each line. If null, held-out or built-in ones."),
    ] = None
    max_sentences: Annotated[PositiveInt, param("The most sentences to speak, sampled evenly.")] = (
        100
    )
    recognizer: Annotated[
        str | None,
        source(f"A Whisper or a CTC model to listen. If null, {DEFAULT_RECOGNIZER}.", hub=True),
    ] = None
    language: Annotated[
        str | None, param("The sentences' language. If null, the data's or the voice's.")
    ] = None
    speaker: Annotated[
        str | None, param("Which of a voice's speakers. If null, each clip's own, or all in turn.")
    ] = None
    speaker_encoder: Annotated[
        str | None,
        source(
            "Measures the likeness to the real speaker. If null, CAM++.",
            CHECKPOINT,
            MODEL,
            hub=True,
        ),
    ] = None
    baseline: Annotated[
        str | None,
        source(
            "A model to compare with. If null, the one that this was tuned from.",
            CHECKPOINT,
            MODEL,
            hub=True,
        ),
    ] = None
    seed: Annotated[NonNegativeInt, param("Decides the voice's noise.")] = 0

    def bounds(self) -> Iterator[tuple[str, BoundKind, float]]:
        yield from ((metric, "at_most", limit) for metric, limit in self.at_most.items())
        yield from ((metric, "at_least", limit) for metric, limit in self.at_least.items())

    def speech_settings(self) -> list[str]:
        """Those that are given, of the parameters that only apply to a model that speaks."""
        names = ("recognizer", "texts", "language", "speaker", "speaker_encoder", "baseline")
        return [name for name in names if getattr(self, name)]


def require_fit(params: EvaluateParams, family: Family) -> None:
    able = [each for each in families.installed() if each.scorer or each.speaker]
    families.require(family, able, "evaluate", "model")
    if params.junit and not params.junit.lower().endswith(".xml"):
        raise WiringError("junit names the report to write, such as scores.xml.", "junit")
    for name in params.speech_settings() if family.scorer else ["trials", "cohort"]:
        if getattr(params, name):
            raise WiringError(f"{name} does not apply to a {family.noun}.", name)
    if not params.data and (family.scorer or params.speaker_encoder):
        raise WiringError("give the real recordings as data.", "data")

    rates = family.scorer.rates if family.scorer else ()
    known = (*rates, *family.scorer.metrics) if family.scorer else _SPEECH_METRICS
    for name, kind, limit in params.bounds():
        place = f"{kind}.{name}"
        if name not in known:
            advice = did_you_mean(name, known) or f" It has {', '.join(known)}."
            raise WiringError(f'a {family.noun} has no metric "{name}".{advice}', place)
        if ("likeness" in name or "recordings" in name) and not params.data:
            raise WiringError(f"{name} needs the real recordings as data.", place)
        if name.startswith("as_norm_") and not params.cohort:
            raise WiringError(f"{name} needs a cohort.", place)
        if not math.isfinite(limit):
            raise WiringError(f"the bound on {name} must be a finite number.", place)
        if name in rates and limit > 1:
            raise WiringError("rates are fractions: write 5% as 0.05.", place)


def require_speaker(found: Family | None) -> None:
    able = [family for family in families.installed() if family.speaker]
    families.require(found, able, "comparing voices", "baseline")
