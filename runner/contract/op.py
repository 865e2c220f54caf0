"""The declaration of an op, found through the entry point group `voxrecipe.ops`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Generic, TypeVar

from voxrecipe.runner.contract.parameters import Kind
from voxrecipe.runner.contract.step import Step

P = TypeVar("P")

Metric = bool | int | float | str | None
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Output:
    kind: Kind
    filename: str
    """The file or folder's name under `<out>/<step id>/`."""
    description: str
    backfill: Callable[[Path, Mapping[str, Path], Path], None] | None = None
    """For an output that a later release added: makes it for a step that is otherwise cached.

    It is given the step's work or attempt folder, its other outputs, and where to create this one.
    """
    command: Callable[[Path], str | None] = lambda path: None
    """A shell command that puts the output to use, which a run prints at its end."""


@dataclass(frozen=True)
class Outcome:
    """What an op has to say once its work is done."""

    metrics: Mapping[str, Metric] = field(default_factory=dict)
    summary: str = ""
    """A line for the terminal, shown again whenever the step is found cached."""
    error: str | None = None
    """Fails the step, so that nothing is published, but keeps the metrics."""
    finished: bool = True
    """False publishes the outputs and has the next run continue the step."""
    chosen: Values = field(default_factory=dict)
    """The JSON values that the op used for parameters that were left null.

    They go in the report and the lock file, so leave out what depends on the machine.
    """
    lineage: Sequence[str] = ()
    """In words, each way in which earlier runs have set this result apart from an unbroken run's.

    It goes in the record and the lock file, and keeps the result out of the shared cache.
    """
    overrides: Sequence[str] = ()
    """The `Attempt.overrides` of those runs. A run without them does not get this result."""
    libraries: Sequence[str] = ()
    """The distributions that this run used, beside `Op.libraries`."""


@dataclass(frozen=True)
class Problem:
    """A fault that can be seen before any step runs."""

    message: str
    parameter: str | None = None
    """Where the error points. Dots reach into nested settings: `model.channels`."""


@dataclass(frozen=True)
class Highlight:
    """A metric that leads a step's card in the report, unless it is absent or counts nothing."""

    metric: str
    """A name or a pattern. One that ends in `hours`, `seconds` or `bytes` gets a fitting unit."""
    label: str = ""
    form: str = ""
    """As for `format`, such as ".1%"."""
    notes: tuple[str, ...] = ()
    """Such as "of {trials:,} trials". One that names an absent metric is left out."""


def _nothing(params: object) -> tuple[()]:
    return ()


@dataclass(frozen=True)
class Op(Generic[P]):
    """Keep the declaring module light: import torch and its like inside `run`."""

    summary: str
    params: type[P] | Any
    """A `Params` subclass, or a union of tagged ones."""
    outputs: Mapping[str, Output]
    run: Callable[[P, Step], Outcome]
    """Called on a thread of its own, perhaps beside other steps."""
    version: int = 1
    """Raise it when the same inputs and parameters would give another result."""
    defaults: Callable[[P, Set[str]], Values] = lambda params, written: {}
    """JSON values that suit these inputs better than the declared defaults. A written one stays."""
    readers: Callable[[P], Mapping[str, int]] = lambda params: {}
    """Like `Kind.version`, by name, for a change that concerns only some of the op's steps."""
    check: Callable[[P], Iterable[Problem]] = _nothing
    """Rules that the schema cannot state. An input from another step is a `Pending`."""
    reads: Callable[[P], Iterable[str]] = _nothing
    """Absolute paths of files that the inputs name but do not contain, in a stable order."""
    libraries: tuple[str, ...] = ()
    """The distributions that every run uses. Their versions go in the lock file."""
    headline: tuple[str, ...] = ()
    """Patterns of the metrics for the lock file. Leave out timings, and counts of reused work."""
    plugins: Callable[[P], Iterable[str]] = _nothing
    """Modules of other plugins that the op will run. Their source joins the step's identity."""
    variant: Callable[[P], str | None] = lambda params: None
    """Which variant of their kind the outputs will be, if that is known before anything runs.

    Later steps see it on their `Pending` inputs. Raise `WiringError` for an input of the wrong one.
    """
    remote_versions: Callable[[P], Mapping[str, str]] = lambda params: {}
    """For each input that is a URL, by parameter, a text that changes when its content does.

    Asked before each run. If it raises `Unreachable`, the content is taken to be unchanged.
    """
    resume_state: tuple[str, ...] = ("*",)
    """What `clean --work` may delete of a finished step: patterns in its work or attempt folder."""
    on_skip: Callable[[P], object] = _nothing
    """Called in place of `run` after a failure, to withdraw what an earlier run left outside."""
    attempt: str | None = None
    """For an op that uses `Step.begin_attempt`: the link in `Step.work` to the latest folder."""
    highlights: Callable[[Values, Values], Iterable[Highlight]] | None = None
    """The few that matter, given a step's recorded parameters and metrics. If None, the first."""


def missing_extra(module: str, extra: str, parameter: str | None = None) -> Iterator[Problem]:
    """For `Op.check`: a problem if `module`, which comes with `extra`, is not installed."""
    if find_spec(module) is None:
        yield Problem(
            f'needs the extra "{extra}". In your clone of voxrecipe, run: pip install ".[{extra}]"',
            parameter,
        )
