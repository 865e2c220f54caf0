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


class Bound(msgspec.Struct, frozen=True, omit_defaults=True):
    metric: str
    kind: BoundKind
    limit: float
    value: float | None
    ok: bool
    purpose: str = ""
    """Of a bound that the user did not set: "to be intelligible"."""

    @classmethod
    def check(
        cls,
        metric: str,
        kind: BoundKind,
        limit: float,
        metrics: Mapping[str, Metric],
        purpose: str = "",
    ) -> "Bound":
        """A metric that was not measured misses its bound."""
        if not isinstance(value := metrics.get(metric), int | float):
            return cls(metric, kind, limit, None, ok=False)
        holds = value <= limit if kind == "at_most" else value >= limit
        return cls(metric, kind, limit, value, holds, purpose)

    @property
    def demand(self) -> str:
        limit = f"{self.limit:.4g} {self.purpose}" if self.purpose else f"{self.limit:g}"
        return f"{self.kind.replace('_', ' ')} {limit}"

    def __str__(self) -> str:
        value = "not measured" if self.value is None else f"{self.value:.4g}"
        return f"{self.metric} is {value}, and must be {self.demand}"


@dataclass(frozen=True)
class Verdict:
    scores: Scores
    bounds: list[Bound]
    is_complete: bool = True
    """False if a model that should have judged, or been judged, could not be had."""

    @property
    def failure(self) -> str | None:
        if not (missed := [bound for bound in self.bounds if not bound.ok]):
            return None
        lines = [f"{'; '.join(map(str, missed))}.", self.scores.summary]
        if defaults := [f"{bound.kind}.{bound.metric}" for bound in missed if bound.purpose]:
            lines.append(f"To accept this, set your own {' and '.join(defaults)}.")
        return "\n".join(lines)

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
            Case(f"{b.metric} {b.purpose or b.demand}", summary, None if b.ok else (b.kind, str(b)))
            for b in self.bounds
        ]
