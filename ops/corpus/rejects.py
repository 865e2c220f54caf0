"""Collects a corpus's bad clips, so that all are reported at once, and applies `on_error`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from voxrecipe.ops.corpus.findings import Finding, by_check, listed
from voxrecipe.ops.corpus.listings import write_listing
from voxrecipe.ops.corpus.records import Clip, Corpus
from voxrecipe.runner.api import Cell, Console, Step, Table, UserError, count, printable, replacing

_MOST_ERRORS, _MOST_WARNINGS, _MOST_IN_TABLE = 25, 5, 20
"""For each check."""


class _OfClip(Protocol):
    @property
    def clip(self) -> Clip: ...


T = TypeVar("T", bound=_OfClip)


class Rejects:
    def __init__(self, corpus: Corpus, findings: Iterable[Finding] | None = None) -> None:
        """It starts with `findings`, by default the corpus's own."""
        self.corpus = corpus
        self.findings = list(corpus.findings if findings is None else findings)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "warning"]

    def add(self, clip: Clip, reason: str, check: str = "unusable") -> None:
        self.findings.append(Finding(check, "error", clip.id, clip.origin, reason))

    def sift(self, items: Iterable[T], fault: Callable[[T], str | None]) -> list[T]:
        """The items without a fault. The others' clips are added."""
        kept = []
        for item in items:
            if reason := fault(item):
                self.add(item.clip, reason)
            else:
                kept.append(item)
        return kept

    def report(self, step: Step, title: str, on_error: str, notes: Sequence[str] = ()) -> None:
        """For a step that has nothing to finish: say how the corpus was read, and fail or warn."""
        step.say(self.corpus.reading.one_line())
        step.show(self.corpus.reading.table(f"How {printable(self.corpus.root.name)} was read"))
        if failure := self.judge(step, on_error, self.show(step, title), notes):
            raise UserError(failure)

    def show(self, step: Step, title: str = "Findings") -> str:
        """Put the first findings in the report, and all in a file, whose path it returns."""
        findings = self.errors + self.warnings
        write_listing(listing := step.work / f"{title.lower().replace(' ', '-')}.txt", findings)
        rows: list[list[Cell]] = [
            [finding.severity, finding.check, finding.origin, finding.clip, finding.message]
            for same in by_check(findings).values()
            for finding in same[:_MOST_IN_TABLE]
        ]
        if rows:
            caption = f"{len(rows)} of {len(findings):,}. An error leaves its clip out."
            columns = ["severity", "check", "where", "clip", "message"]
            step.show(Table(title=title, caption=caption, columns=columns, rows=rows))
        return str(listing)

    def judge(
        self,
        console: Console,
        on_error: str,
        see: str = "",
        notes: Sequence[str] = (),
        *,
        is_empty: bool = False,
    ) -> str | None:
        """Give the warnings, and return why the step fails, if it does.

        `see` says where all findings are listed, and `notes` sum up faults that many clips share.
        """
        for line in listed(self.warnings, _MOST_WARNINGS, see):
            console.warn(line)
        root, clips = self.corpus.root, count(len(errors := self.errors), "clip")
        lines = [*notes, *listed(errors, _MOST_ERRORS, see)]
        if is_empty:
            heading = "no clip is left. Check the input, and any limits."
        elif self._fails(on_error):
            heading = f"{clips} cannot be used. Fix them, or set on_error: skip."
        else:
            if errors:  # Only the folder's name, since warnings are kept and the folder may move.
                console.warn("\n  ".join([f"{root.name}: {clips} left out.", *lines]))
            return None
        return "\n  ".join([f"{root}: {heading}", *lines])

    def conclude(
        self, step: Step, on_error: str, output: str, content: bytes, *, is_empty: bool
    ) -> str | None:
        """`judge`, for a step whose findings are the `content` of an output."""
        self.show(step)
        file = step.output(output)
        (unpublished := step.work / file.name).unlink(missing_ok=True)
        if not is_empty and not self._fails(on_error):
            file.write_bytes(content)
            return self.judge(step, on_error, f"{step.id}/{file.name}")
        # A failed step publishes nothing, and that is when its findings are wanted most.
        with replacing(unpublished) as partial:
            partial.write_bytes(content)
        kept = "" if is_empty else "The good clips are finished and kept. "
        failure = self.judge(step, on_error, is_empty=is_empty)
        return f"{failure}\n{kept}All findings are in {unpublished}"

    def _fails(self, on_error: str) -> bool:
        return on_error == "fail" and bool(self.errors)
