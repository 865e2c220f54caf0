"""The next-token loss, for any causal language model of transformers."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from voxrecipe.ops.families.token_lm.sequences import IGNORED
from voxrecipe.ops.training.task import Batch


def batch_of(sequences: Sequence[tuple[Tensor, Tensor]]) -> Batch:
    """The inputs, and the row, column and label of each position that is to be learnt.

    There is no mask, since causal attention never sees the padding.
    """
    labels = pad_sequence([labels[1:] for _, labels in sequences], True, IGNORED)
    rows, columns = (labels != IGNORED).nonzero().T.contiguous()
    return {
        "input_ids": pad_sequence([ids[:-1] for ids, _ in sequences], batch_first=True),
        "rows": rows,
        "columns": columns,
        "labels": labels[rows, columns],
    }


def next_token_loss(
    model: Any, batch: Batch, weights: Mapping[str, Tensor] | None = None
) -> Tensor:
    """`weights` stand in for the model's own of those names."""

    def learnt(positions: Tensor) -> Tensor:
        return positions[batch["rows"], batch["columns"]]

    recomputes = model.training and getattr(model.base_model, "gradient_checkpointing", False)
    use_cache = _has_only_attention(model) and not recomputes
    inputs = {"input_ids": batch["input_ids"], "use_cache": use_cache}
    # The output layer is a large part of the work, and prompts and padding need none of it.
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, given: learnt(given[0])):
        output = functional_call(model, dict(weights), (), inputs) if weights else model(**inputs)
    logits = output.logits if output.logits.ndim == 2 else learnt(output.logits)
    loss: Tensor = _CrossEntropy.apply(logits.float(), batch["labels"])
    return loss


class _CrossEntropy(torch.autograd.Function):
    """torch's own makes two more tensors of the logits' size, which are a step's largest."""

    @staticmethod
    def forward(context: Any, logits: Tensor, labels: Tensor) -> Tensor:
        log_probabilities = logits.log_softmax(dim=1)
        context.save_for_backward(log_probabilities, labels)
        return functional.nll_loss(log_probabilities, labels)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        log_probabilities, labels = context.saved_tensors
        errors, true = log_probabilities.exp_(), labels[:, None]
        errors.scatter_(1, true, errors.gather(1, true) - 1)
        return errors.mul_(gradient / len(labels)), None


def _has_only_attention(model: Any) -> bool:
    """Then a cache is harmless, and spares a wait.

    Without one, transformers asks the device whether the batch holds packed sequences.
    """
    layers = set(getattr(model.config, "layer_types", None) or ())
    is_recurrent = getattr(model, "_is_stateful", False)
    return not is_recurrent and layers <= {"full_attention", "sliding_attention"}
