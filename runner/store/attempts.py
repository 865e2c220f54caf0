"""Which identities a step has been run with, and for whom: its recipe, or an experiment."""

import os

import msgspec

from voxrecipe.runner.contract.console import printable
from voxrecipe.runner.contract.paths import absolute
from voxrecipe.runner.contract.step import Attempt
from voxrecipe.runner.recipe.binding import PlannedStep
from voxrecipe.runner.recipe.plan import Plan
from voxrecipe.runner.store import records
from voxrecipe.runner.store.identity import digest
from voxrecipe.runner.store.layout import StepFolder


class Variant(msgspec.Struct, frozen=True):
    """One way to run a recipe. Its latest result is kept, whatever else is tried."""

    recipe: str
    """From the output folder, which several recipes may be told to share."""
    overrides: tuple[str, ...] = ()
    """The names that `--set` changed."""
    inputs: str = ""
    """Tells `--set corpus=a` from `--set corpus=b`."""

    @classmethod
    def of(cls, plan: Plan) -> "Variant":
        # `--set train.max_time=1h` makes no experiment, but `resume_from` may.
        neutral = {
            f"{id}.{each.name}"
            for step in plan.steps
            for each in step.settings
            for id in (step.id, step.written_id)
            if plan.overridden and not (each.role.value_matters or each.role.is_path)
        }
        overrides = tuple(name for name in plan.overridden if name not in neutral)
        inputs = digest([each.value for step in plan.steps for each in step.given])[:16]
        recipe = printable(os.path.relpath(plan.recipe, plan.out))
        return cls(recipe, overrides, inputs if overrides else "")

    @property
    def is_experiment(self) -> bool:
        return bool(self.overrides or self.inputs)

    def is_base_of(self, other: "Variant") -> bool:
        """Whether `other` is this, or this with more `--set`."""
        return self.recipe == other.recipe and set(self.overrides) <= set(other.overrides)


class Entry(msgspec.Struct, frozen=True):
    identity: str
    variant: Variant
    finished: bool
    forced: bool = False
    params: str = ""
    """A digest, by which `clean` knows the attempt of a recipe that was changed back."""


class _Log(msgspec.Struct):
    version: int
    entries: list[Entry]


class AttemptLog:
    """The oldest entry comes first."""

    def __init__(self, folder: StepFolder, variant: Variant) -> None:
        self._folder, self.variant = folder, variant
        log = records.load(folder.attempt_log, _Log)
        self.entries = list(map(self._adopted, log.entries if log else ()))

    def _adopted(self, entry: Entry) -> Entry:
        """The entries of a recipe that is no longer there are this one's, under its old name."""
        recipe = entry.variant.recipe
        if (
            recipe != self.variant.recipe
            and not absolute(recipe, self._folder.path.parent).exists()
        ):
            variant = msgspec.structs.replace(entry.variant, recipe=self.variant.recipe)
            return msgspec.structs.replace(entry, variant=variant)
        return entry

    def note(
        self, identity: str, step: PlannedStep, *, finished: bool, forced: bool = False
    ) -> None:
        # A step that an experiment does not touch stays its base's, or it would pin old results.
        bases = (each for each in self.latest() if each.variant.is_base_of(self.variant))
        variant = next((each.variant for each in bases if each.identity == identity), self.variant)
        same = [e for e in self.entries if e.identity == identity and variant.is_base_of(e.variant)]
        forced = forced or any(each.forced for each in same)
        entry = Entry(identity, variant, finished, forced, digest(step.deciding_params)[:16])
        if self.entries[-1:] != [entry]:
            self.save([*(each for each in self.entries if each not in same), entry])

    def save(self, entries: list[Entry]) -> None:
        self.entries = entries
        latest = self.latest()
        self.entries = [
            e for e in entries if e in latest or self._folder.attempt(e.identity).exists()
        ]
        records.save(self._folder.attempt_log, _Log(records.VERSION, self.entries))

    def latest(self) -> list[Entry]:
        """Each variant's last attempt, and its last success."""
        last = {each.variant: each for each in self.entries}
        successes = {each.variant: each for each in self.entries if each.finished}
        return [e for e in self.entries if e in (last[e.variant], successes.get(e.variant))]

    def last_like(self, step: PlannedStep) -> list[Entry]:
        """The last that had this step's parameters, if any had."""
        params = digest(step.deciding_params)[:16]
        return [e for e in self.entries if (e.params, e.variant) == (params, self.variant)][-1:]

    def earlier(self) -> list[Attempt]:
        """The latest first, back to the last that `--force` started over."""
        attempts: dict[str, Attempt] = {}
        ours = set(self.variant.overrides)
        for entry in reversed(self.entries):
            variants = {each.variant for each in self.entries if each.identity == entry.identity}
            needed = (self._overrides(each) for each in variants)
            overrides = min(needed, key=lambda names: (not names <= ours, len(names)))
            attempt = Attempt(
                self._folder.attempt(entry.identity), overrides, variants == {self.variant}
            )
            attempts.setdefault(entry.identity, attempt)
            if entry.forced and overrides <= ours:
                break
        return list(attempts.values())

    def _overrides(self, variant: Variant) -> frozenset[str]:
        """Another recipe counts as a `--set` that no run has."""
        return frozenset({*variant.overrides, variant.recipe} - {self.variant.recipe})
