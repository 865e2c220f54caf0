"""Which devices a machine's ranks train on."""

import torch

from voxrecipe.ops.training.job import Job, Warned
from voxrecipe.runner.api import UserError


def place_ranks(job: Job) -> tuple[str, int]:
    """The type of device, and the number of ranks on this machine."""
    params = job.params
    gpus = 0 if params.device == "cpu" else torch.cuda.device_count()
    if params.device == "cuda" and not gpus:
        raise UserError("device is cuda, but torch sees no GPU. `voxrecipe doctor` says more.")
    if gpus and (params.processes or 0) > gpus:
        # Recipes are written for two GPUs and run on one, where NCCL refuses a second rank.
        job.tell(Warned(f"processes is {params.processes}, but there are GPUs for only {gpus}"))
        return "cuda", gpus
    return "cuda" if gpus else "cpu", params.processes or gpus or 1
