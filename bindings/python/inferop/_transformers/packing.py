"""Packed weights in the place of a module's parameters."""

from dataclasses import dataclass
from typing import Any

import torch

from .._core import Context
from .._weights import Weight, dequantize, pack, quantize
from .common import Unsuitable, with_dense_rows


@dataclass(frozen=True)
class Packing:
    format: Any
    activations: Any
    context: Context | None
    shared: frozenset[int]
    """The ids of the parameters that several modules have."""

    def pack(self, *matrices: torch.Tensor) -> Weight:
        return pack([self._stored(with_dense_rows(values)) for values in matrices], context=self.context)

    def _stored(self, values: torch.Tensor) -> Any:
        if self.format == "dense":
            return values
        scale_dtype = torch.float32 if self.format in ("int8", "fp8") else torch.bfloat16
        zero_points = self.format == "int4"
        try:
            return quantize(values, self.format, zero_points=zero_points, scale_dtype=scale_dtype, context=self.context)
        except ValueError as error:
            raise Unsuitable(str(error)) from None

    def take_over(self, module: Any, packed: dict[str, "Packed"]) -> None:
        """Frees each parameter, unless another module needs it anyway."""
        module._packed = packed
        for name in packed:
            if id(module._parameters[name]) not in self.shared:
                del module._parameters[name]
        module.register_state_dict_post_hook(_save_packed)
        module.register_load_state_dict_pre_hook(_refuse_loading)


@dataclass(frozen=True)
class Packed:
    """Where a parameter went: into part `index` of `weight`."""

    weight: Weight
    dtype: torch.dtype
    index: int = 0
    transposed: bool = False

    def values(self) -> torch.Tensor:
        part = self.weight.unpack()[self.index]
        values = part.weight if part.format == "dense" else dequantize(part, out_dtype=self.dtype)
        return values.mT.contiguous() if self.transposed else values


def _save_packed(module: Any, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    for name, packed in module._packed.items():
        if prefix + name not in state:
            state[prefix + name] = packed.values()


def _refuse_loading(module: Any, state: dict[str, Any], prefix: str, *unused: Any) -> None:
    for name in module._packed:
        if prefix + name in state:
            raise RuntimeError(f"inferop: {prefix}{name} is packed; load weights before accelerate()")
