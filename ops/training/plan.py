"""What a family makes of its data before any rank starts."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from voxrecipe.runner.api import Metric, UserError

T = TypeVar("T")


class Example(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Says where one sample is. A task subclasses it with what its `load` needs."""

    id: str
    """A stable id. It must change when the example's label changes."""
    length: int
    """In any unit. Examples of similar length share a batch."""


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """Reaches the ranks as a pickle, so keep it to plain data."""

    task: str
    """The `Task` subclass that the ranks build, as `module:Class`."""
    setup: Any
    """Whatever else that class needs."""
    train: Sequence[Example]
    held_out: Sequence[Example]
    identity: Mapping[str, object]
    """The task's own settings, as JSON values without paths. A change restarts the training."""
    content: str
    """A digest of the data's bytes. An unfinished run goes on when they change, with a warning."""
    benchmark: str = ""
    """A digest of any data that only `Task.review` reads."""
    repeatable: bool = False
    """Whether `load` is random enough for a batch to hold an example twice."""
    baselines: Mapping[str, float] = field(default_factory=dict)
    """What guessing scores on an evaluation metric. Ending no better gives a warning."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """Reported beside the loop's own."""

    def clips_digest(self) -> str:
        return digest([example.id for example in side] for side in (self.train, self.held_out))


Plan = TrainingPlan


def digest(values: Iterable[object]) -> str:
    """A short fingerprint of JSON values, for a plan's `identity` and `content`: `#` and hex."""
    hasher = hashlib.sha256()
    for value in values:
        hasher.update(msgspec.json.encode(value, order="deterministic") + b"\n")
    return f"#{hasher.hexdigest()[:16]}"


def split(items: Sequence[T], share: float, key: Callable[[T], str]) -> tuple[list[T], list[T]]:
    """Those to train on, and those to hold out.

    A hash of its key places each item, so adding or removing others does not move it. If that
    would leave one side empty, one item is moved there.
    """
    if not share or not items:
        return list(items), []
    draws = [int(digest([key(item)])[1:], 16) / 16**16 for item in items]
    lowest, highest = min(draws), max(draws)
    if lowest == highest:
        raise UserError(
            "one clip is too few both to train on and to hold out. Add clips, or set held_out: 0."
        )
    train: list[T] = []
    held_out: list[T] = []
    for item, draw in zip(items, draws, strict=True):
        is_held_out = draw == lowest or (draw < share and draw != highest)
        (held_out if is_held_out else train).append(item)
    return train, held_out
