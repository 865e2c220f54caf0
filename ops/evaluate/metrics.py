"""From a recognizer's transcriptions to error rates, likeness and the report's sections."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import jiwer
import numpy as np

from voxrecipe.ops.corpus.audio import Samples
from voxrecipe.ops.families.scoring import Scores
from voxrecipe.ops.listening.recognition import comparable
from voxrecipe.runner.api import Audio, Console, Metric, Section, Table, count

_UNINTELLIGIBLE_WER = 0.5


@dataclass(frozen=True, eq=False)
class Transcription:
    """One sentence, as the model or a person said it."""

    text: str
    speaker: str | None
    recognised: str
    language: str | None
    embedding: Samples | None
    """Of unit length. None without a speaker encoder."""

    @cached_property
    def reference(self) -> str:
        return comparable(self.text, self.language)

    @cached_property
    def hypothesis(self) -> str:
        return comparable(self.recognised, self.language)

    @cached_property
    def wer(self) -> float:
        return float(jiwer.wer(self.reference, self.hypothesis))


@dataclass(frozen=True)
class Speech:
    """All that the model said."""

    transcriptions: Sequence[Transcription]
    played: Sequence[tuple[Transcription, bytes]]
    """The worst, each with its WAV file."""
    real_time_factor: float


def score_speech(
    speech: Speech, real: Sequence[Transcription], method: str, console: Console
) -> Scores:
    spoken = speech.transcriptions
    wer, cer = _error_rates(spoken)
    words = sum(len(transcription.reference.split()) for transcription in spoken)
    metrics: dict[str, Metric] = {
        "wer": wer,
        "cer": cer,
        "real_time_factor": speech.real_time_factor,
        "sentences": len(spoken),
        "words": words,
    }
    parts, baseline = [f"WER {wer:.1%}", f"CER {cer:.1%}"], 0.0
    if transcribed := [transcription for transcription in real if transcription.reference]:
        baseline, metrics["recordings_cer"] = _error_rates(transcribed)
        metrics |= {"recordings_wer": baseline, "recordings": len(transcribed)}
        parts[0] += f" ({baseline:.1%} on {count(len(transcribed), 'real recording')})"
    if (likeness := _likeness(spoken, real)) is not None:
        among_real = _likeness(real, real)
        metrics |= {"likeness": likeness, "recordings_likeness": among_real}
        parts.append(f"likeness {likeness:.2f}")
        parts[-1] += f" ({among_real:.2f} among the recordings)" if among_real else ""
    parts.append(f"real-time factor {speech.real_time_factor:.3g}")
    parts.append(f"on {count(words, 'word')} in {count(len(spoken), 'sentence')}")

    if baseline > _UNINTELLIGIBLE_WER:
        console.warn(
            f"the recognizer gets {baseline:.0%} of the real recordings' words wrong, "
            "so its score says little. Choose another recognizer"
        )
    elif wer > _UNINTELLIGIBLE_WER:
        console.warn(f"the speech is hardly intelligible: {wer:.0%} of its words are misheard")

    worst_first = sorted(spoken, key=lambda each: each.wer, reverse=True)
    rows = [
        {"text": r.text, "heard": r.recognised, "speaker": r.speaker, "wer": r.wer}
        for r in worst_first
    ]
    return Scores(
        metrics=metrics,
        summary=f"{', '.join(parts)}, through {method}",
        sections=list(_sections(speech, worst_first)),
        details={"sentences": rows},
    )


def _error_rates(transcriptions: Sequence[Transcription]) -> tuple[float, float]:
    sides = [r.reference for r in transcriptions], [r.hypothesis for r in transcriptions]
    return float(jiwer.wer(*sides)), float(jiwer.cer(*sides))


def _likeness(
    transcriptions: Sequence[Transcription], real: Sequence[Transcription]
) -> float | None:
    """The mean cosine to the centre of the same speaker's other recordings.

    A speaker who has no recording is compared with all of them.
    """
    recorded, cosines = {each.speaker for each in real}, []
    for transcription in transcriptions:
        others = [
            each.embedding
            for each in real
            if each is not transcription and each.embedding is not None
            if each.speaker == transcription.speaker or transcription.speaker not in recorded
        ]
        if others and transcription.embedding is not None:
            centre = np.mean(others, axis=0)
            cosines.append(
                float(transcription.embedding @ centre / max(np.linalg.norm(centre), 1e-12))
            )
    return fmean(cosines) if cosines else None


def _sections(speech: Speech, worst_first: Sequence[Transcription]) -> Iterator[Section]:
    for number, (transcription, wav) in enumerate(speech.played, 1):
        caption = f'"{transcription.text}" was heard as "{transcription.recognised}"'
        yield Audio(title=f"Worst sentence {number}", caption=caption, data=wav)
    yield Table(
        title="Sentences",
        columns=["wer", "text", "heard"],
        rows=[[round(r.wer, 3), r.text, r.recognised] for r in worst_first],
    )
