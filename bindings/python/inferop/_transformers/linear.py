"""Linear layers, and gated MLPs, whose gate and up become one product."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .. import _core, _operators
from .._weights import Weight
from .common import Unsuitable, find_activation, refuse_gradients
from .packing import Packed, Packing


def _project(x: torch.Tensor, weight: Weight, bias: torch.Tensor | None, int8_activations: bool) -> torch.Tensor:
    out = _core.project(x, weight, bias, int8_activations)
    if out is None:
        out = _core.project(x.contiguous(), weight, bias, int8_activations)
    return refuse_gradients(out, x) if x.requires_grad else out


class PackedLinear(torch.nn.Linear):
    _packed: dict[str, Packed]
    _handle: Weight
    _int8_activations: bool

    def __getattr__(self, name: str) -> Any:
        if name == "weight" and name not in self._parameters:
            # Some models read a layer's weight themselves, and then on every call.
            self.__dict__[name] = self._packed[name].values()
            return self.__dict__[name]
        return super().__getattr__(name)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return _project(x, self._handle, self._parameters["bias"], self._int8_activations)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, format={self._handle.format}"


class JoinedLinear(PackedLinear):
    """An MLP's gate or up. The MLP no longer calls it, but a program may."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x).chunk(2, -1)[self._packed["weight"].index].contiguous()


def check_linear(module: Any) -> None:
    if type(module) is not torch.nn.Linear or "weight" not in module._parameters:
        raise Unsuitable("it is not a plain nn.Linear")
    if module.weight.numel() == 0:
        raise Unsuitable("it is empty")


def replace_linears(layers: list[Any], packing: Packing) -> None:
    """Each layer stays the same object, so that its hooks and references to it stay good."""
    for layer in layers:
        check_linear(layer)
    handle = packing.pack(*(layer.weight for layer in layers))
    for index, layer in enumerate(layers):
        packing.take_over(layer, {"weight": Packed(handle, layer.weight.dtype, index)})
        layer._handle, layer._int8_activations = handle, packing.activations == "int8"
        layer.__class__ = PackedLinear if len(layers) == 1 else JoinedLinear


@dataclass(frozen=True)
class _Formula:
    """A value that notes how it was computed, and fails at any step but a product or a submodule."""

    text: str

    def __mul__(self, other: "_Formula") -> "_Formula":
        return _Formula(" * ".join(sorted((self.text, other.text))))


class _Tracer:
    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        return (lambda x: _Formula(f"{name}({x.text})")) if isinstance(value, torch.nn.Module) else value


def is_gated_mlp(module: Any) -> bool:
    if not {"gate_proj", "up_proj", "down_proj", "act_fn"} <= module._modules.keys():
        return False
    try:
        formula = type(module).forward(_Tracer(module), _Formula("x"))
    except Exception:  # it does something else too
        return False
    return formula == _Formula("down_proj(act_fn(gate_proj(x)) * up_proj(x))")


def _run_mlp(module: Any, options: dict[str, Any], x: torch.Tensor) -> torch.Tensor:
    gate, down = module._modules["gate_proj"], module._modules["down_proj"]
    halves = _project(x, gate._handle, None, gate._int8_activations).chunk(2, -1)
    activated = _operators.gated_activation(*halves, **options)
    return down(refuse_gradients(activated, x) if x.requires_grad else activated)


def replace_mlp(module: Any, packing: Packing) -> None:
    joined = [module.gate_proj, module.up_proj]
    if any(part._forward_hooks or part._forward_pre_hooks for part in [*joined, module.act_fn]):
        raise Unsuitable("its layers have hooks, so they run one by one")
    for layer in joined:
        check_linear(layer)
    if len({(layer.weight.shape, layer.weight.dtype) for layer in joined}) > 1 or any(
        layer.bias is not None for layer in joined
    ):
        raise Unsuitable("its layers have biases or differ, so they run one by one")
    options = find_activation(lambda gate, up: module.act_fn(gate.clone()) * up) | {"context": packing.context}
    replace_linears(joined, packing)
    module.forward = partial(_run_mlp, module, options)
