"""Whether the recognizer knows the speech's language at all."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from voxrecipe.ops.corpus import Clip
from voxrecipe.ops.corpus.curation import quoted
from voxrecipe.ops.corpus.language import closest_language
from voxrecipe.ops.listening.comparison import compare
from voxrecipe.ops.transcribe.recognising import Hypothesis
from voxrecipe.runner.api import UserError, count

SAMPLE_SIZE = 24
_FEWEST_CLIPS = 4
_UNSURE, _LOST = -0.5, -1.0
"""Mean log-probabilities. Whisper's makers take a text below the second for a failure."""
_HIGH_CER = 0.2


def require_competence(
    name: str, language: str | None, clips: Sequence[Clip], hypotheses: Mapping[str, Hypothesis]
) -> None:
    pairs = [(c, hypotheses[c.id]) for c in clips if c.id in hypotheses]
    pairs = [(clip, hypothesis) for clip, hypothesis in pairs if hypothesis.has_speech]
    if len(pairs) >= _FEWEST_CLIPS and (evidence := _evidence(pairs, language)):
        speech = f'this speech as "{language}"' if language else "this speech"
        raise UserError(
            f"{name} does not understand {speech}: {evidence}. In {pairs[0][0].origin} it hears "
            f"{quoted(pairs[0][1].text)}. Check language and any transcripts, and set recognizer "
            "to a model that was tuned on the language. For clips that have text, max_cer: null "
            "checks nothing."
        )


def _evidence(pairs: Sequence[tuple[Clip, Hypothesis]], language: str | None) -> str | None:
    rates = sorted(compare(c.text, each.text, language).cer for c, each in pairs if c.text)
    if len(rates) >= _FEWEST_CLIPS:
        # Wrong transcripts spoil some clips, and a wrong recognizer spoils even the best.
        if rates[len(rates) // 4] <= _HIGH_CER:
            return None
        return f"its median CER on {count(len(rates), 'clip')} is {median(rates):.0%}"
    confidence = median(hypothesis.confidence for _, hypothesis in pairs)
    detected = Counter(hypothesis.language for _, hypothesis in pairs if hypothesis.language)
    expected = closest_language(language, detected) if language else None
    agreeing = detected[expected or ""] if language else max(detected.values(), default=0)
    if detected and confidence < _UNSURE and 2 * agreeing <= detected.total():
        guesses = ", ".join(f"{code} ({n})" for code, n in detected.most_common(4))
        return f"it is unsure of its words, and takes the clips for {guesses}"
    return "it is unsure of most words" if confidence < _LOST else None
