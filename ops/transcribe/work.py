"""The `transcribe` step."""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from voxrecipe.ops.corpus import Clip, audio
from voxrecipe.ops.corpus.corrections import write_table
from voxrecipe.ops.corpus.curation import Curation, quoted
from voxrecipe.ops.corpus.records import spread
from voxrecipe.ops.listening import DEFAULT_RECOGNIZER
from voxrecipe.ops.listening.comparison import comparable, compare
from voxrecipe.ops.listening.recognition import check_recognizer
from voxrecipe.ops.transcribe.competence import SAMPLE_SIZE, require_competence
from voxrecipe.ops.transcribe.params import TranscribeParams
from voxrecipe.ops.transcribe.recognising import Hypotheses, Hypothesis
from voxrecipe.runner.api import Audio, Histogram, Metric, Outcome, Step, count

_MOST_PLAYED, _PLAYED_SECONDS = 8, 15
_MOST_LETTERS_A_SECOND, _SPARE_LETTERS = 35, 20
"""Fast speech has about 25 letters a second."""
_LOOP = re.compile(r"(.{1,9}?)\1{7}|(.{10,200}?)\2{2}")
"""A sound or a word eight times in a row, or a phrase three times."""


def transcribe(params: TranscribeParams, step: Step) -> Outcome:
    corpus = params.read_corpus(params.data)
    curation, name = Curation(corpus, step), params.recognizer or DEFAULT_RECOGNIZER
    language = params.language or (corpus.text_rules.language if corpus.text_rules else None)
    wanted = [clip for clip in corpus.clips if not clip.text or params.max_cer is not None]
    check_recognizer(name, language, step, [clip.text for clip in wanted if clip.text])
    if language is None:
        step.say("with no language, numbers are not spelled out and Whisper guesses for each clip")
    # A sample first, so that hours are not spent on a recognizer of the wrong language.
    hypotheses = Hypotheses(name, language, curation, step)
    hypotheses.add(sample := spread(wanted, SAMPLE_SIZE))
    require_competence(name, language, sample, hypotheses)
    sampled = {clip.id for clip in sample}
    hypotheses.add([clip for clip in wanted if clip.id not in sampled])

    judge = _Judge(Path(name).name if Path(name).exists() else name, language, params, curation)
    kept: list[Clip] = []
    for clip in corpus.clips:
        if clip.text and params.max_cer is None:
            kept.append(clip)
        elif clip.id in hypotheses and (passed := judge(clip, hypotheses[clip.id])):
            kept.append(passed)
    entries = curation.write(kept)
    doubts = sorted(((c, judge.doubts.get(c.id, 0)) for c in kept), key=lambda pair: -pair[1])
    write_table(step.output("corrections"), doubts)
    step.show(*_played(doubts, hypotheses))
    if judge.rates:
        step.show(_histogram(judge.rates))
        if params.max_cer and (usual := float(np.median(judge.rates))) > params.max_cer / 2:
            step.warn(
                f"the median CER is {usual:.0%}, so many good clips may be left out. "
                "Check language, and choose a recognizer that knows it well"
            )

    metrics: dict[str, Metric] = {
        "processed": len(hypotheses) - hypotheses.reused,
        "reused": hypotheses.reused,
        "transcribed": judge.written,
        "checked": len(judge.rates),
        "left_out": judge.left_out,
        "median_cer": float(np.median(judge.rates)) if judge.rates else None,
    }
    summary = f"{count(len(entries), 'clip')} kept"
    summary += f" and {judge.left_out:,} left out" if judge.left_out else ""
    summary += f"; {count(judge.written, 'transcript')} written" if judge.written else ""
    summary += f"; {count(len(judge.rates), 'transcript')} checked" if judge.rates else ""
    return curation.publish(entries, Outcome(metrics, summary), params.on_error)


class _Judge:
    """Gives back a clip with its text, or None and a finding."""

    def __init__(
        self, recognizer: str, language: str | None, params: TranscribeParams, curation: Curation
    ) -> None:
        self._recognizer, self._language, self._curation = recognizer, language, curation
        self._max_cer = params.max_cer or 0
        self.rates: list[float] = []
        self.doubts: dict[str, float] = {}
        """From 0 to 1: a transcript's CER, or how unsure the recognizer is of its own."""
        self.written = self.left_out = 0

    def __call__(self, clip: Clip, hypothesis: Hypothesis) -> Clip | None:
        words, quote = comparable(hypothesis.text, self._language), quoted(hypothesis.text)
        if not hypothesis.has_speech:
            hallucinated = f", though the recognizer writes {quote}" if words else ""
            return self._leave_out(clip, "no-speech", f"it holds no speech{hallucinated}")
        is_hallucinated = _is_hallucinated(words, hypothesis.speech_seconds)
        if clip.text:
            cer = compare(clip.text, hypothesis.text, self._language).cer
            self.doubts[clip.id] = min(cer, 1)
            if cer > self._max_cer and is_hallucinated:
                message = f"is kept unchecked, since the recognizer loops: {quote}"
                self._curation.warn(clip, "recognizer-loop", message, play=clip.audio)
                return clip
            self.rates.append(cer)
            if cer <= self._max_cer:
                return clip
            reason = f"its CER is {cer:.0%}. The text is {quoted(clip.text)}, and it says {quote}"
            return self._leave_out(clip, "wrong-transcript", reason, rank=cer)
        if is_hallucinated:
            return self._leave_out(clip, "recognizer-loop", f"the recognizer loops: {quote}")
        if not words:
            return self._leave_out(clip, "no-words", "the recognizer makes out no word")
        self.written += 1
        self.doubts[clip.id] = 1 - math.exp(hypothesis.confidence)
        return replace(clip, text=" ".join(hypothesis.text.split()), text_by=self._recognizer)

    def _leave_out(self, clip: Clip, check: str, reason: str, rank: float = 1) -> Clip | None:
        self.left_out += 1
        self._curation.warn(clip, check, f"left out, as {reason}", play=clip.audio, rank=rank)
        return None


def _is_hallucinated(words: str, speech_seconds: float) -> bool:
    is_too_much = len(words) > _MOST_LETTERS_A_SECOND * speech_seconds + _SPARE_LETTERS
    return is_too_much or bool(_LOOP.search(f"{words} "))


def _played(doubts: Sequence[tuple[Clip, float]], hypotheses: Hypotheses) -> Iterator[Audio]:
    for clip, doubt in doubts[:_MOST_PLAYED]:
        if doubt and (wav := audio.excerpt(clip.audio, _PLAYED_SECONDS)):
            caption, recognised = quoted(clip.text or ""), hypotheses[clip.id].text
            if not clip.text_by:
                caption += f", heard as {quoted(recognised)}"
            yield Audio(title=f"Kept, with doubt {doubt:.2f}: {clip.id}", caption=caption, data=wav)


def _histogram(rates: Sequence[float]) -> Histogram:
    counts, edges = np.histogram(np.minimum(rates, 1), bins=20, range=(0, 1))
    return Histogram(
        title="Transcripts against what is heard",
        caption="Right transcripts gather on the left. Set max_cer in the valley after them.",
        x_label="character error rate",
        edges=edges.tolist(),
        counts={"clips": counts.tolist()},
    )
