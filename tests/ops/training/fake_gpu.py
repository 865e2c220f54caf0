"""A task's step on tensors that have a device and a shape, but no values.

As on a GPU, an operator refuses tensors of two devices. So does reading a value. The backward pass
would ask a CUDA driver for its streams, so it runs on `meta`.
"""

import pkgutil
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import numpy as np
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from voxrecipe.ops.optim.polar import polar
from voxrecipe.ops.training import session
from voxrecipe.ops.training.loading import counts_of
from voxrecipe.ops.training.task import on_device
from voxrecipe.ops.training.updates import Stepper, Updater
from voxrecipe.runner.api import UserError

CUDA, META = torch.device("cuda:0"), torch.device("meta")
HALVES = torch.float16, torch.bfloat16

_FAKE = FakeTensorMode(allow_non_fake_inputs=True)


@dataclass
class Plan:
    params: object
    task: str
    setup: object
    examples: list


def planned(project):
    """What the recipe's training would hand to its ranks."""
    found = []

    def launch(job):
        plan = job.load_plan()
        found.append(Plan(job.params, job.task, plan.setup, [plan.train[0], plan.train[1]]))
        raise UserError("planned")

    with patch.object(session, "LocalLaunch", launch):
        said = project.run(expect=1).stderr
    assert found, said
    return found[0]


class _FakeWhereSent(TorchFunctionMode):
    """Weights are loaded for real, and only what the task sends to its device becomes fake."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = (*args, *(kwargs or {}).values())
        is_sent = any(isinstance(each, torch.device) and each == self._device for each in given)
        is_there = any(isinstance(each, FakeTensor) for each in given)
        with _FAKE if is_sent or is_there else nullcontext():
            return function(*args, **kwargs or {})


def _task_and_batch(plan, device):
    with _FakeWhereSent(device):
        task = pkgutil.resolve_name(plan.task)(plan.setup, device)
    task.model.train()
    samples = [task.load(example, np.random.default_rng(0)) for example in plan.examples]
    return task, task.collate(samples)


@contextmanager
def _cuda_autocast(dtype):
    """`torch.autocast` turns itself off where there is no GPU."""
    with torch.autocast("cuda", dtype, enabled=False):
        torch.set_autocast_enabled("cuda", True)
        yield


def _only_equal_heads():
    """A T4 would take grouped ones, and keep the whole matrix of scores."""
    attend = functional.scaled_dot_product_attention

    def checked(query, key, value, *args, **options):
        assert query.shape[1] == key.shape[1] and not options.get("enable_gqa"), "grouped heads"
        return attend(query, key, value, *args, **options)

    return patch.object(functional, "scaled_dot_product_attention", checked)


def forward_on_cuda(plan):
    """Returns, for each half type, the type of each layer's output."""
    task, batch = _task_and_batch(plan, CUDA)
    weights = {f"{unit}_weight": torch.tensor(1.0) for unit in task.counts(batch)}
    types = {half: {} for half in HALVES}
    for name, layer in task.model.named_modules():
        if isinstance(layer, torch.nn.Linear | torch.nn.Conv1d):
            layer.register_forward_hook(
                lambda _, given, output, name=name: types[half].update({name: output.dtype})
            )
    for half in HALVES:
        with _FAKE, _cuda_autocast(half), _only_equal_heads():
            moved = on_device(batch | weights, CUDA)
            for part in task.parts.values():
                for name, loss in part.losses(moved).items():
                    assert (loss.device, loss.dtype, loss.ndim) == (CUDA, torch.float32, 0), name
        assert half in types[half].values()
    return types


def step_on_meta(plan, optimizer=None):
    """The loop's own step. Fake operators are slow, so it updates only if given an `optimizer`.

    That cannot be AdamW: torch's fused one refuses `meta`.
    """
    task, batch = _task_and_batch(plan, META)
    params = msgspec.structs.replace(plan.params, optimizer=optimizer or "adamw")
    ranks = SimpleNamespace(rank=0, size=1, device=META, gather=lambda x: [x], tell=lambda _: None)
    polar(torch.eye(2)[None], torch.float32)  # It solves for its coefficients once, on the host.
    counts, autocast = counts_of(task, [batch]), torch.autocast
    no_update = patch.object(Updater, "step", lambda _: torch.tensor(False, device=META))
    with (
        # `meta` has no autocast, not even to turn off.
        patch("torch.autocast", lambda _, *args, **options: autocast("cpu", *args, **options)),
        patch("torch.get_autocast_dtype", lambda _: torch.bfloat16),
        nullcontext() if optimizer else no_update,
        _FAKE,
    ):
        stepper = Stepper(task, params, ranks)
        losses, is_skipped = stepper.step([batch], counts, 0)
    assert losses["loss"].device == is_skipped.device == META
    for name, part in task.parts.items():
        if optimizer:
            assert stepper.updaters[name].state_bytes
        else:
            trained = (each for each in part.module.parameters() if each.requires_grad)
            assert all(each.grad.device == META for each in trained)
