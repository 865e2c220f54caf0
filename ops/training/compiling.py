"""`compile: true`. Whatever goes wrong with it costs a warning, and not the training."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from voxrecipe.ops.training.job import Warned
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.ops.training.shapes import MOST_SHAPES

_MOST_SECONDS = 3600
"""What compiling may take, in place of the `timeout` that is meant for steps."""
_WARM_UPS_FOR_GRAPHS = 3
"""A CUDA graph warms up in the first, is captured in the second and replayed in the third."""


class Compiler:
    """Runs the modules compiled while they train. Evaluation has shapes of its own, and is not."""

    def __init__(self, modules: Sequence[nn.Module], ranks: Ranks, *, accumulates: bool) -> None:
        self._ranks = ranks
        # A replay would overwrite the gradients of the step's earlier batches.
        self._uses_graphs = ranks.device.type == "cuda" and not accumulates
        self.failure: str | None = None
        if not modules:
            self._give_up("this family has nothing to compile")
        torch._dynamo.config.cache_size_limit = 2 * MOST_SHAPES
        # Else the backward pass is compiled when it first runs, too late to fall back.
        if hasattr(torch._functorch.config, "force_non_lazy_backward_lowering"):
            torch._functorch.config.force_non_lazy_backward_lowering = True
        for module in modules:
            module.forward = self._guarded(module, module.forward)

    def warm_up(self, gradients: Callable[[], object]) -> None:
        """Run a step without its update, so that a failure comes before any rank waits on it."""
        failure = None
        self._ranks.heartbeat(_MOST_SECONDS)
        try:
            for _ in range(_WARM_UPS_FOR_GRAPHS if self._uses_graphs else 1):
                self.begin_step()
                gradients()
        except Exception as error:  # Compilers, drivers and CUDA graphs each fail in their own way.
            failure = _cause(error)
        if failures := list(filter(None, self._ranks.gather(failure or self.failure))):
            self._give_up(failures[0])

    def begin_step(self) -> None:
        if not self.failure:
            torch.compiler.cudagraph_mark_step_begin()

    def _guarded(self, module: nn.Module, eager: Callable[..., Any]) -> Callable[..., Any]:
        mode = "reduce-overhead" if self._uses_graphs else None
        compiled = torch.compile(eager, mode=mode, dynamic=False)

        def forward(*arguments: Any, **options: Any) -> Any:
            if module.training and not self.failure:
                try:
                    return compiled(*arguments, **options)
                except Exception as error:  # If it is the model's own, it comes again below.
                    self._give_up(_cause(error))
            return eager(*arguments, **options)

        return forward

    def _give_up(self, failure: str) -> None:
        if not self.failure:
            self.failure = failure
            self._ranks.tell(Warned(f"compile: {failure}. Training goes on without compiling."))


def _cause(error: Exception) -> str:
    cause = getattr(error, "inner_exception", error)
    return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}".rstrip(".")
