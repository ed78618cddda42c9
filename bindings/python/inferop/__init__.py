"""LLM inference operators on NumPy arrays and PyTorch tensors, without copies."""

import importlib.util
from typing import TYPE_CHECKING, Any

from . import _openmp  # noqa: F401 (before the library is loaded)

# isort: split
from . import _core, _tables
from ._arrays import Array
from ._core import Context, default_context, last_kernel, set_default_context
from ._imports import after_import
from ._operators import *  # noqa: F403
from ._rope_table import RopeTable, rope_table
from ._weights import Weight, WeightPart, dequantize, import_int4, pack, quantize

if TYPE_CHECKING:
    from ._transformers.accelerate import Report as Report
    from ._transformers.accelerate import accelerate as accelerate
else:

    def __getattr__(name: str) -> Any:
        """These two need PyTorch and transformers, so they are imported when they are first used."""
        if name not in ("accelerate", "Report"):
            raise AttributeError(f"module 'inferop' has no attribute {name!r}")
        if missing := [package for package in ("torch", "transformers") if not importlib.util.find_spec(package)]:
            raise ImportError(f"inferop.{name} needs {' and '.join(missing)}: install inferop[transformers]")
        return getattr(importlib.import_module("._transformers.accelerate", __name__), name)


__version__: str = _core.version
__all__ = [
    "Array",
    "Context",
    "RopeTable",
    "Weight",
    "WeightPart",
    "default_context",
    "dequantize",
    "import_int4",
    "last_kernel",
    "pack",
    "quantize",
    "rope_table",
    "set_default_context",
]
__all__.extend(_tables.OPERATORS)

after_import("torch", "inferop._torch")
after_import("transformers.modeling_utils", "inferop._transformers.attention")
