import math

import pytest
import torch
from torch import nn

from tests.ops.optim.helpers import NAMES, first_update, loss_of, relative_l2, small_model, train
from voxrecipe.ops.optim import AuroraAdafactor
from voxrecipe.ops.optim.factory import build_optimizer
from voxrecipe.ops.optim.polar import polar
from voxrecipe.ops.optim.settings import MuonSettings

DTYPES = [torch.bfloat16, torch.float32]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def exact_polar(matrix):
    left, _, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    return (left @ right).float()


def exact_aurora(matrix, passes=2):
    rows, columns = matrix.shape
    if rows == columns:
        return exact_polar(matrix)
    scales = 1 / matrix.norm(dim=1, keepdim=True)
    for _ in range(passes):
        update = exact_polar(scales * matrix)
        scales = scales * (columns / rows / update.square().sum(dim=1, keepdim=True)).sqrt()
    return update * math.sqrt(max(1, rows / columns))


def aurora(**options):
    return lambda layer: AuroraAdafactor(layer, lr=1.0, tail_fraction=0, **options)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(20, 20), (40, 12), (12, 40), (130, 300), (500, 390)])
def test_the_update_is_auroras_by_exact_decomposition(shape, dtype):
    gradient = torch.randn(shape) * torch.logspace(0, -0.5, shape[0])[:, None]
    update = first_update(nn.Linear(*shape[::-1]), gradient, aurora(working_dtype=dtype))
    assert relative_l2(update, exact_aurora(gradient)) < (0.02 if dtype == torch.bfloat16 else 3e-3)


@pytest.mark.parametrize("passes", [1, 3])
def test_each_pass_balances_the_rows_further(passes):
    gradient = torch.randn(30, 12)
    build = aurora(pp_iterations=passes, working_dtype=torch.float32)
    update = first_update(nn.Linear(12, 30), gradient, build)
    assert relative_l2(update, exact_aurora(gradient, passes)) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 5), (128, 256), (200, 130)])
def test_rounding_never_makes_the_iteration_diverge(shape):
    """Diagonal and constant matrices are the worst: all their rounding errors add up."""
    rows, columns = shape
    rank = min(shape)
    spectra = torch.rand(24, 1, rank) ** torch.linspace(0, 30, 24).view(-1, 1, 1)
    spectra *= torch.arange(rank) <= torch.arange(24).view(-1, 1, 1) % 4 * 2
    diagonal = torch.eye(rows, rank) * spectra @ torch.eye(rank, columns)
    positive = torch.rand(rows, rank) * spectra @ torch.rand(rank, columns)
    for batch in (diagonal, positive, diagonal + torch.rand(24, 1, 1) / rank):
        factors = polar(batch, torch.bfloat16).float()
        assert torch.linalg.matrix_norm(factors, 2).max() < 1.04


@pytest.mark.parametrize("shape", [(6, 6), (9, 4), (4, 9), (200, 128)])
def test_dead_rows_and_zero_gradients_stay_put(shape):
    gradient = torch.randn(shape) * 1e6
    gradient[1] = gradient[:, 2] = 0
    for build in (aurora(pp_iterations=8), lambda layer: build_optimizer(layer, "adafactor")):
        layer = nn.Linear(*shape[::-1])
        update = first_update(layer, gradient, build)
        assert update.isfinite().all() and update[0].any() and not update[1].any()
        assert not first_update(layer, torch.zeros(shape), build).any()


def test_a_large_tall_gradient_of_rank_one_gives_a_bounded_update():
    for gradient in (torch.ones(2000, 128), torch.rand(2000, 1) * torch.rand(128)):
        update = first_update(nn.Linear(128, 2000), gradient, aurora()) / math.sqrt(2000 / 128)
        assert float(torch.linalg.matrix_norm(update, 2)) == pytest.approx(1, abs=0.02)


def test_kernels_are_orthogonalised_as_outputs_by_inputs():
    gradient, build = torch.randn(20, 4, 3), aurora(working_dtype=torch.float32)
    expected = exact_aurora(gradient.flatten(1)).view(20, 4, 3)
    assert relative_l2(first_update(nn.Conv1d(4, 20, 3), gradient, build), expected) < 1e-3
    update = first_update(nn.ConvTranspose1d(4, 20, 3), gradient.transpose(0, 1), build)
    assert relative_l2(update, expected.transpose(0, 1)) < 1e-3


