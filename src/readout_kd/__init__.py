"""Early layer readouts for robust knowledge distillation."""

from typing import TYPE_CHECKING, Any

from readout_kd.errors import UserError

if TYPE_CHECKING:
    from readout_kd.api import Classifier, fit, load

__version__ = "0.2.0"
__all__ = ["Classifier", "UserError", "fit", "load"]


def __getattr__(name: str) -> Any:
    """On first use, since every job imports this package and none needs them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from readout_kd import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
