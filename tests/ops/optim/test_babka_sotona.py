import inspect

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from tests.ops.optim.helpers import relative_l2, small_model
from voxrecipe.ops.optim import AuroraAdafactor, BabkaSotona

AURORA = [0, 2, 3, 6]


@pytest.fixture(scope="module")
def trajectory(data):
    return load_file(data / "golden" / "optimizer" / "trajectory.safetensors")


@pytest.fixture
def pasted_state(data):
    return torch.load(data / "golden" / "optimizer" / "state_after_step_1.pt", weights_only=True)


def weights_at(trajectory, moment):
    return [nn.Parameter(trajectory[f"{moment}.{index}"].clone()) for index in range(10)]


def assert_follows(trajectory, run, optimizer, weights, steps):
    for step in steps:
        before = [weight.detach().clone() for weight in weights]
        for index, weight in enumerate(weights):
            weight.grad = trajectory[f"grad.{step}.{index}"].clone()
        optimizer.step()
        for index, weight in enumerate(weights):
            previous = f"{run}.{step - 1}.{index}" if step else f"init.{index}"
            expected = trajectory[f"{run}.{step}.{index}"] - trajectory[previous]
            error = relative_l2(weight.detach() - before[index], expected)
            assert error < (0.03 if index in AURORA else 1e-4), (step, index)
            assert torch.equal(weight.grad, trajectory[f"grad.{step}.{index}"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("run", ["default", "nesterov"])
def test_it_follows_the_pasted_class(trajectory, run, dtype):
    weights = weights_at(trajectory, "init")
    optimizer = BabkaSotona(weights, lr=0.01, nesterov=run == "nesterov")
    optimizer.working_dtype = dtype
    assert [(g["is_aurora"], g["lr"]) for g in optimizer.param_groups] == [
        (True, 0.01),
        (False, 0.01),
    ]
    assert_follows(trajectory, run, optimizer, weights, range(4))


def test_it_resumes_from_the_pasted_classs_state_and_learning_rate(trajectory, pasted_state):
    weights = weights_at(trajectory, "default.1")
    optimizer = BabkaSotona(weights)
    optimizer.load_state_dict(pasted_state)
    assert_follows(trajectory, "default", optimizer, weights, [2, 3])


def test_the_pasted_state_spreads_over_the_callers_groups(trajectory, pasted_state):
    weights = weights_at(trajectory, "default.1")
    optimizer = BabkaSotona([{"params": weights[:3]}, {"params": weights[3:]}], lr=0.01)
    optimizer.load_state_dict(pasted_state)
    assert_follows(trajectory, "default", optimizer, weights, [2, 3])


def test_a_state_that_does_not_fit_is_refused(trajectory, pasted_state):
    weights = weights_at(trajectory, "init")
    with pytest.raises(ValueError, match="gives Aurora 4 tensors, and this optimizer 6"):
        BabkaSotona(weights, tail_fraction=0).load_state_dict(pasted_state)
    with pytest.raises(ValueError, match=r"loads into voxrecipe\.ops\.optim\.BabkaSotona"):
        AuroraAdafactor(weights).load_state_dict(pasted_state)


def test_it_has_the_pasted_arguments():
    _, *arguments = inspect.signature(BabkaSotona).parameters.values()
    assert [(argument.name, argument.default) for argument in arguments] == [
        ("lr", 1e-5),
        ("aurora_weight_decay", 0.01),
        ("adafactor_weight_decay", 0.001),
        ("adafactor_lr_scale", 10.0),
        ("tail_fraction", 0.3),
        ("aurora_mu", 0.9),
        ("nesterov", False),
        ("pp_iterations", 2),
        ("pp_beta", 0.5),
        ("eps", 1e-7),
        ("adafactor_kwargs", None),
    ]


def test_it_routes_by_shape_and_place_among_the_trainable_tensors():
    model = small_model()
    model.up.requires_grad_(False)
    aurora, adafactor = BabkaSotona(model.named_parameters()).param_groups
    assert aurora["param_names"] == ["table.weight", "down.weight", "mix.weight"]
    assert len(adafactor["params"]) == 6


def test_with_nothing_for_aurora_it_warns_and_still_has_both_groups():
    with pytest.warns(UserWarning, match="Aurora gets almost nothing"):
        optimizer = BabkaSotona(nn.Conv1d(4, 4, 3).parameters())
    assert [len(group["params"]) for group in optimizer.param_groups] == [0, 2]
