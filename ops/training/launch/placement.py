"""Which devices a machine's ranks train on."""

from voxrecipe.ops.models.devices import choose_gpus, show_only
from voxrecipe.ops.training.job import Job, Warned


def place_ranks(job: Job) -> tuple[str, int]:
    """The type of device, and the number of ranks on this machine. Call it before they start."""
    params = job.params
    gpus = choose_gpus(params.device, lambda message: job.tell(Warned(message)))
    if not gpus:
        return "cpu", params.processes or 1
    show_only(gpus)  # A rank takes the GPU of its own number.
    if (asked := params.processes or len(gpus)) > len(gpus):
        # Recipes are written for two GPUs and run on one, where NCCL refuses a second rank.
        job.tell(Warned(f"processes is {asked}, but there are GPUs for only {len(gpus)}"))
    return "cuda", min(asked, len(gpus))
