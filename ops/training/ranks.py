"""One rank's view of the others."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn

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
    heartbeat: Callable[..., None]
    """A rank that does not call this for `timeout`, or for the seconds given, counts as hung."""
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
        """Tensors in dicts, lists and tuples go one by one. A pickle would hold them all twice."""
        if self.size == 1:
            return value
        is_source = self.rank == source
        outline = [_map_tensors(value, lambda tensor: tensor.to("meta")) if is_source else None]
        dist.broadcast_object_list(outline, source)

        def transfer(tensor: Tensor) -> Tensor:
            if not is_source:
                # With the source's strides, which decide the order of a sum.
                tensor = torch.empty_like(tensor, device="cpu")
            packed = tensor.contiguous()
            if packed.numel():
                dist.broadcast(packed, source)
            self.heartbeat()
            return tensor if is_source else tensor.copy_(packed)

        return cast(T, _map_tensors(value if is_source else outline[0], transfer))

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
        """The names of the parameters and running statistics that differ between ranks by a bit."""
        statistics = (pair for pair in model.named_buffers() if ".running_" in pair[0])
        digests = {
            name: hashlib.sha256(weight.detach().cpu().flatten().view(torch.uint8).numpy().data)
            for name, weight in (*model.named_parameters(), *statistics)
        }
        return self.disagreements({name: hasher.digest() for name, hasher in digests.items()})

    def disagreements(self, values: Mapping[str, object]) -> list[str]:
        first, *others = self.gather(dict(values))
        return [name for name in first if any(other.get(name) != first[name] for other in others)]


def _map_tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_tensors(each, change) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_tensors(each, change) for each in value)
    return value
