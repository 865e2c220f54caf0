import copy
import io
import pickle

import pytest
import torch
from torch import nn

from tests.ops.optim.helpers import NAMES, assert_same, loss_of, small_model, train
from voxrecipe.ops.optim import AuroraAdafactor, BabkaSotona, NonFiniteGradientError
from voxrecipe.ops.optim.factory import build_optimizer

BOTH = [AuroraAdafactor, BabkaSotona]


def build(kind, model):
    return build_optimizer(model, kind, 0.01) if kind in NAMES else kind(model, 0.01)


def through_a_file(state):
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("kind", [*BOTH, "muon"])
def test_a_resumed_run_is_bit_identical(kind, dtype):
    model = small_model(dtype)
    optimizer = build(kind, model)
    train(model, optimizer, range(2))
    twin = copy.deepcopy(model)
    resumed = build(kind, twin)
    resumed.load_state_dict(through_a_file(optimizer.state_dict()))
    random_state = torch.get_rng_state()
    train(model, optimizer, range(2, 5))
    train(twin, resumed, range(2, 5))
    assert_same(twin.state_dict(), model.state_dict())
    assert_same(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
@pytest.mark.parametrize("kind", [*BOTH, "muon"])
def test_a_copy_trains_on_alike(kind, clone):
    model = small_model()
    optimizer = build(kind, model)
    train(model, optimizer, [0])
    twin, copied = clone((model, optimizer))
    for pair in ((model, optimizer), (twin, copied)):
        train(*pair, [1, 2])
    assert_same(twin.state_dict(), model.state_dict())
    copied.add_param_group({"params": nn.Linear(3, 3)})


def test_a_state_that_is_newer_or_another_models_is_refused():
    model = small_model()
    optimizer = AuroraAdafactor(model)
    train(model, optimizer, [0])
    state = optimizer.state_dict()
    with pytest.raises(ValueError, match="routes its parameters differently"):
        AuroraAdafactor(model, tail_fraction=0.6).load_state_dict(state)
    state["param_groups"][0]["version"] += 1
    with pytest.raises(ValueError, match="Upgrade voxrecipe"):
        optimizer.load_state_dict(state)


@pytest.mark.parametrize("kind", BOTH)
def test_the_options_of_the_callers_groups_hold_on_both_sides(kind):
    model = small_model()
    groups = [
        {"params": model.up.parameters(), "lr": 0.0, "tag": "still"},
        {"params": model.down.parameters(), "weight_decay": 0.5},
    ]
    optimizer = kind(groups, lr=0.1, tail_fraction=0)
    optimizer.add_param_group({"params": model.mix.parameters(), "aurora_weight_decay": 2.0})
    before = copy.deepcopy(model.state_dict())
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    kept = {"down.weight": 0.95, "down.bias": 0.995, "mix.weight": 0.8, "mix.bias": 0.99999}
    torch.testing.assert_close(
        model.state_dict(), {n: w * kept.get(n, 1) for n, w in before.items()}
    )
    assert [group.get("tag") for group in optimizer.param_groups[:3]] == ["still", "still", None]
    with pytest.raises(ValueError, match="more than one parameter group"):
        optimizer.add_param_group({"params": [model.out.weight, model.up.bias]})
    assert len(optimizer.param_groups) == 6


def test_a_scheduler_steers_the_rate_and_the_momentum():
    model, twin = small_model(), small_model()
    optimizer = AuroraAdafactor(model)
    torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.5, 9, div_factor=4, max_momentum=0.6)
    train(model, optimizer, range(3))
    train(twin, AuroraAdafactor(twin, 0.125, aurora_mu=0.6), range(3))
    assert_same(model.state_dict(), twin.state_dict())


