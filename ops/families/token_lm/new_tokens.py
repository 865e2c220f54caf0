"""First embeddings for the speech tokens, so that training starts from a blind guess.

With transformers' own, a text model gives them almost no probability, and its first hundreds of
steps go on learning that they exist. Here each codebook gets one shared vector, fitted with the
rest of the model frozen, so that the model expects the right codebook next.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from voxrecipe.ops.families.token_lm.loss import next_token_loss
from voxrecipe.ops.training.lora import trained_rows
from voxrecipe.ops.training.task import Batch

_STEPS = 40
_RATE = 0.3
"""As a share of the spread of the model's own embeddings."""


def fit_new_tokens(
    model: Any,
    groups: Sequence[Tensor],
    batches: Sequence[Batch],
    show_progress: Callable[[str, int, int], None],
) -> None:
    device = model.device
    ids = torch.cat(list(groups)).to(device)
    group_of = torch.cat([torch.full_like(group, n) for n, group in enumerate(groups)]).to(device)
    names = {weight: name for name, weight in model.named_parameters()}
    tables, places, old = {}, {}, {}
    for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
        trained = trained_rows(layer)
        table = trained.rows.weight if trained else layer.weight
        name = names[table]
        tables[name], old[name] = table, layer.weight.detach()[: int(ids.min())]
        places[name] = torch.searchsorted(trained.ids, ids) if trained else ids
    vectors = {
        name: rows.mean(dim=0).repeat(len(groups), 1).requires_grad_() for name, rows in old.items()
    }
    peaks = [_RATE * float(rows.std()) for rows in old.values()]
    optimizer = torch.optim.Adam(
        [{"params": [each]} for each in vectors.values()], betas=(0.8, 0.9)
    )

    def filled() -> dict[str, Tensor]:
        return {
            name: tables[name].detach().index_put((places[name],), vectors[name][group_of])
            for name in tables
        }

    model.eval()
    for step in range(_STEPS):
        loss = next_token_loss(model, batches[step % len(batches)], filled())
        # Not `backward`, which would reach the weights that DistributedDataParallel watches.
        gradients = torch.autograd.grad(loss, list(vectors.values()))
        for group, peak, gradient in zip(optimizer.param_groups, peaks, gradients, strict=True):
            group["lr"], group["params"][0].grad = peak * (1 - step / _STEPS), gradient
        optimizer.step()
        show_progress("fitting the speech tokens", step + 1, _STEPS)
    with torch.no_grad():
        for name, table in filled().items():
            tables[name].copy_(table)
