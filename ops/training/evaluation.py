"""Judging a model on what it has not been trained on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from voxrecipe.ops.training.plan import Example
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.task import Batch, Review, Task


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device) for name, tensor in batch.items()}


def evaluate(task: Task, examples: Sequence[Example], batch_size: int, ranks: Ranks) -> Review:
    """The batches and their noise are the same each time, and for any number of ranks."""
    by_length = sorted(examples, key=lambda example: example.length)

    def score(start: int) -> Mapping[str, tuple[float, float]]:
        torch.manual_seed(start)
        rng = np.random.default_rng(start)
        samples = [task.load(example, rng) for example in by_length[start : start + batch_size]]
        return task.evaluate(on_device(task.collate(samples), ranks.device))

    task.model.eval()
    with torch.no_grad():
        totals: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for scores in ranks.spread(score, range(0, len(by_length), batch_size)):
            for name, total_and_count in scores.items():
                totals[name].append(total_and_count)
        means = {name: float(np.divide(*np.sum(pairs, axis=0))) for name, pairs in totals.items()}
        review = task.review(means, ranks.spread)
    task.model.train()
    return Review({**means, **review.metrics}, review.sections)
