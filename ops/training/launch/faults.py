"""Finds the first real cause among the failures that one fault sets off."""

import errno
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
import torch

from voxrecipe.ops.training.job import Fault, Job
from voxrecipe.ops.training.launch.local import describe_exit
from voxrecipe.ops.training.params import seconds
from voxrecipe.runner.api import UserError


def stall_file(job: Job, rank: int) -> Path:
    """Stays empty unless the rank hangs, and then holds its stack."""
    return job.run.logs / f"rank-{rank}.stack"


def record(job: Job, scratch: Path, rank: int, error: Exception) -> None:
    """Called by a rank that is about to exit."""
    cause = str(error).strip().partition("\n")[0]
    if isinstance(error, UserError):
        fault = Fault(str(error), final=True)
    elif isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in cause:
        fault = Fault(
            f"rank {rank} ran out of memory ({cause}). Lower batch_size and raise accumulate to "
            "match, or leave out the longest clips. Training then resumes.",
            final=True,
        )
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        fault = Fault(f"{job.run.root}: the disk is full. Make room, and run again.", final=True)
    else:
        where = f"The traceback is in {job.run.logs}."
        fault = Fault(f"rank {rank} failed with {type(error).__name__}: {cause}. {where}", False)
    (scratch / f"{time.monotonic_ns():020d}.fault").write_bytes(msgspec.json.encode(fault))


def first_cause(job: Job, scratch: Path, ranks: Iterable[int], first: int, status: int) -> Fault:
    """Called by the agent, given its ranks and the first to exit. The others only lost a peer."""
    files = sorted(scratch.glob("*.fault"))
    recorded = [msgspec.json.decode(file.read_bytes(), type=Fault) for file in files[:1]]
    for file in files:
        file.unlink()
    stacks = [stall_file(job, rank) for rank in ranks]
    if stacks := [stack for stack in stacks if stack.exists() and stack.stat().st_size]:
        for stack in stacks:
            stack.replace(stack.with_suffix(".hung"))  # A restart would overwrite it.
        return Fault(
            f"a rank hung: training made no progress for {seconds(job.params.timeout):g} s. "
            f"Stacks are in {job.run.logs}. If a step or a save takes that long, raise timeout.",
            final=False,
        )
    if status > 0 and recorded:
        return recorded[0]
    return Fault(f"rank {first} {describe_exit(status)}.", final=False)
