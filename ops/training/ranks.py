"""One rank's view of the others."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

from voxrecipe.ops.training.job import Event

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True, kw_only=True)
class Ranks:
    rank: int
    size: int
    device: torch.device
    writes: bool
    """True for one rank on each file system. It saves checkpoints and reports progress."""
    heartbeat: Callable[[], None]
    """A rank that does not call this for `timeout` counts as hung."""
    tell: Callable[[Event], None]
    """Reports to the runner, if this rank `writes`."""
    signalled: Callable[[], bool]
    """Whether this machine has been asked to stop."""
    deadline: float
    """When `max_time` runs out, by `time.monotonic`."""

    def gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T, source: int) -> T:
        box = [value]
        dist.broadcast_object_list(box, source)
        return box[0]

    def wait_for_all(self) -> None:
        """Through gloo, which `dist.barrier` would not use where there is a GPU."""
        self.add_up(0)

    def add_up(self, *values: float) -> list[float]:
        totals = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(totals)
        return totals.tolist()

    def map_across_ranks(self, work: Callable[[T], R], items: Sequence[T], /) -> list[R]:
        """Each item goes to exactly one rank. A padded sampler would count some twice."""
        results = []
        for item in items[self.rank :: self.size]:
            results.append(work(item))
            self.heartbeat()
        shares = self.gather(results)
        return [shares[index % self.size][index // self.size] for index in range(len(items))]

    def copy_weights(self, model: nn.Module, source: int) -> None:
        for tensor in model.state_dict().values():
            dist.broadcast(tensor, source)

    def differing_weights(self, model: nn.Module) -> list[str]:
        """The names of the parameters that are not the same on all ranks, bit for bit."""
        digests = {
            name: hashlib.sha256(weight.detach().cpu().flatten().view(torch.uint8).numpy().data)
            for name, weight in model.named_parameters()
        }
        return self.disagreements({name: hasher.digest() for name, hasher in digests.items()})

    def disagreements(self, values: Mapping[str, object]) -> list[str]:
        first, *others = self.gather(dict(values))
        return [name for name in first if any(other.get(name) != first[name] for other in others)]
