"""Which examples each step takes. The seed and a position decide it, so a resume is exact."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from voxrecipe.ops.training.plan import Examples, TrainingPlan
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.runner.api import UserError

T = TypeVar("T")
R = TypeVar("R")

Indices = NDArray[np.int64]
_MOST_STEPS_IN_POOL = 32


class Sampler:
    """Gives `size` examples to each step, for all the ranks together."""

    def __init__(self, plan: TrainingPlan, seed: int, size: int) -> None:
        if len(plan.train) < size and not plan.repeatable:
            raise UserError(
                f"a step takes {size} examples (batch_size x accumulate x ranks), but only "
                f"{len(plan.train)} are left to train on once {len(plan.held_out)} are held out. "
                "Add clips, or lower batch_size or processes."
            )
        self._lengths = (
            plan.train.lengths
            if isinstance(plan.train, Examples)
            else np.array([example.length for example in plan.train])
        )
        self._count = max(len(plan.train), size)
        self._seed = seed
        self._size = size

    def last_step(self, start: Position, max_steps: int | None, epochs: int | None) -> int:
        limits = [] if max_steps is None else [max_steps]
        if epochs is not None:
            start = self._wrapped(start)
            in_this_epoch = (self._count - start.offset) // self._size
            in_later_ones = (epochs - start.epoch - 1) * (self._count // self._size)
            limits.append(start.step + max(0, in_this_epoch + in_later_ones))
        return min(limits)

    def steps(self, start: Position) -> Iterator[tuple[Position, Indices, Position]]:
        """For each step, for ever: the position before it, its examples, and the one after."""
        before = self._wrapped(start)
        order = self._order(before)
        while True:
            end = before.offset + self._size
            after = self._wrapped(Position(before.step + 1, before.epoch, end, before.bucket))
            yield before, order[before.offset : end], after
            if after.epoch != before.epoch:
                order = self._order(after)
            before = after

    def _wrapped(self, position: Position) -> Position:
        """Start the next epoch if too few examples are left for a step."""
        if position.offset + self._size > self._count:
            return Position(position.step, position.epoch + 1, 0, self._size)
        return (
            position if position.offset else Position(position.step, position.epoch, 0, self._size)
        )

    def _order(self, position: Position) -> Indices:
        """Shuffle, sort by length within pools, cut into steps, and shuffle those."""
        rng = np.random.default_rng([self._seed, position.epoch])
        order = rng.permutation(len(self._lengths))
        if len(order) < self._count:
            order = np.resize(order, self._count)
        steps = self._count // position.bucket
        used = order[: steps * position.bucket]
        # One pool for a whole small corpus would make the same batches in every epoch.
        pool = position.bucket * min(max(1, steps // 4), _MOST_STEPS_IN_POOL)
        for start in range(0, len(used), pool):
            pooled = used[start : start + pool]
            pooled[:] = pooled[np.argsort(self._lengths[pooled], kind="stable")]
        used[:] = used.reshape(steps, position.bucket)[rng.permutation(steps)].ravel()
        return order


def prefetched(work: Callable[[T], R], items: Iterable[T], workers: int) -> Iterator[R]:
    """`map`, with threads working ahead.

    Decoders release the GIL, and unlike loader processes, threads need no shared memory and
    cannot be orphaned.
    """
    remaining = iter(items)
    with ThreadPoolExecutor(workers) as pool:
        ahead = deque(pool.submit(work, item) for item in islice(remaining, workers + 1))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(pool.submit(work, item) for item in islice(remaining, 1))
