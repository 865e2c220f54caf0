"""What every voice must meet, unless the recipe sets a bound of its own on that metric."""

from collections.abc import Callable, Iterator

from voxrecipe.ops.evaluate.metrics import Results
from voxrecipe.ops.evaluate.verdict import Bound

_UNINTELLIGIBLE_WER = 0.5
_TOLERATED_WER, _NOTICEABLE_WER = 0.05, 0.03
"""Above the baseline's. One voice's WER moves by about two points from one reading to the next."""
_NOTICEABLE_QUALITY = 0.35


def default_bounds(results: Results, warn: Callable[[str], None]) -> list[Bound]:
    voice, baseline, _ = results
    if baseline and (loss := baseline["quality"] - voice["quality"]).value > _NOTICEABLE_QUALITY:
        warn(f"its predicted quality is {loss.value:.2f} below its baseline's, so listen to both")
    return [*_on_words(results, warn), *_on_likeness(results, warn)]


def _on_words(results: Results, warn: Callable[[str], None]) -> Iterator[Bound]:
    wer, baseline, real = (each.get("wer") for each in results)
    assert wer
    limit, purpose = _UNINTELLIGIBLE_WER, "to be intelligible"
    if baseline and baseline.value + _TOLERATED_WER < limit:
        loss = wer - baseline
        chance = loss.value - loss.interval[0] if loss.interval else limit
        limit = min(limit, baseline.value + max(_TOLERATED_WER, chance))
        purpose = "to keep its baseline's words"
        if loss.value > _NOTICEABLE_WER and wer.value <= limit:
            warn(
                f"it may have lost words: its baseline's WER is {100 * loss.value:.1f} points less"
            )
    # The bound stands even so: a voice that nobody has understood must not pass.
    if real and real.value > _UNINTELLIGIBLE_WER:
        warn(
            f"the recognizer gets {real.value:.0%} of the real recordings' words wrong, "
            "so its score says little. Choose another recognizer"
        )
    elif wer.value > _UNINTELLIGIBLE_WER:
        is_proven = real or (baseline and baseline.value <= _UNINTELLIGIBLE_WER)
        doubt = "" if is_proven else ", unless the recognizer is weak in this language"
        warn(f"the speech is hardly intelligible: {wer.value:.0%} of its words are misheard{doubt}")
    yield Bound.check("wer", "at_most", limit, {"wer": wer.value}, purpose)


def _on_likeness(results: Results, warn: Callable[[str], None]) -> Iterator[Bound]:
    likeness, baseline, _ = (each.get("likeness") for each in results)
    if not (likeness and baseline):
        return
    gain = likeness - baseline
    # One voice's likeness moves from one reading to the next, so a loss must be beyond chance.
    limit = baseline.value - (gain.interval[1] - gain.value if gain.interval else 0)
    if likeness.value >= limit and not (gain.interval and gain.interval[0] > 0):
        warn("nothing shows that it is more like the speaker than its baseline is")
    purpose = "to be as like the speaker as its baseline"
    yield Bound.check("likeness", "at_least", limit, {"likeness": likeness.value}, purpose)
