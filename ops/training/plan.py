"""What a family makes of its data before any rank starts."""

import hashlib
import heapq
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

import msgspec

from voxrecipe.runner.api import Metric, UserError

if TYPE_CHECKING:  # Declarations import this file.
    import numpy as np
    from numpy.typing import NDArray

T = TypeVar("T")


class Example(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Says where one sample is. A task subclasses it with what its `load` needs."""

    id: str
    """A stable id. It must change when the example's label changes."""
    length: int
    """In any unit. Examples of similar length share a batch."""


class Examples(Sequence[Example]):
    """Makes each example when it is asked for, out of numpy arrays, which the ranks share."""

    lengths: "NDArray[np.int64]"

    @abstractmethod
    def example(self, index: int) -> Example:
        """`index` is within range, and not negative."""

    def ids(self) -> list[str]:
        return [example.id for example in self]

    def __len__(self) -> int:
        return len(self.lengths)

    @overload
    def __getitem__(self, index: int) -> Example: ...
    @overload
    def __getitem__(self, index: slice) -> list[Example]: ...
    def __getitem__(self, index: int | slice) -> Example | list[Example]:
        chosen = range(len(self))[index]
        return self.example(chosen) if isinstance(chosen, int) else list(map(self.example, chosen))


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """Reaches the ranks as a pickle, so keep it to plain data."""

    task: str
    """The `Task` subclass that the ranks build, as `module:Class`."""
    setup: Any
    """Whatever else that class needs. Keep here what examples share, or each few carry a copy."""
    train: Sequence[Example]
    """A list, or `Examples` where there are too many to make them all."""
    held_out: Sequence[Example]
    identity: Mapping[str, object]
    """The task's own settings, as JSON values without paths. A change restarts the training."""
    content: str
    """A digest of the data's bytes. An unfinished run goes on when they change, with a warning."""
    benchmark: str = ""
    """A digest of any data that only `Task.review` reads. A change discards old evaluations."""
    repeatable: bool = False
    """Whether `load` is random enough for a batch to hold an example twice."""
    baselines: Mapping[str, float] = field(default_factory=dict)
    """What guessing scores on an evaluation metric. Ending no better gives a warning."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """Reported beside the loop's own."""

    def clips_digest(self) -> str:
        return digest(map(_ids, (self.train, self.held_out)))

    def evaluating_at_most(self, count: int | None) -> "TrainingPlan":
        """Keep the held-out examples whose ids hash lowest, so that new clips displace few."""
        if count is None or len(self.held_out) <= count:
            return self
        ids = _ids(self.held_out)
        kept = sorted(heapq.nsmallest(count, range(len(ids)), key=lambda at: _draw(ids[at])))
        return replace(
            self,
            held_out=[self.held_out[at] for at in kept],
            benchmark=digest([self.benchmark, [ids[at] for at in kept]]),
        )


_encode = msgspec.json.Encoder(order="deterministic").encode


def _ids(examples: Sequence[Example]) -> list[str]:
    return examples.ids() if isinstance(examples, Examples) else [each.id for each in examples]


def _draw(key: str) -> float:
    """The `digest` of one key, as a number from 0 to 1."""
    return int.from_bytes(hashlib.sha256(_encode(key) + b"\n").digest()[:8], "big") / 2**64


def digest(values: Iterable[object]) -> str:
    """A short fingerprint of JSON values, for a plan's `identity` and `content`: `#` and hex."""
    hasher = hashlib.sha256()
    for value in values:
        hasher.update(_encode(value) + b"\n")
    return f"#{hasher.hexdigest()[:16]}"


def split(
    items: Sequence[T],
    share: float,
    key: Callable[[T], str],
    content: Callable[[T], str] | None = None,
) -> tuple[list[T], list[T]]:
    """Those to train on, and those to hold out.

    A hash of its key places each item, so adding or removing others does not move it. If that
    would leave one side empty, one item is moved there. Copies, which have the same digest as their
    `content`, go with the first.
    """
    if not share or not items:
        return list(items), []
    firsts: dict[str, str] = {}
    draws = [_draw(firsts.setdefault((content or key)(item), key(item))) for item in items]
    lowest, highest = min(draws), max(draws)
    if lowest == highest:
        raise UserError(
            "one clip, or copies of it, cannot be both trained on and held out. "
            "Add clips, or set held_out: 0."
        )
    train: list[T] = []
    held_out: list[T] = []
    for item, draw in zip(items, draws, strict=True):
        is_held_out = draw == lowest or (draw < share and draw != highest)
        (held_out if is_held_out else train).append(item)
    return train, held_out
