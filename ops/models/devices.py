"""Which GPUs torch can really run on. It imports torch only when asked.

`torch.cuda.device_count()` also counts a card that the wheel has no kernels for, or one behind an
old driver. So each card must run a few kernels, in a child process: that leaves no CUDA context
here, and a driver may crash or hang instead of raising.
"""

import gc
import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from voxrecipe.runner.api import Console, UserError

ADVICE = "Install a build of torch that suits the card and its driver: https://pytorch.org"

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_PROBE_SECONDS = 300
# It needs nothing but torch, since it also runs in a remote-code tokenizer's environment.
_PROBE = """
import json, sys, torch
for index in map(int, sys.argv[1:]):
    found = {"index": index}
    try:
        gpu = torch.cuda.get_device_properties(index)
        memory = round(gpu.total_memory / 2**30)
        found["description"] = f"{gpu.name}, {memory} GiB, capability {gpu.major}.{gpu.minor}"
        # torch's own kernels, cuBLAS and cuDNN each support their own range of cards.
        ones = torch.ones(8, 8, 8, device=f"cuda:{index}")
        torch.conv1d(ones @ ones, ones).sum().item()
    except Exception as error:
        found["fault"] = str(error).strip().partition("\\n")[0] or type(error).__name__
    print(json.dumps(found), flush=True)
"""


class Gpu(msgspec.Struct, frozen=True):
    index: int
    description: str = ""
    fault: str | None = None
    """Why no kernel runs on it."""

    @property
    def device(self) -> str:
        return f"cuda:{self.index}"

    @property
    def problem(self) -> str:
        card = f"{self.device} ({self.description})" if self.description else self.device
        return f"torch cannot run on {card}: {str(self.fault).rstrip('.')}."


_probing = threading.Lock()
_working: dict[tuple[str, str | None, int], Gpu] = {}
"""A fault is not remembered, since a card that was full or busy may be free for the next step."""


def choose_gpus(device: str, warn: Callable[[str], None], python: str | None = None) -> list[Gpu]:
    """The GPUs for `auto`, `cpu`, `cuda` or `cuda:N`. None at all means the CPU.

    `python` is the interpreter whose torch will use them, if it is not this one.
    """
    if device == "cpu":
        return []
    import torch

    seen = [Gpu(index) for index in range(torch.cuda.device_count())]
    wanted = [gpu.index for gpu in seen if device in ("auto", "cuda", gpu.device)]
    gpus = probe_gpus(wanted, python)
    usable = [gpu for gpu in gpus if not gpu.fault]
    problems = " ".join(gpu.problem for gpu in gpus if gpu.fault)
    if device != "auto" and not usable:
        reason = problems or f"torch sees {_names(seen) or 'no GPU'}."
        raise UserError(
            f'device "{device}" is not available: {reason} '
            "Choose another, or leave device out. `voxrecipe doctor` says more."
        )
    if problems:
        warn(f"using {_names(usable) or 'the CPU'}, because {problems} {ADVICE}")
    return usable


def best_device(console: Console | None) -> str:
    """The first GPU that works, or else the CPU."""
    gpus = choose_gpus("auto", console.warn if console else logging.getLogger(__name__).warning)
    return gpus[0].device if gpus else "cpu"


def probe_gpus(indices: Sequence[int], python: str | None = None) -> list[Gpu]:
    python, visible = python or sys.executable, os.environ.get(_VISIBLE)
    with _probing:
        found = {n: gpu for n in indices if (gpu := _working.get((python, visible, n)))}
        while untried := [index for index in indices if index not in found]:
            found |= {gpu.index: gpu for gpu in _run_probe(untried, python)}
        _working.update({(python, visible, n): gpu for n, gpu in found.items() if not gpu.fault})
    return [found[index] for index in indices]


def _run_probe(indices: Sequence[int], python: str) -> list[Gpu]:
    """Answers for one card at least. A crash is blamed on the card that was being tried."""
    with tempfile.TemporaryDirectory(prefix="voxrecipe-") as empty:
        try:
            done = subprocess.run(
                [python, "-c", _PROBE, *map(str, indices)],
                cwd=empty,  # `-c` would import from whatever lies in the user's folder.
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
                start_new_session=True,  # Or Ctrl-C would look like a bad card.
            )
        except subprocess.TimeoutExpired:
            return [Gpu(index, fault=f"no answer in {_PROBE_SECONDS} s") for index in indices]
    gpus = []
    for line in done.stdout.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # Libraries print as they please.
            gpus.append(msgspec.json.decode(line, type=Gpu))
    if len(gpus) < len(indices):
        said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        fault = f"the test ended with status {done.returncode}" + f" ({said})" * bool(said)
        gpus.append(Gpu(indices[len(gpus)], fault=fault))
    return gpus


def show_only(gpus: Sequence[Gpu]) -> None:
    """Processes that start after this see only `gpus`, numbered from 0."""
    # Under Slurm or Docker, our numbers are already places in a list of numbers or UUIDs.
    listed = os.environ[_VISIBLE].split(",") if _VISIBLE in os.environ else None
    names = (listed[gpu.index].strip() if listed else str(gpu.index) for gpu in gpus)
    os.environ[_VISIBLE] = ",".join(names)


def free_gpu_memory() -> None:
    """torch keeps what a model has used, and a later training's ranks could not have it."""
    if _working:
        import torch

        gc.collect()
        torch.cuda.empty_cache()


@contextmanager
def freeing_gpu_memory() -> Iterator[None]:
    try:
        yield
    finally:
        free_gpu_memory()


def _names(gpus: Sequence[Gpu]) -> str:
    return ", ".join(gpu.device for gpu in gpus)
