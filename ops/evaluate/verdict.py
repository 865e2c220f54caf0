"""Scores held to their bounds, as a report's table, JSON and JUnit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import msgspec

from voxrecipe.ops.families.scoring import Scores
from voxrecipe.ops.junit import Case
from voxrecipe.runner.api import Cell, Metric, Section, Table, printable

REPORT_VERSION = 1

BoundKind = Literal["at_most", "at_least"]


class Bound(msgspec.Struct, frozen=True):
    metric: str
    kind: BoundKind
    limit: float
    value: float | None
    ok: bool

    @classmethod
    def check(
        cls, metric: str, kind: BoundKind, limit: float, metrics: Mapping[str, Metric]
    ) -> "Bound":
        """A metric that was not measured misses its bound."""
        if not isinstance(value := metrics.get(metric), int | float):
            return cls(metric, kind, limit, None, ok=False)
        holds = value <= limit if kind == "at_most" else value >= limit
        return cls(metric, kind, limit, value, holds)

    @property
    def demand(self) -> str:
        return f"{self.kind.replace('_', ' ')} {self.limit:g}"

    def __str__(self) -> str:
        value = "not measured" if self.value is None else f"{self.value:.4g}"
        return f"{self.metric} is {value}, and must be {self.demand}"


@dataclass(frozen=True)
class Verdict:
    scores: Scores
    bounds: list[Bound]

    @property
    def failure(self) -> str | None:
        missed = "; ".join(str(bound) for bound in self.bounds if not bound.ok)
        return f"{missed}.\n{self.scores.summary}" if missed else None

    @property
    def sections(self) -> list[Section]:
        rows: list[list[Cell]] = [
            [b.metric, b.value, b.demand, "pass" if b.ok else "fail"] for b in self.bounds
        ]
        table = Table(title="Bounds", columns=["metric", "value", "bound", "result"], rows=rows)
        return [table, *self.scores.sections] if rows else list(self.scores.sections)

    def to_json(self) -> bytes:
        content = {
            "version": REPORT_VERSION,
            "ok": self.failure is None,
            "summary": self.scores.summary,
            "metrics": self.scores.metrics,
            "bounds": self.bounds,
            **self.scores.details,
        }
        return msgspec.json.format(msgspec.json.encode(content)) + b"\n"

    @property
    def cases(self) -> list[Case]:
        summary = printable(self.scores.summary)
        return [
            Case(f"{b.metric} {b.demand}", summary, None if b.ok else (b.kind, str(b)))
            for b in self.bounds
        ]
