"""Scores held to their bounds, as a report's table, JSON and JUnit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree

import msgspec

from voxrecipe.ops.scoring import Scores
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

    def to_junit(self, model: str) -> bytes:
        root = ElementTree.Element("testsuites", name="voxrecipe evaluate")
        tests, failures = len(self.bounds), sum(not bound.ok for bound in self.bounds)
        suite = ElementTree.SubElement(
            root, "testsuite", name=model, tests=str(tests), failures=str(failures)
        )
        for bound in self.bounds:
            name = f"{bound.metric} {bound.demand}"
            case = ElementTree.SubElement(suite, "testcase", classname=model, name=name)
            if not bound.ok:
                ElementTree.SubElement(case, "failure", type=bound.kind, message=str(bound))
            ElementTree.SubElement(case, "system-out").text = printable(self.scores.summary)
        ElementTree.indent(root)
        document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
        return document
