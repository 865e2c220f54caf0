"""Check measured clips, each by itself and against the rest of the corpus. Imports no numpy."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from voxrecipe.ops.corpus import CHECKS, Clip, Corpus, Finding, Reading

_VERSION = 1
_CLIPPED_SHARE = 0.001
_VERY_SHORT_SECONDS, _LONG_SECONDS = 0.1, 60
_DURATION_SLACK_SECONDS = 0.5
_FEWEST_FOR_RATES = 5
_DIGITS = re.compile(r"\d")
_LETTERS_PER_DIGIT = 5


class Measurement(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A source clip. Two clips with equal measurements hold the same samples."""

    sample_rate: int
    channels: int
    frames: int
    peak: float
    clipped: float
    """The share of samples that are stuck at full scale."""
    speech: float
    """Seconds from the first sound to the last."""
    checksum: int
    noise: float | None = None
    """The level of the quietest moments, in dBFS. c42c3ad stored neither this nor the next."""
    bandwidth: int | None = None
    """The highest frequency that holds sound, in Hz."""


class Result(msgspec.Struct, frozen=True, array_like=True, gc=False):
    source: Measurement | None = None
    fault: tuple[str, str] | None = None
    """The check and the message, if the clip is left out."""
    duration: float = 0.0
    scaled_down: bool = False


class KeptClip(msgspec.Struct, gc=False):
    clip: Clip
    source: Measurement
    duration: float


class MinMedianMax(msgspec.Struct):
    min: float
    median: float
    max: float


class SpeakerTotal(msgspec.Struct, gc=False):
    clips: int = 0
    seconds: float = 0.0


class Summary(msgspec.Struct):
    """Covers the clips that were kept. Rates and channels are those of the source files."""

    clips: int
    hours: float
    transcribed: int
    scaled_down: int
    errors: int
    warnings: int
    sample_rates: dict[int, int]
    channels: dict[int, int]
    durations: MinMedianMax | None
    speaking_rates: MinMedianMax | None
    speakers: dict[str, SpeakerTotal]
    noise_levels: MinMedianMax | None = None
    bandwidths: MinMedianMax | None = None


