"""One parameter during one step, and how an update reaches its weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_FLOAT32_EXPONENT = 0x7F800000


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
        outputs = self.weight.shape[1 if self.transposed else 0]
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
