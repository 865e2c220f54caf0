"""One machine's elastic agent: starts the ranks, restarts them, and ends with the runner."""

import multiprocessing
import os
import pickle
import select
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NoReturn

import torch
from torch.distributed.elastic.agent.server.api import RunResult, WorkerGroup, WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous import RendezvousError

from voxrecipe.ops.training.job import Fault, Job
from voxrecipe.ops.training.launch import faults, fork_server, rank
from voxrecipe.ops.training.launch.local import STOP_SIGNALS, STOPPED, Request, print_to
from voxrecipe.ops.training.launch.placement import place_ranks
from voxrecipe.ops.training.launch.rendezvous import Rendezvous
from voxrecipe.ops.training.params import seconds
from voxrecipe.runner.api import UserError, writing

_POLL_SECONDS = 0.2


class _Agent(LocalElasticAgent):
    """Names the cause of each failure, and restarts only where that could help."""

    def __init__(self, job: Job, node: rank.Node, processes: int) -> None:
        self._faults, sender = multiprocessing.Pipe(duplex=False)
        spec = WorkerSpec(
            role="rank",
            local_world_size=processes,
            rdzv_handler=node.rendezvous.handler(job.params.nodes),
            entrypoint=rank.main,
            args=(node, sender),
            max_restarts=job.params.max_restarts,
        )
        logs = DefaultLogsSpecs(log_dir=str(node.request.scratch / "elastic"))
        super().__init__(spec, logs, start_method="forkserver")
        self._job, self._node, self._failures = job, node, 0
        self._recorded: list[Fault] = []

    def _monitor_workers(self, worker_group: WorkerGroup) -> RunResult:
        result: RunResult = super()._monitor_workers(worker_group)
        while self._faults.poll():
            self._recorded.append(self._faults.recv())
        if result.is_failed():
            first, failure = next(iter(result.failures.items()))
            ranks = [worker.global_rank for worker in worker_group.workers]
            fault = rank.first_cause(self._job, self._recorded, ranks, first, failure.exitcode)
            self._recorded.clear()
            self._failures += 1
            is_stopping = self._node.request.stop_file.exists()
            if fault.final or is_stopping or self._failures > self._job.params.max_restarts:
                raise UserError(fault.message)
            self._job.tell(fault)
        return result


def serve(parent: int) -> int:
    """Run jobs until one leaves this process unfit for another. Returns the exit status."""
    tempfile.tempdir = os.getcwd()  # The fork server's socket then goes when the agent does.
    is_preloaded = False
    while request := _next_request(parent):
        job = Job.load(request.job_folder)
        try:
            print_to(request.log)
            device, processes = place_ranks(job)
            is_preloaded = is_preloaded or fork_server.start(job, device, request.log)
            with writing(request.scratch):
                status = _supervise(job, request, device, processes, parent)
        except Exception as error:
            faults.give_up(job, _explain(error, job, request.endpoint))
            return 1
        if status or not is_preloaded or job.params.nodes > 1 or job.params.slurm:
            return status
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        print_to(os.devnull)
        request.done_file.touch()
    return _end_with_runner()


def _next_request(parent: int) -> Request | None:
    """None once the runner has ended."""
    while os.getppid() == parent:
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            try:
                request: Request = pickle.load(sys.stdin.buffer)
            except EOFError:
                break
            return request
    return None


def _end_with_runner(*folders: Path) -> NoReturn:
    for folder in (*folders, Path(tempfile.gettempdir())):
        shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _supervise(job: Job, request: Request, device: str, processes: int, parent: int) -> int:
    params = job.params
    deadline = time.monotonic() + seconds(params.max_time or float("inf"))
    endpoint = request.endpoint if params.nodes > 1 else ""
    rendezvous = Rendezvous(endpoint, request.scratch, seconds(params.timeout))
    node = rank.Node(request, rendezvous, device, deadline)
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: request.stop_file.touch())

    def run() -> None:
        store = rendezvous.host()  # noqa: F841 - it serves for as long as it is referenced.
        agent = _Agent(job, node, processes)
        agent.run()
        if not endpoint:  # Ends the thread that would keep writing to this job's store.
            agent.get_worker_group().spec.rdzv_handler.shutdown()

    # Off the main thread, elastic leaves the signals alone. It would kill ranks that are saving.
    running = ThreadPoolExecutor(1).submit(run)
    while not wait([running], timeout=_POLL_SECONDS).done:
        if os.getppid() != parent:
            _end_with_runner(*[] if params.slurm else [job.folder])
    running.result()
    return STOPPED if request.stop_file.exists() else 0


def _explain(error: Exception, job: Job, endpoint: str) -> str:
    if isinstance(error, UserError):
        return str(error)
    if message := faults.failed_write(job, error):
        return message
    if not isinstance(error, RendezvousError | torch.distributed.DistError):
        raise error
    return (
        f"the {job.params.nodes} nodes did not all meet at {endpoint} "
        f"({type(error).__name__}). Start the same command on each of them within `timeout`, "
        "and check that the port is open. If a node has failed, its own output says why."
    )
