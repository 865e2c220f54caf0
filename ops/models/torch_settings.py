"""torch's process-wide settings, changed in a way that steps running side by side can share.

With a plain save and restore, the first step to end would undo a setting under the second, and the
second would then restore the changed value for good.
"""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import reduce
from typing import Any


class _Shared:
    """The first `with` block to start changes the settings, and the last to end restores them."""

    def __init__(self, change: Callable[[], Iterator[None]]) -> None:
        self._change = contextmanager(change)
        self._lock, self._users, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


def _with_backends(settings: dict[str, object]) -> Iterator[None]:
    import torch

    found: list[tuple[Any, str, object, object]] = []
    for path, value in settings.items():
        *parents, name = path.split(".")
        # Old releases lack `fp32_precision`. Once a program sets it, `allow_tf32` cannot be read.
        with suppress(AttributeError, RuntimeError):
            owner = reduce(getattr, parents, torch.backends)
            found.append((owner, name, value, getattr(owner, name)))
    for owner, name, value, _ in found:
        setattr(owner, name, value)
    yield
    for owner, name, _, previous in found:
        setattr(owner, name, previous)


@_Shared
def exact_float32() -> Iterator[None]:
    """A GPU would otherwise round inputs to TF32's ten bits, and choose its kernels by timing."""
    return _with_backends(
        {
            "cudnn.deterministic": True,
            "cudnn.benchmark": False,
            "cudnn.allow_tf32": False,
            "cuda.matmul.allow_tf32": False,
            "cudnn.conv.fp32_precision": "ieee",
            "cudnn.rnn.fp32_precision": "ieee",
            "cuda.matmul.fp32_precision": "ieee",
        }
    )


def fast_bfloat16(*, enabled: bool = True) -> AbstractContextManager[object]:
    """Autocast for this thread, on a CPU that multiplies bfloat16. Emulated, it would be slower."""
    import torch

    is_native = cpu_capabilities().get("avx512_bf16", False)
    return torch.autocast("cpu", torch.bfloat16, enabled and is_native)


def cpu_capabilities() -> Mapping[str, Any]:
    import torch

    return getattr(torch.cpu, "get_capabilities", dict)()  # Older releases of torch lack it.


@_Shared
def without_onednn() -> Iterator[None]:
    return _with_backends({"mkldnn.enabled": False})


@_Shared
def restoring_thread_count() -> Iterator[None]:
    """A thread that lowers its own count lowers that of every later thread too."""
    import torch

    previous = torch.get_num_threads()
    yield
    torch.set_num_threads(previous)
