"""The op `train-ddp`."""

from voxrecipe.ops.training.declaration import LIBRARIES, OUTPUTS
from voxrecipe.ops.training.params import TrainingParams
from voxrecipe.ops.training.tasks import TaskParams
from voxrecipe.runner.api import Op, Outcome, Step


def _run(params: TrainingParams, step: Step) -> Outcome:
    from voxrecipe.ops.training.session import train

    return train(params, None, step)


OP: Op[TrainingParams] = Op(
    summary="Train a model with DistributedDataParallel, on one machine or many, and resume it.",
    params=TaskParams,
    outputs=OUTPUTS,
    run=_run,
    check=lambda params: params.problems(),
    reads=lambda params: params.named_files(),
    libraries=LIBRARIES,
)
