"""Scoring the model on the held-out examples."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from voxrecipe.ops.training.job import Working
from voxrecipe.ops.training.plan import Example
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.task import Evaluation, Task, on_device


def evaluate(task: Task, examples: Sequence[Example], batch_size: int, ranks: Ranks) -> Evaluation:
    """The batches and their noise are the same each time, and for any number of ranks."""
    by_length = sorted(examples, key=lambda example: example.length)

    def score(start: int) -> Mapping[str, tuple[float, float]]:
        ranks.tell(Working("evaluating", start, len(by_length)))
        torch.manual_seed(start)
        rng = np.random.default_rng(start)
        samples = [task.load(example, rng) for example in by_length[start : start + batch_size]]
        return task.evaluate(on_device(task.collate(samples), ranks.device))

    task.model.eval()
    with torch.no_grad():
        totals: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for scores in ranks.map_across_ranks(score, range(0, len(by_length), batch_size)):
            for name, total_and_count in scores.items():
                totals[name].append(total_and_count)
        means = {name: float(np.divide(*np.sum(pairs, axis=0))) for name, pairs in totals.items()}
        review = task.review(means, ranks.map_across_ranks)
    task.model.train()
    return replace(review, metrics={**means, **review.metrics})
