"""What `segment` and `transcribe` share: writing the clips that they keep, and their findings."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from voxrecipe.ops.corpus import Clip, Corpus, Finding, audio
from voxrecipe.ops.corpus.dataset import Entry, write_dataset
from voxrecipe.ops.corpus.findings import listed
from voxrecipe.runner.api import (
    Audio,
    Cell,
    Failed,
    Item,
    Outcome,
    Section,
    Step,
    Table,
    count,
    replacing,
)

_VERSION = 1
_MOST_LISTED, _MOST_PLAYED = 10, 8
_PLAYED_SECONDS, _PLAYED_RATE = 12, 16000
_LONGEST_QUOTE = 300


def quoted(text: str) -> str:
    half = _LONGEST_QUOTE // 2
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:half]} … {text[-half:]}"'


class Curation:
    """Collects the findings of a step that makes one dataset from another."""

    def __init__(self, corpus: Corpus, step: Step) -> None:
        self._corpus, self._step = corpus, step
        step.say(corpus.reading.one_line())
        # Audio without text is what these ops are for.
        self.findings = [
            msgspec.structs.replace(finding, path=None)
            for finding in corpus.findings
            if not finding.message.startswith("has no transcript")
        ]
        self._doubts: list[tuple[float, str, Finding]] = []

    def fail(self, clip: Clip, check: str, message: str) -> None:
        self.findings.append(Finding(check, "error", clip.id, clip.origin, message))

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
                self.fail(clip, "undecodable", done.reason)
                continue
            info = done.result
            entries.append(Entry.of(clip, str(done.file), info.duration, info.sample_rate))
        return entries

    def conclude(self, entries: Sequence[Entry], outcome: Outcome, on_error: str) -> Outcome:
        """Publish the entries, unless an error or an empty result fails the step."""
        step = self._step
        # Threads found them in any order.
        errors = sorted((f for f in self.findings if f.severity == "error"), key=str)
        warnings = [finding for finding in self.findings if finding.severity == "warning"]
        step.show(*self._sections(errors + warnings))
        hours = round(sum(entry.duration for entry in entries) / 3600, 6)
        metrics = {**outcome.metrics, "failed": len(errors), "clips": len(entries), "hours": hours}
        has_failed = not entries or bool(errors and on_error == "fail")

        # A failed step publishes nothing, and that is when its findings are wanted most.
        (unpublished := step.work / "findings.json").unlink(missing_ok=True)
        report = msgspec.json.encode({"version": _VERSION, "findings": errors + warnings})
        with replacing(unpublished if has_failed else step.output("findings")) as partial:
            partial.write_bytes(msgspec.json.format(report) + b"\n")
        see = str(unpublished) if has_failed else f"{step.id}/findings.json"
        for line in listed(warnings if has_failed else errors + warnings, _MOST_LISTED, see):
            step.warn(line)
        if has_failed:
            advice = "Fix them and run again, or set on_error: skip"
            heading = f"{count(len(errors), 'error')}. {advice}:" if entries else "no clip is left."
            return Outcome(
                metrics, error="\n  ".join([heading, *listed(errors, _MOST_LISTED, see)])
            )
        write_dataset(step.output("dataset"), entries, self._corpus.text_rules)
        return Outcome(metrics, outcome.summary)

    def _sections(self, findings: Iterable[Finding]) -> Iterator[Section]:
        rows: list[list[Cell]] = [[f.severity, f.check, f.origin, f.message] for f in findings]
        if rows:
            columns = ["severity", "check", "where", "message"]
            yield Table(title="Findings", columns=columns, rows=rows)
        yield self._corpus.reading.table()
        worst = sorted(self._doubts, key=lambda doubt: -doubt[0])[:_MOST_PLAYED]
        for number, (_, source, finding) in enumerate(worst, 1):
            try:
                frames = _PLAYED_SECONDS * audio.probe(source).sample_rate
                wav = audio.wav_bytes(audio.load(source, _PLAYED_RATE, frames=frames), _PLAYED_RATE)
            except audio.AudioError:
                continue  # It has changed since it was heard, which the next run will report.
            yield Audio(title=f"Doubt {number}: {finding.check}", caption=str(finding), data=wav)


def _write_clip(source: str, destination: Path) -> audio.AudioInfo:
    samples, rate = audio.load(source), audio.probe(source).sample_rate
    destination.write_bytes(audio.wav_bytes(samples, rate))
    return audio.AudioInfo(rate, 1, len(samples))
