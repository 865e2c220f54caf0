"""Each step's batches, read by threads while the steps before it run."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from voxrecipe.ops.training.batches import Indices, prefetched
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.plan import TrainingPlan
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.snapshots import Position
from voxrecipe.ops.training.task import Batch, Task

_FEWEST_THREADS, _MOST_THREADS = 2, 8
"""One can wait for the disk while another decodes. Many would only contend for the GIL."""

_Step = tuple[Position, Indices, Position]


@dataclass(frozen=True)
class Loaded:
    batches: list[Batch]
    counts: Batch
    """For each unit of `Task.counts`, how many each batch holds."""
    after: Position
    waited: float = 0
    """The seconds that the loop stood still for these batches."""


def load_steps(
    task: Task, plan: TrainingPlan, steps: Iterable[_Step], params: TrainingParams, ranks: Ranks
) -> Iterator[Loaded]:
    def load(step: _Step) -> Loaded:
        """An example's seed is its place in the step, so it does not depend on who loads it."""
        before, indices, after = step
        places = np.arange(ranks.rank, len(indices), ranks.size)
        batches = []
        for batch in places.reshape(params.accumulate, -1):
            rngs = (np.random.default_rng([params.seed, before.step, 1, place]) for place in batch)
            examples = (plan.train[index] for index in indices[batch])
            batches.append(task.pad(task.collate(list(map(task.load, examples, rngs)))))
        counts = _pinned(counts_of(task, batches), ranks.device)
        return Loaded([_pinned(batch, ranks.device) for batch in batches], counts, after)

    spare_cores = torch.get_num_threads() - 1  # torch has this rank's share of the cores.
    threads = params.workers or min(max(_FEWEST_THREADS, spare_cores), _MOST_THREADS)
    asked = time.perf_counter()
    for loaded in prefetched(load, steps, threads):
        yield replace(loaded, waited=time.perf_counter() - asked)
        asked = time.perf_counter()


def counts_of(task: Task, batches: Sequence[Batch]) -> Batch:
    counts = [task.counts(batch) for batch in batches]
    return {unit: torch.tensor([each[unit] for each in counts]).double() for unit in counts[0]}


def _pinned(batch: Batch, device: torch.device) -> Batch:
    """In memory that a GPU can copy from while the host goes on."""
    if device.type != "cuda":
        return batch
    with torch.cuda.device(device):  # A new thread would open a context on the first GPU.
        return {name: tensor.pin_memory() for name, tensor in batch.items()}