def test_a_closure_a_grad_scaler_and_autocast_change_nothing():
    models = [small_model() for _ in range(3)]
    plain, closed, scaled = (AuroraAdafactor(m, working_dtype=torch.float32) for m in models)
    train(models[0], plain, [0])

    def closure():
        loss = loss_of(models[1])
        loss.backward()
        return loss

    assert_same(closed.step(closure), loss_of(small_model()))
    scaler = torch.amp.GradScaler("cpu")
    for factor in (torch.inf, 1):
        scaled.zero_grad()
        scaler.scale(loss_of(models[2]) * factor).backward()
        with torch.autocast("cpu"):
            scaler.step(scaled)
        scaler.update()
    for model in models[1:]:
        assert_same(model.state_dict(), models[0].state_dict())


@pytest.mark.parametrize("value", [torch.nan, -torch.inf, 1e30])
@pytest.mark.parametrize("name", ["down.weight", "out.bias"])
@pytest.mark.parametrize("steps", [0, 1])
def test_a_bad_gradient_is_named_before_anything_changes(name, value, steps):
    model = small_model()
    optimizer = AuroraAdafactor(model)
    train(model, optimizer, range(steps))
    loss_of(model).backward()
    model.get_parameter(name).grad.view(-1)[3] = value
    before = copy.deepcopy((model.state_dict(), optimizer.state_dict()["state"]))
    with pytest.raises(NonFiniteGradientError, match=name):
        optimizer.step()
    assert_same((model.state_dict(), optimizer.state_dict()["state"]), before)


def test_sparse_gradients_and_missing_ones():
    model, twin = small_model(), small_model()
    twin.table.sparse = True
    for each in (model, twin):
        each.mix.requires_grad_(False)
        train(each, AuroraAdafactor(each), [0])
    torch.testing.assert_close(twin.state_dict(), model.state_dict())
    assert_same(model.mix.weight, small_model().mix.weight)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lr": -1}, "lr must be"),
        ({"lr": "1e-5"}, "lr must be a number"),
        ({"lr": torch.nan}, "lr must be"),
        ({"tail_fraction": 30}, "tail_fraction must be from 0 to 1"),
        ({"aurora_mu": 1}, "aurora_mu must be"),
        ({"pp_iterations": 0}, "pp_iterations must be"),
        ({"adafactor_lr_scale": 0}, "adafactor_lr_scale must be"),
        ({"adafactor_kwargs": {"clip": 1}}, "not clip"),
        ({"adafactor_kwargs": {"eps": 1e-3}}, "eps must be two numbers"),
        ({"adafactor_kwargs": {"warmup_init": True}}, "needs relative_step"),
        ({"params": []}, "no trainable parameter"),
        ({"params": [{"params": [nn.Parameter(torch.eye(2))], "mu": 2}]}, "mu must be"),
        ({"params": [nn.Parameter(torch.eye(2) * 1j)]}, "complex"),
    ],
)
@pytest.mark.parametrize("kind", BOTH)
def test_bad_arguments_are_named(kind, options, words):
    with pytest.raises(ValueError, match=words):
        kind(**{"params": small_model()} | options)


@pytest.mark.parametrize("earlier_steps", [0, 2])
@pytest.mark.parametrize("kind", NAMES)
def test_found_inf_leaves_the_weights_and_moments_as_they_were(kind, earlier_steps):
    def moments(optimizer):
        states = optimizer.state_dict()["state"].values()
        return [{k: v.clone() for k, v in each.items() if k != "step"} for each in states]

    model, twin = small_model(), small_model()
    optimizer = build(kind, model)
    optimizer.found_inf = torch.tensor(0.0)
    train(model, optimizer, range(earlier_steps))
    train(twin, build(kind, twin), range(earlier_steps))
    before = moments(optimizer)

    optimizer.found_inf = torch.tensor(1.0)
    (loss_of(model) * torch.inf).backward()
    optimizer.step()
    assert_same(model.state_dict(), twin.state_dict())
    after = moments(optimizer)
    zeros = [{name: torch.zeros_like(value) for name, value in each.items()} for each in after]
    assert_same(after, before or zeros)

    optimizer.found_inf = torch.tensor(0.0)
    train(model, optimizer, [5])
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert not torch.equal(model.up.weight, twin.up.weight)
