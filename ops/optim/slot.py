"""One parameter during one step, and how an update reaches its weights."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_FLOAT32_EXPONENT = 0x7F800000
# Elements in one batch. A CPU slows down once a batch leaves its cache; a GPU only needs a bound
# on the temporary memory.
_CPU_BATCH = 2**18
_ACCELERATOR_BATCH = 2**24


@dataclass
class Slot:
    name: str
    index: int
    """The parameter's place in the optimizer."""
    weight: Tensor
    gradient: Tensor
    transposed: bool
    """Whether the weight's first axis is its inputs, as in a transposed convolution."""
    state: dict[str, Any]

    @property
    def matrix_shape(self) -> tuple[int, int]:
        outputs = self.weight.shape[1 if self.transposed else 0] if self.weight.ndim else 1
        return outputs, self.weight.numel() // outputs

    @property
    def precise_gradient(self) -> Tensor:
        return self.gradient.to(torch.promote_types(self.gradient.dtype, torch.float32))

    def as_matrix(self, tensor: Tensor) -> Tensor:
        """From the weight's shape to `[outputs, inputs * kernel]`."""
        return (tensor.transpose(0, 1) if self.transposed else tensor).flatten(1)

    def as_weight(self, matrix: Tensor) -> Tensor:
        if self.transposed:
            return matrix.reshape(self.weight.transpose(0, 1).shape).transpose(0, 1)
        return matrix.reshape(self.weight.shape)

    def moment(self, key: str, like: Tensor) -> Tensor:
        """A running average in the state. It starts at zero."""
        if key not in self.state:
            self.state[key] = torch.zeros_like(like)
        moment: Tensor = self.state[key]
        return moment

    @contextmanager
    def precise_weight(self) -> Iterator[Tensor]:
        """The weight to update in place. A 16-bit one is copied to float32, then rounded back."""
        is_16_bit = self.weight.element_size() == 2
        weight = self.weight.float() if is_16_bit else self.weight
        yield weight
        if is_16_bit:
            self.weight.copy_(self._round_stochastically(weight))

    def descend(self, update: Tensor, size: float, decay: float) -> None:
        """weight = (1 - decay) weight - size update"""
        with self.precise_weight() as weight:
            if decay:
                weight.mul_(1 - decay)
            weight.add_(update, alpha=-size)

    def _round_stochastically(self, exact: Tensor) -> Tensor:
        """Round up or down at random. Rounding to nearest would lose every small update."""
        # Seeded by index and step alone, so that ranks stay in sync and a resumed run is exact.
        # The CPU's generator keeps 32 bits of its seed. The odd multiplier mixes all 32.
        seed = self.state["step"] * 0x9E3779B1 + self.index
        generator = torch.Generator(exact.device).manual_seed(seed)
        noise = torch.rand(exact.shape, generator=generator, device=exact.device)
        limits = torch.finfo(self.weight.dtype)
        binade = (exact.view(torch.int32) & _FLOAT32_EXPONENT).view(torch.float32)
        # The lower bound keeps the spacing normal, for processors that flush subnormals to zero.
        spacing = binade.clamp_(min=max(limits.tiny, 2.0**-100)).mul_(limits.eps)
        below = exact.div_(spacing).floor()
        return below.add_(noise < exact.sub_(below)).mul_(spacing)


def batches_of(slots: list[Slot]) -> Iterator[list[Slot]]:
    """Weights of one shape, few enough to work on together."""
    alike = defaultdict(list)
    for slot in slots:
        alike[slot.matrix_shape, slot.weight.device, slot.weight.dtype].append(slot)
    for (shape, device, _), members in alike.items():
        limit = _CPU_BATCH if device.type == "cpu" else _ACCELERATOR_BATCH
        count = max(1, limit // math.prod(shape))
        for start in range(0, len(members), count):
            yield members[start : start + count]


@contextmanager
def undone_if(flag: Tensor | None, slots: list[Slot]) -> Iterator[None]:
    """Put the weights and their state back if `flag` is set, without reading it on the host."""
    if flag is None:
        yield
        return
    copies = [{key: each.clone() for key, each in _tensors(slot).items()} for slot in slots]
    yield
    is_undone = flag.bool()
    for slot, before in zip(slots, copies, strict=True):
        for key, tensor in _tensors(slot).items():
            earlier = before[key] if key in before else tensor.new_zeros(())
            torch.where(is_undone, earlier, tensor, out=tensor)


def _tensors(slot: Slot) -> dict[str, Tensor]:
    state = {key: each for key, each in slot.state.items() if isinstance(each, Tensor)}
    return state | {"weight": slot.weight}
