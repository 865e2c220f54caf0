"""A rank's process: joins the others, runs the loop, and cannot hang or be orphaned."""

import faulthandler
import multiprocessing
import os
import threading
import time
import traceback
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from voxrecipe.ops.training.job import Job
from voxrecipe.ops.training.launch import faults
from voxrecipe.ops.training.launch.network import Meeting
from voxrecipe.ops.training.ranks import Ranks
from voxrecipe.runner.api import available_cores

# Building a model may include downloading it, which a timeout meant for steps should not cut off.
_LEAST_START_SECONDS = 300


@dataclass(frozen=True)
class Node:
    """What an agent tells its ranks."""

    job_folder: Path
    meeting: Meeting
    device: str
    deadline: float

    @property
    def scratch(self) -> Path:
        return self.meeting.scratch

    @property
    def stop_file(self) -> Path:
        return self.scratch / "stop"


def main(node: Node) -> None:
    threading.Thread(target=_exit_with_agent, daemon=True).start()
    job, rank = Job.load(node.job_folder), int(os.environ["RANK"])
    try:
        _train(job, node, rank)
    except Exception as error:
        traceback.print_exc()
        faults.record(job, node.scratch, rank, error)
        # If this rank only lost a peer, the agent must see that peer's death first.
        time.sleep(1)
        os._exit(1)


def _train(job: Job, node: Node, rank: int) -> None:
    from voxrecipe.ops.training.loop import Loop  # Not at the top, which the agent imports too.

    local_rank, size = int(os.environ["LOCAL_RANK"]), int(os.environ["WORLD_SIZE"])
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, available_cores() // int(os.environ["LOCAL_WORLD_SIZE"])))
    device, backend = torch.device("cpu"), "gloo"
    if node.device == "cuda":
        device, backend = torch.device("cuda", local_rank), "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(device)

    timeout = node.meeting.timeout
    start_timeout = max(timeout, _LEAST_START_SECONDS)
    with faults.stall_file(job, rank).open("w") as stack:

        def heartbeat(seconds: float = timeout) -> None:
            # This timer is a C thread, so it fires even while the GIL is stuck.
            faulthandler.dump_traceback_later(seconds, file=stack, exit=True)

        heartbeat(start_timeout)
        dist.init_process_group(
            backend,
            store=node.meeting.store_for_ranks(),
            rank=rank,
            world_size=size,
            timeout=timedelta(seconds=2 * start_timeout),  # The heartbeat fires first.
        )
        ranks = Ranks(
            rank=rank,
            size=size,
            device=device,
            writes=(rank if job.params.slurm else local_rank) == 0,
            heartbeat=heartbeat,
            signalled=node.stop_file.exists,
            deadline=node.deadline,
        )
        Loop(job, ranks).run()
        # The process's exit ends the group. In torch 2.6, destroying it can deadlock on the GIL.
        faulthandler.cancel_dump_traceback_later()
    faults.stall_file(job, rank).unlink()


def _exit_with_agent() -> None:
    if agent := multiprocessing.parent_process():
        agent.join()
        os._exit(1)