class Report(msgspec.Struct):
    """The stored format of `audit.json`."""

    version: int
    ok: bool
    layout: str
    summary: Summary
    findings: list[Finding]
    reading: Reading = msgspec.field(default_factory=Reading)

    def to_json(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


@dataclass(frozen=True)
class Audit:
    report: Report
    kept: list[KeptClip]
    speaking_rates: list[float]
    worth_hearing: list[tuple[KeptClip, Finding]]
    """The worst clips by speaking rate and clipping. The report plays them."""


def audit(corpus: Corpus, results: list[Result]) -> Audit:
    """`results` are in the order of the corpus's clips."""
    # Without absolute paths, so that the audit is the same wherever the corpus lies.
    findings = [msgspec.structs.replace(finding, path=None) for finding in corpus.findings]
    kept = []
    for clip, result in zip(corpus.clips, results, strict=True):
        if result.fault:
            findings.append(Finding.of(result.fault[0], clip.id, clip.origin, result.fault[1]))
        elif result.source:
            kept.append(KeptClip(clip, result.source, result.duration))

    spoken = [item for item in kept if item.clip.text]
    rates = [_letters(item.clip.text or "") / item.source.speech for item in spoken]
    odd_rates, clipped = _odd_rates(spoken, rates), _clipped(kept)
    findings += (finding for _, finding in odd_rates + clipped)
    findings += _other_warnings(kept)
    ranks = {check: rank for rank, check in enumerate(CHECKS)}
    findings.sort(key=lambda finding: ranks[finding.check])

    errors = sum(finding.severity == "error" for finding in findings)
    summary = Summary(
        clips=len(kept),
        hours=round(sum(item.duration for item in kept) / 3600, 6),
        transcribed=len(spoken),
        scaled_down=sum(result.scaled_down for result in results),
        errors=errors,
        warnings=len(findings) - errors,
        sample_rates=dict(Counter([item.source.sample_rate for item in kept]).most_common()),
        channels=dict(Counter([item.source.channels for item in kept]).most_common()),
        durations=_min_median_max([item.duration for item in kept]),
        speaking_rates=_min_median_max(rates),
        speakers=_speakers(kept),
        noise_levels=_min_median_max([item.source.noise or 0 for item in kept]),
        bandwidths=_min_median_max([item.source.bandwidth or 0 for item in kept]),
    )
    report = Report(_VERSION, not errors, corpus.layout, summary, findings, corpus.reading)
    return Audit(report, kept, rates, odd_rates[:3] + clipped[:2])


def _warn(check: str, item: KeptClip, message: str) -> Finding:
    return Finding.of(check, item.clip.id, item.clip.origin, message)


def _letters(text: str) -> int:
    return len(text) + (_LETTERS_PER_DIGIT - 1) * len(_DIGITS.findall(text))


def _median(values: list[float]) -> float:
    return sorted(values)[len(values) // 2]


def _odd_rates(spoken: list[KeptClip], rates: list[float]) -> list[tuple[KeptClip, Finding]]:
    """Clips whose text is too long or too short for their speech, the furthest out first."""
    if len(rates) < _FEWEST_FOR_RATES:
        return []
    usual = _median(rates)
    distances = [abs(math.log(rate / usual)) for rate in rates]
    # Six median deviations are four standard ones. The lower bound keeps a very even corpus from
    # flagging normal speech. The upper one keeps a very faulty corpus from flagging nothing.
    limit = min(max(6 * _median(distances), math.log(1.6)), math.log(3))
    far = [at for at, distance in enumerate(distances) if distance > limit]
    odd = []
    for at in sorted(far, key=lambda at: -distances[at]):
        item, rate = spoken[at], rates[at]
        # One short word may take twice its usual time.
        if item.source.speech * abs(rate / usual - 1) > _DURATION_SLACK_SECONDS:
            message = (
                f"{rate:.1f} characters a second, where {usual:.1f} is usual here. "
                f"The transcript may be {'too long' if rate > usual else 'too short'}, "
                "or another clip's"
            )
            odd.append((item, _warn("speaking-rate", item, message)))
    return odd


def _clipped(kept: list[KeptClip]) -> list[tuple[KeptClip, Finding]]:
    clipped = [item for item in kept if item.source.clipped >= _CLIPPED_SHARE]
    return [
        (item, _warn("clipping", item, f"{item.source.clipped:.1%} of the samples are clipped"))
        for item in sorted(clipped, key=lambda item: -item.source.clipped)
    ]


def _other_warnings(kept: list[KeptClip]) -> Iterator[Finding]:
    first: dict[Measurement, Clip] = {}
    for item in kept:
        clip, seconds = item.clip, item.source.frames / item.source.sample_rate
        if (twin := first.setdefault(item.source, clip)) is not clip:
            other_text = ", but another transcript" if twin.text != clip.text else ""
            yield _warn("duplicate-audio", item, f"the same audio as {twin.origin}{other_text}")
        if clip.duration is not None and abs(clip.duration - seconds) > _DURATION_SLACK_SECONDS:
            message = f"listed as {clip.duration:.2f} s, but the file holds {seconds:.2f} s"
            yield _warn("wrong-duration", item, message)
        if item.duration < _VERY_SHORT_SECONDS:
            message = f"only {item.duration * 1000:.0f} ms long. min_duration can leave it out"
            yield _warn("very-short", item, message)
        if item.duration > _LONG_SECONDS:
            message = (
                f'{item.duration:.0f} s is too long to train a voice on. Cut it with "segment"'
            )
            yield _warn("long-clip", item, message)


def _min_median_max(values: list[float]) -> MinMedianMax | None:
    if not values:
        return None
    return MinMedianMax(*(round(pick(values), 3) for pick in (min, _median, max)))


def _speakers(kept: list[KeptClip]) -> dict[str, SpeakerTotal]:
    totals: dict[str, SpeakerTotal] = defaultdict(SpeakerTotal)
    for item in kept:
        if (speaker := item.clip.speaker) is not None:
            totals[speaker].clips += 1
            totals[speaker].seconds += item.duration
    return {name: SpeakerTotal(s.clips, round(s.seconds, 3)) for name, s in sorted(totals.items())}
