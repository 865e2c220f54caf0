"""Has the model's family score it, and holds the scores to their bounds."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import msgspec

from voxrecipe.ops import families
from voxrecipe.ops.corpus import read_corpus
from voxrecipe.ops.evaluate.params import EvaluateParams, require_fit
from voxrecipe.ops.scoring import Scores, ScoringJob
from voxrecipe.runner.api import Console, Section, Step, Table, UserError, printable, replacing

REPORT_VERSION = 1


class Bound(msgspec.Struct, frozen=True):
    metric: str
    kind: str
    limit: float
    value: float | None
    ok: bool

    def __str__(self) -> str:
        value = "not measured" if self.value is None else f"{self.value:.4g}"
        return f"{self.metric} is {value}, and must be {self.kind.replace('_', ' ')} {self.limit:g}"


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
        table = Table(
            title="Bounds",
            columns=["metric", "value", "bound", "result"],
            rows=[
                [
                    b.metric,
                    b.value,
                    f"{b.kind.replace('_', ' ')} {b.limit:g}",
                    "pass" if b.ok else "fail",
                ]
                for b in self.bounds
            ],
        )
        return [*[table] * bool(self.bounds), *self.scores.sections]

    def to_json(self) -> bytes:
        head = {
            "version": REPORT_VERSION,
            "ok": self.failure is None,
            "summary": self.scores.summary,
        }
        content = {
            **head,
            "metrics": self.scores.metrics,
            "bounds": self.bounds,
            **self.scores.details,
        }
        return msgspec.json.format(msgspec.json.encode(content)) + b"\n"

    def to_junit(self, model: str) -> bytes:
        root = ElementTree.Element("testsuites", name="voxrecipe evaluate")
        counts = {
            "tests": str(len(self.bounds)),
            "failures": str(sum(not b.ok for b in self.bounds)),
        }
        suite = ElementTree.SubElement(root, "testsuite", counts, name=model)
        for bound in self.bounds:
            case = ElementTree.SubElement(
                suite, "testcase", classname=model, name=f"{bound.metric} {bound.kind}"
            )
            if not bound.ok:
                ElementTree.SubElement(case, "failure", type=bound.kind, message=str(bound))
            ElementTree.SubElement(case, "system-out").text = printable(self.scores.summary)
        ElementTree.indent(root)
        document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
        return document


def evaluate(params: EvaluateParams, console: Console, step: Step | None) -> Verdict:
    family = families.family_of(params.model, step) or families.installed()[0]
    require_fit(params, family)
    corpus = (
        read_corpus(params.data, layout=params.layout, encoding=params.encoding)
        if params.data
        else None
    )
    job = ScoringJob(
        model=params.model,
        corpus=corpus,
        trials=params.trials,
        target_prior=params.target_prior,
        encoding=params.encoding,
        on_error=params.on_error,
        console=console,
        step=step,
    )
    job.report_bad_clips(
        [f"{each.origin}: {each.message}" for each in corpus.errors] if corpus else []
    )
    if family.scorer:
        scores = family.scorer.score(job)
    else:
        from voxrecipe.ops.evaluate.listening import listen

        scores = listen(family, params, job)

    bounds = []
    for kind, limits, sign in (("at_most", params.at_most, 1), ("at_least", params.at_least, -1)):
        for metric, limit in limits.items():
            found = scores.metrics.get(metric)
            value = float(found) if isinstance(found, int | float) else None
            bounds.append(
                Bound(
                    metric, kind, limit, value, value is not None and sign * value <= sign * limit
                )
            )
    verdict = Verdict(scores, bounds)
    if params.junit:
        _write(Path(params.junit), verdict.to_junit(printable(Path(params.model).name)))
    return verdict


def _write(path: Path, document: bytes) -> None:
    try:
        with replacing(path) as partial:
            partial.write_bytes(document)
    except OSError as error:
        raise UserError(f"{path}: cannot write the JUnit report ({error.strerror}).") from error
