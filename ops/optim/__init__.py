"""The Aurora + Adafactor hybrid. Torch is imported only when one of these names is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from voxrecipe.ops.optim.aurora_adafactor import AuroraAdafactor
    from voxrecipe.ops.optim.babka_sotona import BabkaSotona
    from voxrecipe.ops.optim.guards import NonFiniteGradientError

__all__ = ["AuroraAdafactor", "BabkaSotona", "NonFiniteGradientError"]

_MODULES = {
    "AuroraAdafactor": "aurora_adafactor",
    "BabkaSotona": "babka_sotona",
    "NonFiniteGradientError": "guards",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
