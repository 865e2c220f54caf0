from collections import OrderedDict

import torch
from torch import nn

NAMES = ["aurora-adafactor", "adamw", "adafactor", "muon"]


def relative_l2(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def small_model(dtype=torch.float32):
    """An embedding, a tall, a wide and a square matrix, a gain, biases and a head."""
    torch.manual_seed(0)
    layers = OrderedDict(
        table=nn.Embedding(11, 8),
        up=nn.Linear(8, 24),
        bend=nn.Tanh(),
        down=nn.Linear(24, 8),
        mix=nn.Linear(8, 8),
        norm=nn.LayerNorm(8),
        out=nn.Linear(8, 11),
    )
    return nn.Sequential(layers).to(dtype)


def loss_of(model, seed=0):
    tokens = torch.randint(11, (32,), generator=torch.Generator().manual_seed(seed))
    return nn.functional.cross_entropy(model(tokens).float(), (tokens + 1) % 11)


def train(model, optimizer, seeds):
    for seed in seeds:
        optimizer.zero_grad()
        loss_of(model, seed).backward()
        optimizer.step()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def first_update(layer, gradient, build):
    """What one step at a learning rate of 1 subtracts from a zero weight."""
    weight = layer.weight
    nn.init.zeros_(weight)
    weight.grad = gradient.clone()
    build(layer).step()
    return -weight.detach()
