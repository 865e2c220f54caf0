"""Whole trajectories against `reference` and torch's optimizers. These need no test data."""

import numpy as np
import pytest
import torch
from torch import nn

from tests.ops.optim import reference
from tests.ops.optim.helpers import relative_l2
from voxrecipe.ops.optim import AuroraAdafactor, BabkaSotona
from voxrecipe.ops.optim.factory import build_optimizer
from voxrecipe.ops.optim.settings import MuonSettings

LR = 0.05
# The polar factor is iterated, and the reference's is exact. The other rules only round.
TOLERANCES = {reference.Aurora: 3e-3, reference.Adafactor: 1e-4, reference.AdamW: 1e-4}
MATRICES = ["tall.weight", "wide.weight", "square.weight"]


@pytest.fixture
def model():
    torch.manual_seed(0)
    layers = [
        ("table", nn.Embedding(11, 8)),
        ("tall", nn.Linear(8, 24)),
        ("wide", nn.Linear(24, 8)),
        ("square", nn.Linear(8, 8)),
        ("conv", nn.Conv1d(4, 20, 3)),
        ("norm", nn.LayerNorm(8)),
        ("head", nn.Linear(8, 5)),
    ]
    return nn.ModuleDict(layers)


def rules_for(model, matrices, matrix_rule, other_rule):
    return {n: (matrix_rule if n in matrices else other_rule)() for n in model.state_dict()}


def random_gradient(weight):
    """Of any scale, with uneven rows, so that averaging, clipping and balancing all matter."""
    rows = torch.logspace(0, -0.5, len(weight)).view(-1, *[1] * (weight.ndim - 1))
    return torch.randn_like(weight) * rows * 3 ** torch.randn(())


def assert_follows(optimizer, model, rules, steps=5):
    optimizer.working_dtype = torch.float32
    for step in range(steps):
        before, expected = {}, {}
        for name, weight in model.named_parameters():
            weight.grad, before[name] = random_gradient(weight), weight.detach().double()
            expected[name] = rules[name].step(before[name].numpy(), weight.grad.double().numpy())
        optimizer.step()
        for name, weight in model.named_parameters():
            moved = weight.detach() - before[name]
            error = relative_l2(moved, torch.from_numpy(expected[name]) - before[name])
            assert error < TOLERANCES[type(rules[name])], (step, name)


def advanced_state(model, rules, order):
    """The reference's state after two steps, as a state dict's `state`."""
    for _ in range(2):
        for name, weight in model.named_parameters():
            rules[name].step(weight.detach().numpy(), random_gradient(weight).numpy())
    return {
        index: {
            key: torch.from_numpy(value).float() if isinstance(value, np.ndarray) else value
            for key, value in rules[name].state.items()
        }
        for index, name in enumerate(order)
    }


@pytest.mark.parametrize(
    ("mu", "nesterov", "passes", "beta"), [(0.9, False, 2, 0.5), (0.6, True, 3, 0.25)]
)
def test_aurora_adafactor(model, mu, nesterov, passes, beta):
    optimizer = AuroraAdafactor(model, LR, 2.0, 1.0, 4.0, 0, mu, nesterov, passes, beta)
    rules = rules_for(
        model,
        [*MATRICES, "conv.weight"],
        lambda: reference.Aurora(LR, 2.0, mu, nesterov, passes, beta),
        lambda: reference.Adafactor(LR / 4, 1.0),
    )
    assert_follows(optimizer, model, rules)


def test_adafactor(model):
    rules = rules_for(model, [], None, lambda: reference.Adafactor(LR, 0.001))
    assert_follows(build_optimizer(model, "adafactor", LR), model, rules)


def babka_sotona_rules(model, nesterov=False):
    return rules_for(
        model,
        ["table.weight", *MATRICES],
        lambda: reference.Aurora(LR, 0.01, nesterov=nesterov),
        lambda: reference.Adafactor(LR / 10, 0.001, flatten=False),
    )


@pytest.mark.parametrize("nesterov", [False, True])
def test_babka_sotona(model, nesterov):
    optimizer = BabkaSotona(model.parameters(), LR, nesterov=nesterov)
    assert_follows(optimizer, model, babka_sotona_rules(model, nesterov))


def test_babka_sotona_resumes_from_a_state_in_the_pasted_layout(model):
    rules = babka_sotona_rules(model)
    order = sorted(rules, key=lambda name: isinstance(rules[name], reference.Adafactor))
    groups = [
        {"is_aurora": True, "lr": LR, "params": list(range(4))},
        {"is_aurora": False, "lr": LR, "params": list(range(4, len(order)))},
    ]
    optimizer = BabkaSotona(model.parameters())
    state = advanced_state(model, rules, order)
    optimizer.load_state_dict({"state": state, "param_groups": groups})
    assert_follows(optimizer, model, rules)


@pytest.mark.parametrize("resumed", [False, True])
def test_muon(model, resumed):
    """Saved states hold AdamW's `step` as a plain integer, which torch's own class does not."""
    optimizer = build_optimizer(model, MuonSettings(weight_decay=2.0, betas=(0.8, 0.9)), LR)
    rules = rules_for(
        model,
        [*MATRICES, "conv.weight"],
        lambda: reference.Aurora(LR, 2.0, 0.95, nesterov=True, passes=0),
        lambda: reference.AdamW(LR / 10, 2.0, (0.8, 0.9)),
    )
    if resumed:
        state = advanced_state(model, rules, [route.name for route in optimizer.routing])
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    assert_follows(optimizer, model, rules)


def test_the_reference_adamw_is_torchs(model):
    rules = rules_for(model, [], None, lambda: reference.AdamW(LR, 2.0, (0.8, 0.9)))
    optimizer = torch.optim.AdamW(model.parameters(), LR, (0.8, 0.9), weight_decay=2.0)
    assert_follows(optimizer, model, rules)


def test_muons_adamw_moves_bfloat16_weights_as_far_as_float32_ones():
    moves = []
    for dtype in (torch.float32, torch.bfloat16):
        layer = nn.Linear(2, 4096, dtype=dtype)
        nn.init.ones_(layer.bias)
        layer.bias.grad = torch.ones_like(layer.bias)
        optimizer = build_optimizer(layer, "muon", 0.002)
        for _ in range(20):
            optimizer.step()
        moves.append(float(1 - layer.bias.detach().float().mean()))
        assert optimizer.state[layer.bias]["exp_avg_sq"].dtype == torch.float32
    assert moves[1] == pytest.approx(moves[0], rel=0.1)
