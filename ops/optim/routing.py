"""Which tensors are orthogonalised, and why the others are not."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

_EMBEDDING = re.compile(r"(^|[._])(emb|embeds?|embeddings?|wte|wpe)(_\w+)?(\.weight)?$")
_HEAD = re.compile(r"(^|\.)((?!multi)\w+_head|head|classifier|score|embed_out)(\.|$)")
_GAIN = re.compile(r"(^|\.)(original0|weight_g|gamma|beta|bias)$")
_NORM = re.compile(r"norm\w*\.weight$")
_TRANSPOSED = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_PROJECTIONS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, *_TRANSPOSED)


@dataclass(frozen=True)
class Route:
    """Where one parameter went."""

    name: str
    shape: tuple[int, ...]
    is_aurora: bool
    reason: str


@dataclass
class ParameterInfo:
    """What a parameter's name and the modules that own it say about it."""

    name: str | None = None
    role: str | None = None
    """Such as "embedding" or "output head". None for a hidden layer's weight."""
    transposed: bool = False


def inspect_parameters(params: Any) -> dict[Tensor, ParameterInfo]:
    """The parameters of a module, or those in an iterable of tensors or of named tensors."""
    if isinstance(params, nn.Module):
        return _inspect_by_module(params)
    if isinstance(params, set):
        raise TypeError("parameters must come in a fixed order; use a list, not a set")
    members: dict[Tensor, ParameterInfo] = {}
    for item in [params] if isinstance(params, Tensor) else params:
        name, weight = item if isinstance(item, tuple) else (None, item)
        if not isinstance(weight, Tensor):
            raise TypeError(f"only tensors can be optimized, not {type(weight).__name__}")
        members.setdefault(weight, _inspect_by_name(name))
    return members


def _inspect_by_name(name: str | None, *, is_projection: bool = False) -> ParameterInfo:
    """A linear layer or a convolution is no embedding or norm, whatever it is called."""
    if name is None:
        return ParameterInfo()
    if _GAIN.search(name) or (_NORM.search(name) and not is_projection):
        return ParameterInfo(name, "gain or bias")
    if _HEAD.search(name):
        return ParameterInfo(name, "output head")
    is_embedding = _EMBEDDING.search(name) and not is_projection
    return ParameterInfo(name, "embedding" if is_embedding else None)


def _inspect_by_module(model: nn.Module) -> dict[Tensor, ParameterInfo]:
    """Every parameter of `model`, in its order. A tied one has the role of any of its uses."""
    heads = _output_heads(model)
    members: dict[Tensor, ParameterInfo] = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        path = name.rpartition(".")[0]
        owner = model.get_submodule(re.sub(r"(^|\.)parametrizations\.\w+$", "", path))
        # GPT-2's Conv1D is a linear layer that stores its matrix transposed.
        transposed = isinstance(owner, _TRANSPOSED) or type(owner).__name__ == "Conv1D"
        use = _inspect_by_name(name, is_projection=isinstance(owner, _PROJECTIONS))
        use.transposed = transposed and weight.ndim > 1
        if isinstance(owner, nn.Embedding | nn.EmbeddingBag):
            use.role = "embedding"
        elif isinstance(owner, nn.LayerNorm | nn.RMSNorm):
            use.role = "gain or bias"
        elif owner in heads:
            use.role = "output head"
        first = members.setdefault(weight, use)
        first.role = first.role or use.role
    return members


def _output_heads(model: nn.Module) -> list[Any]:
    """The heads that transformers declares, and a last layer as wide as a vocabulary."""
    modules: list[Any] = list(model.modules())
    heads = [m.get_output_embeddings() for m in modules if hasattr(m, "get_output_embeddings")]
    vocabularies = {m.num_embeddings for m in modules if isinstance(m, nn.Embedding)}
    last = [m for m in modules if isinstance(m, _PROJECTIONS)][-1:]
    return heads + [m for m in last if isinstance(m, nn.Linear) and m.out_features in vocabularies]


def tail_of(weights: Sequence[Tensor], fraction: float) -> set[Tensor]:
    """The last `fraction` of the trainable tensors."""
    trainable = [weight for weight in weights if weight.requires_grad]
    return set(trainable[int(len(trainable) * (1 - fraction)) :])


@dataclass(frozen=True)
class Router:
    """Hidden layers' matrices and convolution kernels go to Aurora."""

    aurora_patterns: tuple[str, ...] = ()
    adafactor_patterns: tuple[str, ...] = ()

    def route(
        self, weight: Tensor, info: ParameterInfo, in_tail: bool, forced: bool | None
    ) -> tuple[bool, str]:
        """Whether Aurora takes `weight`, and the reason. `forced` is its group's `is_aurora`."""
        if not _is_matrix(weight, info):
            return False, info.role or "not a matrix"
        if forced is not None:
            return forced, "set by its group"
        for is_aurora, patterns in ((False, self.adafactor_patterns), (True, self.aurora_patterns)):
            if any(fnmatchcase(info.name or "", pattern) for pattern in patterns):
                return is_aurora, "name pattern"
        if info.role:
            return False, info.role
        return (False, "tail") if in_tail else (True, "matrix" if weight.ndim == 2 else "kernel")

    def unmatched(self, names: Sequence[str]) -> list[str]:
        patterns = self.aurora_patterns + self.adafactor_patterns
        return [p for p in patterns if not any(fnmatchcase(name, p) for name in names)]


def _is_matrix(weight: Tensor, info: ParameterInfo) -> bool:
    """Whether it has several outputs, and several inputs to each."""
    return weight.ndim > 1 and 1 < weight.shape[1 if info.transposed else 0] < weight.numel()