@pytest.mark.parametrize("shape", [(14, 6), (300, 128)])
def test_matrices_in_one_batch_do_not_affect_each_other(shape):
    gradients = [torch.randn(shape) * scale for scale in (1e-4, 1, 1e4)]
    weights = [nn.Parameter(torch.zeros(shape)) for _ in gradients]
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.grad = gradient
    aurora()(weights).step()
    for weight, gradient in zip(weights, gradients, strict=True):
        assert relative_l2(-weight.detach(), exact_aurora(gradient)) < 0.02


def assert_follows(ours, theirs, weights, twins, tolerance):
    start = [weight.detach().clone() for weight in weights]
    for step in range(4):
        for weight, twin in zip(weights, twins, strict=True):
            weight.grad = torch.randn_like(weight) * 2**step
            twin.grad = weight.grad.view_as(twin).clone()
        ours.step()
        theirs.step()
    for weight, twin, first in zip(weights, twins, start, strict=True):
        moved, expected = weight.detach() - first, twin.detach().view_as(first) - first
        assert relative_l2(moved, expected) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"clip_threshold": 0.5},
        {"beta1": 0.8, "decay_rate": -0.5, "scale_parameter": True},
        {"relative_step": True},
    ],
)
def test_the_adafactor_side_is_that_of_transformers_with_kernels_flattened(options):
    from transformers import Adafactor

    weights = [nn.Parameter(torch.randn(shape)) for shape in [(5,), (), (4, 6), (6, 4, 3), (1, 7)]]
    twins = [nn.Parameter((w.flatten(1) if w.ndim > 2 else w).detach().clone()) for w in weights]
    ours = AuroraAdafactor(
        [{"params": weights, "is_aurora": False}],
        lr=0.5,
        adafactor_weight_decay=0.1,
        adafactor_kwargs=options,
    )
    off = {"relative_step": False, "scale_parameter": False}
    lr = None if options.get("relative_step") else 0.05
    assert_follows(
        ours, Adafactor(twins, lr, weight_decay=0.1, **off | options), weights, twins, 1e-4
    )


def test_muon_gives_matrices_their_polar_factor_and_the_rest_adamw():
    gradient = torch.randn(30, 10) * torch.logspace(0, -1, 30)[:, None]
    update = first_update(nn.Linear(10, 30), gradient, lambda m: build_optimizer(m, "muon", 1.0))
    assert relative_l2(update, exact_polar(gradient) * math.sqrt(3)) < 0.02

    layer = nn.Linear(10, 30)
    twin = nn.Parameter(layer.bias.detach().clone())
    ours = build_optimizer(layer, MuonSettings(weight_decay=0.3, betas=(0.8, 0.9)), 0.5)
    theirs = torch.optim.AdamW([twin], 0.05, (0.8, 0.9), weight_decay=0.3)
    assert_follows(ours, theirs, [layer.bias], [twin], 1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_every_optimizer_of_a_recipe_learns(name):
    model = small_model()
    with torch.no_grad():
        before = float(loss_of(model))
    train(model, build_optimizer(model, name, 0.1), range(30))
    assert loss_of(model) < before / 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_updates_below_half_precisions_spacing_add_up_with_no_float32_copy(dtype):
    gradients = [torch.randn(64, 64).to(dtype), torch.randn(64, 64).to(dtype)]
    moves = []
    for kind in (torch.float32, dtype):
        weights = [nn.Parameter(torch.ones(64, 64, dtype=kind)) for _ in gradients]
        optimizer = AuroraAdafactor(weights, 4e-4, 0, 0, tail_fraction=0.5)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.to(kind)
        for _ in range(60):
            optimizer.step()
        moves.append([weight.detach().float().flatten() - 1 for weight in weights])
    for exact, rounded in zip(*moves, strict=True):
        assert float(rounded @ exact / (exact @ exact)) == pytest.approx(1, abs=0.1)
    assert optimizer.state_bytes == 64 * 64 * 2 + 2 * 64 * 4
