"""What the ops that curate a corpus share: writing the clips that they keep, and findings."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus import Clip, Corpus, Finding, audio
from voxrecipe.ops.corpus.dataset import Entry, write_dataset
from voxrecipe.ops.corpus.rejects import Rejects
from voxrecipe.runner.api import Audio, Failed, Item, Outcome, Step

_VERSION = 1
_MOST_PLAYED, _PLAYED_SECONDS = 8, 12
_LONGEST_QUOTE = 300


def quoted(text: str) -> str:
    half = _LONGEST_QUOTE // 2
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:half]} … {text[-half:]}"'


class Curation(Rejects):
    """The findings of a step that makes one dataset from another."""

    def __init__(self, corpus: Corpus, step: Step) -> None:
        # Audio without text is what these ops are for.
        found = (f for f in corpus.findings if not f.message.startswith("has no transcript"))
        super().__init__(corpus, (msgspec.structs.replace(each, path=None) for each in found))
        self._step = step
        self._doubts: list[tuple[float, str, Finding]] = []
        step.say(corpus.reading.one_line())

    def warn(self, clip: Clip, check: str, message: str, play: str = "", rank: float = 0) -> None:
        """`play` is the audio in doubt. The report plays that of the highest `rank`."""
        self.findings.append(finding := Finding(check, "warning", clip.id, clip.origin, message))
        if play:
            self._doubts.append((rank, play, finding))

    def write(self, clips: Sequence[Clip]) -> list[Entry]:
        """Each clip as a WAV file of the output `dataset`, at its own rate."""
        items = [Item(clip.audio, f"audio/{clip.id}.wav") for clip in clips]
        outcomes = self._step.map_items(
            items, _write_clip, returns=audio.AudioInfo, into="dataset", settings=None
        )
        entries = []
        for clip, done in zip(clips, outcomes, strict=True):
            if isinstance(done, Failed):
                self.add(clip, done.reason, "undecodable")
                continue
            info = done.result
            entries.append(Entry.of(clip, str(done.file), info.duration, info.sample_rate))
        return entries

    def publish(self, entries: Sequence[Entry], outcome: Outcome, on_error: str) -> Outcome:
        """Write the dataset, unless an error or an empty result fails the step."""
        seconds = sum(entry.duration for entry in entries)
        if not (outcome := self.conclude_with(outcome, len(entries), seconds, on_error)).error:
            write_dataset(self._step.output("dataset"), entries, self.corpus.text_rules)
        return outcome

    def conclude_with(self, outcome: Outcome, clips: int, seconds: float, on_error: str) -> Outcome:
        """Write the findings, and add their verdict to the outcome."""
        step, errors = self._step, sorted(self.errors, key=str)
        self.findings = errors + self.warnings
        report = msgspec.json.encode({"version": _VERSION, "findings": self.findings})
        content = msgspec.json.format(report) + b"\n"
        failure = self.conclude(step, on_error, "findings", content, is_empty=not clips)
        step.show(self.corpus.reading.table(), *self._doubtful_audio())
        sizes = {"failed": len(errors), "clips": clips, "hours": round(seconds / 3600, 6)}
        metrics = {**outcome.metrics, **sizes}
        return (
            Outcome(metrics, error=failure)
            if failure
            else dataclasses.replace(outcome, metrics=metrics)
        )

    def _doubtful_audio(self) -> Iterator[Audio]:
        worst = sorted(self._doubts, key=lambda doubt: -doubt[0])[:_MOST_PLAYED]
        for number, (_, source, finding) in enumerate(worst, 1):
            if wav := audio.excerpt(source, _PLAYED_SECONDS):
                title = f"Doubt {number}: {finding.check}"
                yield Audio(title=title, caption=str(finding), data=wav)


def _write_clip(source: str, destination: Path) -> audio.AudioInfo:
    samples, rate = audio.load(source), audio.probe(source).sample_rate
    destination.write_bytes(audio.wav_bytes(samples, rate))
    return audio.AudioInfo(rate, 1, len(samples))
