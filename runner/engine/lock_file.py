"""The lock file beside a recipe: what went in and what came out, fit to be kept in git."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from voxrecipe.runner.contract.errors import UsageError
from voxrecipe.runner.contract.files import replacing
from voxrecipe.runner.contract.stored import Versioned, require_version
from voxrecipe.runner.engine.records import Fingerprint, StepRecord
from voxrecipe.runner.engine.staleness import changes, parameter_changes
from voxrecipe.runner.recipe.binding import PlannedStep

LOCK_VERSION = 1
KEPT_EXPERIMENTS = 10
_HEADER = "# Written by voxrecipe. Keep it in git; `voxrecipe run --locked` holds a run to it.\n"


class LockedStep(msgspec.Struct, kw_only=True, omit_defaults=True):
    op: str
    op_version: int
    params: dict[str, Any] = {}
    defaults: list[str] = []
    """The parameters that the recipe left null. `params` has the values that were used."""
    inputs: dict[str, str] = {}
    outputs: dict[str, str] = {}
    revisions: dict[str, str] = {}
    libraries: dict[str, str] = {}
    winner: str | None = None
    unfinished: list[str] = []
    """The steps that a choice did without. They may have no entry of their own."""

    @classmethod
    def of(cls, record: StepRecord) -> "LockedStep":
        fingerprint = record.fingerprint
        return cls(
            op=fingerprint.op,
            op_version=fingerprint.op_version,
            params=dict(sorted((fingerprint.params | record.defaults).items())),
            defaults=sorted(record.defaults),
            inputs=fingerprint.inputs,
            outputs=record.outputs,
            revisions=record.revisions,
            libraries=record.libraries,
            winner=record.ranking.winner if record.ranking else None,
            unfinished=record.ranking.unfinished if record.ranking else [],
        )

    @property
    def written(self) -> dict[str, Any]:
        return self.params | dict.fromkeys(self.defaults)

    def is_made_like(self, other: "LockedStep") -> bool:
        return (self.op, self.written, self.inputs) == (other.op, other.written, other.inputs)

    def differences(self, step: PlannedStep, now: Fingerprint) -> Iterator[str]:
        """What other steps make is left out: no two machines train to the same bits."""
        yield from changes(
            {"op": self.op, "op version": self.op_version},
            {"op": now.op, "op version": now.op_version},
        )
        yield from parameter_changes(step, self.written, now.params)
        for name in sorted({*self.inputs, *now.inputs}.difference(step.wired)):
            if self.inputs.get(name) != now.inputs.get(name):
                yield f"the content of {name} differs"


Entries = dict[str, LockedStep]


class _Experiment(msgspec.Struct):
    set: list[str]
    """Without their values, which may be paths."""
    steps: dict[str, LockedStep | None]
    """In the file, null stands for the entry of the recipe as written."""


class _LockFile(msgspec.Struct, omit_defaults=True):
    version: int
    steps: Entries
    experiments: list[_Experiment] = []


class LockFile:
    """A run with `--set` is an experiment. It is kept beside `steps`, and never replaces them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        stored = self._read()
        self._steps = stored.steps
        self._experiments = [(each.set, _filled(each, stored.steps)) for each in stored.experiments]

    def candidates(self, overridden: Sequence[str]) -> list[Entries]:
        """What `--locked` may hold a run to: the experiments, newest first, then the recipe."""
        experiments = [entries for _, entries in self._experiments] if overridden else []
        return [entries for entries in (*experiments, self._steps) if entries]

    def update(self, ids: Sequence[str], finished: Entries, overridden: Sequence[str]) -> None:
        """A step that did not finish keeps the entry of its last success."""
        alike = (each for each in self.candidates(overridden) if _agree(finished, each))
        known = next(alike, self._steps) | finished
        entries = {id: known[id] for id in ids if id in known}
        if entries in [self._steps, *self.candidates(overridden)] or (overridden and not finished):
            return
        others = [
            (names, each)
            for names, each in self._experiments
            if not (each.keys() <= entries.keys() and _agree(each, entries))
        ]
        if overridden and self._steps:
            self._experiments = [(list(overridden), entries), *others][:KEPT_EXPERIMENTS]
        else:
            self._steps, self._experiments = entries, others
        self._write()

    def _read(self) -> _LockFile:
        try:
            data = yaml.load(self.path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            require_version(self.path, msgspec.convert(data, Versioned).version, LOCK_VERSION)
            return msgspec.convert(data, _LockFile)
        except FileNotFoundError:
            return _LockFile(LOCK_VERSION, {})
        except (yaml.YAMLError, msgspec.ValidationError) as error:
            reason = getattr(error, "problem", None) or error
            raise UsageError(
                f"{self.path} is not a lock file that voxrecipe can read ({reason}). "
                "Restore it from git, or delete it."
            ) from None

    def _write(self) -> None:
        steps = self._steps
        experiments = [
            _Experiment(names, {id: None if e == steps.get(id) else e for id, e in each.items()})
            for names, each in self._experiments
        ]
        data = msgspec.to_builtins(_LockFile(LOCK_VERSION, steps, experiments))
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=200)
        with replacing(self.path) as partial:
            partial.write_text(_HEADER + text, encoding="utf-8", newline="\n")


def _filled(experiment: _Experiment, steps: Entries) -> Entries:
    found = {id: entry or steps.get(id) for id, entry in experiment.steps.items()}
    return {id: entry for id, entry in found.items() if entry}


def _agree(some: Entries, others: Entries) -> bool:
    return all(id in others and entry.is_made_like(others[id]) for id, entry in some.items())
