"""A rank's process: joins the others, runs the loop, and leaves word of why it failed or hung."""

import faulthandler
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from multiprocessing.connection import Connection
from pathlib import Path

import torch
import torch.distributed as dist

from voxrecipe.ops.training import snapshots
from voxrecipe.ops.training.job import Fault, Job
from voxrecipe.ops.training.launch.faults import failed_write
from voxrecipe.ops.training.launch.local import STOP_SIGNALS, describe_exit
from voxrecipe.ops.training.launch.rendezvous import Rendezvous
from voxrecipe.ops.training.params import seconds
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.runner.api import UserError, available_cores

# Building a model may include downloading it, which a timeout meant for steps should not cut off.
_LEAST_START_SECONDS = 300


@dataclass(frozen=True)
class RankSetup:
    """What an agent tells its ranks."""

    job: Job
    rendezvous: Rendezvous
    device: str
    deadline: float

    @property
    def stop_file(self) -> Path:
        """Once it exists, the ranks save and stop."""
        return self.rendezvous.scratch / "stop"


def main(setup: RankSetup, faults: Connection) -> None:
    """`faults` is a pipe to the agent, since a file could not report a full disk."""
    # Slurm and systemd signal every process at once, and the ranks must live to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    threading.Thread(target=_exit_with_agent, daemon=True).start()
    job, rank = setup.job, int(os.environ["RANK"])
    try:
        _train(job, setup, rank)
    except Exception as error:
        faults.send(_fault_of(job, rank, error))
        with suppress(OSError):
            traceback.print_exc()
        # If this rank only lost a peer, the agent must see that peer's death first.
        time.sleep(1)
        os._exit(1)


def _train(job: Job, setup: RankSetup, rank: int) -> None:
    from voxrecipe.ops.training.loop import train  # An agent that spawns has no use for it.

    local_rank, size = int(os.environ["LOCAL_RANK"]), int(os.environ["WORLD_SIZE"])
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, available_cores() // int(os.environ["LOCAL_WORLD_SIZE"])))
    device, backend = torch.device("cpu"), "gloo"
    if setup.device == "cuda":
        device, backend = torch.device("cuda", local_rank), "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(device)

    timeout = setup.rendezvous.timeout
    start_timeout = max(timeout, _LEAST_START_SECONDS)
    with _stall_file(job, rank).open("w") as stack:

        def heartbeat(seconds: float = timeout) -> None:
            # This timer is a C thread, so it fires even while the GIL is stuck.
            faulthandler.dump_traceback_later(seconds, file=stack, exit=True)

        heartbeat(start_timeout)
        setup.rendezvous.choose_interface()
        dist.init_process_group(
            backend,
            store=setup.rendezvous.store_for_ranks(),
            rank=rank,
            world_size=size,
            timeout=timedelta(seconds=2 * start_timeout),  # The heartbeat fires first.
        )
        writes = (rank if job.params.slurm else local_rank) == 0
        ranks = Ranks(
            rank=rank,
            size=size,
            device=device,
            writes=writes,
            tell=job.tell if writes else lambda event: None,
            heartbeat=heartbeat,
            signalled=setup.stop_file.exists,
            deadline=setup.deadline,
        )
        train(job, ranks)
        # The process's exit ends the group. In torch 2.6, destroying it can deadlock on the GIL.
        faulthandler.cancel_dump_traceback_later()
    _stall_file(job, rank).unlink()


def _exit_with_agent() -> None:
    if agent := multiprocessing.parent_process():
        agent.join()
        os._exit(1)


def _stall_file(job: Job, rank: int) -> Path:
    """Stays empty unless the rank hangs, and then holds its stack."""
    return job.run.logs / f"rank-{rank}.stack"


def _fault_of(job: Job, rank: int, error: Exception) -> Fault:
    cause = str(error).strip().partition("\n")[0]
    if isinstance(error, UserError):
        return Fault(str(error), final=True)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in cause:
        return Fault(
            f"rank {rank} ran out of memory ({cause}). Lower batch_size and raise accumulate to "
            "match, or leave out the longest clips. Training then resumes.",
            final=True,
        )
    if message := failed_write(job, error):
        snapshots.discard_partial(job.run.checkpoints)  # The runner needs room for its records.
        return Fault(message, final=True)
    where = f"The traceback is in {job.run.logs}."
    return Fault(f"rank {rank} failed with {type(error).__name__}: {cause}. {where}", False)


def first_cause(
    job: Job, recorded: Sequence[Fault], ranks: Iterable[int], first: int, status: int
) -> Fault:
    """Called by the agent, given its ranks and the first to exit. The others only lost a peer."""
    stacks = [_stall_file(job, rank) for rank in ranks]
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
