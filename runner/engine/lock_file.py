"""The lock file beside a recipe: what went in and what came out, fit to be kept in git."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
import yaml

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.contract.op import Metric
from voxrecipe.runner.contract.stored import Versioned, require_version
from voxrecipe.runner.contract.wording import changes
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan
from voxrecipe.runner.store import migration
from voxrecipe.runner.store.identity import Fingerprint
from voxrecipe.runner.store.records import StepRecord

LOCK_VERSION = 1
_HEADER = "# Written by voxrecipe. Keep it in git; `voxrecipe run --locked` holds a run to it.\n"
_CONFLICT = re.compile(
    r"^<{7}.*\n((?:.*\n)*?)(?:\|{7}.*\n(?:.*\n)*?)?={7}\s*?\n((?:.*\n)*?)>{7}.*\n?", re.M
)


class LockedStep(msgspec.Struct, kw_only=True, omit_defaults=True):
    op: str
    op_version: int
    code: str = ""
    readers: dict[str, int] = {}
    params: dict[str, Any] = {}
    defaults: list[str] = []
    """The parameters that the recipe left null. `params` has the values that were used."""
    wiring: dict[str, str] = {}
    inputs: dict[str, str] = {}
    names: dict[str, str] = {}
    lineage: list[str] = []
    outputs: dict[str, str] = {}
    metrics: dict[str, Metric] = {}
    revisions: dict[str, str] = {}
    libraries: dict[str, str] = {}
    winner: str | None = None
    unfinished: list[str] = []
    """The steps that a choice did without. They may have no entry of their own."""

    @classmethod
    def of(cls, step: PlannedStep, record: StepRecord) -> "LockedStep":
        fingerprint = record.fingerprint
        # Through JSON, so that a step that ran gives what its record will when it is cached.
        metrics = msgspec.json.decode(msgspec.json.encode(record.metrics))
        return cls(
            op=fingerprint.op,
            op_version=fingerprint.op_version,
            code=fingerprint.code,
            readers=fingerprint.readers,
            params=dict(sorted((fingerprint.params | record.defaults).items())),
            defaults=sorted(record.defaults),
            wiring=_wiring(step),
            inputs=fingerprint.inputs,
            names={
                name: each for name, each in fingerprint.names.items() if name not in step.wired
            },
            lineage=record.lineage,
            outputs=record.outputs,
            metrics={
                name: float(f"{value:.6g}") if isinstance(value, float) else value
                for name, value in sorted(metrics.items())
                if any(fnmatchcase(name, pattern) for pattern in step.op.headline)
            },
            revisions=record.revisions,
            libraries=record.libraries,
            winner=record.ranking.winner if record.ranking else None,
            unfinished=record.ranking.unfinished if record.ranking else [],
        )

    def differences(self, step: PlannedStep, now: Fingerprint, others: "Entries") -> Iterator[str]:
        """What other steps make is left out: no two machines train to the same bits.

        An entry of an earlier release lacks `code`, `names`, `readers` and `wiring`.
        """
        written = self.params | dict.fromkeys(self.defaults)
        locked = Fingerprint(
            op=self.op,
            op_version=self.op_version,
            code=self.code or now.code,
            params=migration.upgraded_params(written, step, now),
            inputs=self.inputs,
            names=self.names,
            readers=self.readers or migration.released_readers(step, now),
            places=now.places,
        )
        yield from locked.differences(now)
        for name in sorted({*self.inputs, *now.inputs}.difference(step.wired, self.wiring)):
            if self.inputs.get(name) != now.inputs.get(name):
                yield f"the content of {name} differs"
        if self.wiring:
            yield from changes(self.wiring, _wiring(step))
            return
        for name, source in step.wired.items():
            maker = others.get(source.step)
            if maker and maker.outputs.get(source.output) != self.inputs.get(name):
                yield f"{name} was not {source}"


Entries = dict[str, LockedStep]


class _Experiment(msgspec.Struct):
    steps: dict[str, LockedStep | None]
    """Null stands for the entry of the recipe as written."""


class Lock(msgspec.Struct, omit_defaults=True):
    version: int
    steps: Entries
    experiments: list[_Experiment] = []
    """Where c42c3ad kept them. They move out when the file is next written."""


class LockFile:
    """A run with `--set` is an experiment. It gets a file of its own, which git ignores."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.path = plan, plan.lock_file
        self._experiments = self.path.with_name(".experiments")
        text = text_of(self.path)
        found = _CONFLICT.search(text)
        self.conflict = text.count("\n", 0, found.start()) + 1 if found else None
        """The line at which the first merge conflict begins."""
        if found:  # What the two sides disagree on is unknown, until this run finds out.
            ours, theirs = (
                _merge_side(self.path, _CONFLICT.sub(side, text)) for side in (r"\1", r"\2")
            )
            self._stored = Lock(
                LOCK_VERSION, {id: e for id, e in ours.items() if theirs.get(id) == e}
            )
        else:
            self._stored = parse(self.path, text)

    def candidates(self) -> list[Entries]:
        """What `--locked` may hold a run to."""
        if self.conflict:
            raise UsageError(
                f"{self.path}:{self.conflict}: git has left a merge conflict here. "
                "Run without --locked to write the file anew, and commit that."
            )
        experiments = []
        if self._plan.overridden:
            own = self._experiment_file(self._plan.experiment)
            files = sorted(self._experiments.glob("*.lock"), key=own.__ne__)
            files = [each for each in files if each.stem.rpartition("-")[0] == self.path.stem]
            experiments = [parse(each, text_of(each)).steps for each in files] + self._inline()
        return [entries for entries in (*experiments, self._stored.steps) if entries]

    def update(self, finished: Entries) -> None:
        """A step that did not finish keeps the entry of its last success."""
        path, known, plan = self.path, self._stored.steps, self._plan
        is_unwritten = not (known or self.conflict)
        if plan.overridden and (not finished or finished.items() <= known.items()):
            return
        if plan.overridden and not is_unwritten:
            path = self._experiment_file(plan.experiment)
            known = parse(path, text_of(path)).steps
        merged = known | finished
        entries = {step.id: merged[step.id] for step in plan.steps if step.id in merged}
        if path == self.path:
            for number, each in enumerate(self._inline(), 1):
                self._write(self._experiment_file(f"earlier{number}"), each)
        if entries != known or (path == self.path and (self.conflict or self._inline())):
            self._write(path, entries)

    def _inline(self) -> list[Entries]:
        own = self._stored.steps
        return [
            {id: found for id, entry in each.steps.items() if (found := entry or own.get(id))}
            for each in self._stored.experiments
        ]

    def _experiment_file(self, name: str) -> Path:
        return self._experiments / f"{self.path.stem}-{name}.lock"

    def _write(self, path: Path, entries: Entries) -> None:
        if path != self.path and not self._experiments.exists():
            with replacing(self._experiments / ".gitignore") as partial:
                partial.write_bytes(b"# Written by voxrecipe. `git add -f` shares one.\n*\n")
        data = msgspec.to_builtins(Lock(LOCK_VERSION, entries))
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=200)
        with replacing(path) as partial:
            partial.write_text(_HEADER + text, encoding="utf-8", newline="\n")


def parse(where: object, text: str) -> Lock:
    try:
        data = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if data is None:
            return Lock(LOCK_VERSION, {})
        require_version(where, msgspec.convert(data, Versioned).version, LOCK_VERSION)
        return msgspec.convert(data, Lock)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        reason = "a merge conflict" if _CONFLICT.search(text) else getattr(error, "problem", error)
        raise UsageError(
            f"{where} is not a lock file that voxrecipe can read ({reason}). "
            "Restore it from git, or delete it."
        ) from None


def _merge_side(path: Path, text: str) -> Entries:
    try:
        return parse(path, text).steps
    except UsageError:  # git merges lines, and the rest of the file may suit neither side.
        return {}


def text_of(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.exists() else ""


def _wiring(step: PlannedStep) -> dict[str, str]:
    return {name: str(source) for name, source in sorted(step.wired.items())}
