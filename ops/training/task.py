"""What the loop needs from a task. Every rank builds one, after seeding torch alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from voxrecipe.ops.training.plan import Examples
from voxrecipe.runner.api import Section

T = TypeVar("T")
R = TypeVar("R")

Batch = dict[str, Tensor]


def on_device(batch: Batch, device: torch.device) -> Batch:
    return {name: tensor.to(device, non_blocking=True) for name, tensor in batch.items()}


@dataclass(frozen=True)
class Part:
    """Weights with an optimizer of their own, such as one side of a GAN."""

    module: nn.Module
    losses: Callable[[Batch], Mapping[str, Tensor]]
    """Named scalars to log, each a mean over the batch. The first is the one to minimise.

    It runs inside DistributedDataParallel and autocast. The last part names its first `loss`.
    It should read no tensor's value, as `item` and `if` do, or the host must wait for the GPU.
    """
    rate_factors: Mapping[nn.Module, float] = field(default_factory=dict)
    """Layers that learn at a multiple of `lr`."""
    uses_all_weights: bool = False
    """Whether each batch gives every trainable weight a gradient. Then no step need check."""


@dataclass(frozen=True)
class Evaluation:
    metrics: Mapping[str, float] = field(default_factory=dict)
    sections: Sequence[Section] = ()
    sizes: Mapping[str, str] = field(default_factory=dict)
    """What a metric was measured on, if not the held-out examples: "100 clips of 10 speakers"."""
    notes: Mapping[str, str] = field(default_factory=dict)
    """What else to say beside a metric, such as its interval."""


class MapAcrossRanks(Protocol):
    def __call__(self, work: Callable[[T], R], items: Sequence[T], /) -> list[R]:
        """Share `items` among the ranks, and give every rank all the results, in order."""


class Task(ABC):
    """A subclass sets `model` and `parts`, in float32 on `device`."""

    best_by: ClassVar[str] = "held_out_loss"
    """The evaluation metric that picks the best checkpoint, unless the recipe names another."""
    higher_is_better: ClassVar[tuple[str, ...]] = ("accuracy",)
    baseline_of: ClassVar[Mapping[str, str]] = {}
    """For a metric, another that gives what a trivial method scores."""

    step = 0
    """How many steps have been taken. The loop keeps it current."""

    show_progress: Callable[[str, int, int], None]
    """For long work in `initialise`: its title, how much is done, and of how much."""

    model: nn.Module
    """All the weights. The loop switches its mode, and compares it across ranks."""
    parts: Mapping[str, Part]
    """Each takes its step, on all of the step's batches, before the next one."""

    def __init__(self, setup: Any, device: torch.device) -> None:
        self.device = device

    @abstractmethod
    def load(self, example: Any, rng: np.random.Generator) -> Any:
        """Read one of the plan's examples. This runs on a thread, so draw only from `rng`."""

    @abstractmethod
    def collate(self, samples: Sequence[Any]) -> Batch:
        """Join loaded samples on the CPU. The loop moves the batch to the device."""

    @abstractmethod
    def evaluate(self, batch: Batch) -> Mapping[str, tuple[float, float]]:
        """Each metric's sum over a held-out batch, and the count to divide it by."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write a checkpoint into an empty folder: the same bytes for the same weights."""

    @abstractmethod
    def restore(self, folder: Path) -> None:
        """Copy the exact weights that `save` wrote into the existing parameters."""

    def fix_shapes(self, examples: Examples) -> None:  # noqa: B027
        """Choose the few shapes that `pad` gives, from the examples to train on."""

    def pad(self, batch: Batch) -> Batch:
        """Pad a training batch to a fixed shape, without changing its losses."""
        return batch

    def to_compile(self) -> Sequence[nn.Module]:
        """The modules that `compile: true` compiles. Their inputs should have few shapes."""
        return ()

    def counts(self, batch: Batch) -> Mapping[str, float]:
        """How many of each unit a batch holds, for losses that are means over tokens or frames.

        The loop adds `NAME_weight` to the batch: its count over the mean of the step's batches.
        Multiply such a loss by it, and the step's gradient is that of one large batch.
        """
        return {}

    def initialise(self, map_across_ranks: MapAcrossRanks) -> None:  # noqa: B027
        """Set any initial weights that depend on the data."""

    def review(self, means: Mapping[str, float], map_across_ranks: MapAcrossRanks) -> Evaluation:
        """Add to an evaluation, given the means of `evaluate`. Every rank calls it."""
        return Evaluation()

    def publish(self, folder: Path) -> None:
        """Write the final checkpoint, which may hold more than the periodic ones."""
        self.save(folder)
