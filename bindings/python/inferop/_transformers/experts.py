"""The experts of a mixture. The router stays the model's own."""

from functools import partial
from typing import Any

import torch

from .. import _operators
from .common import Unsuitable, find_activation, parameter_names, refuse_gradients, with_dense_rows
from .packing import Packed, Packing


def is_experts(module: Any) -> bool:
    """Whether it follows transformers' interface for experts."""
    return hasattr(module, "is_transposed") and hasattr(module, "_apply_gate")


def _activation_of(module: Any) -> dict[str, Any]:
    def activate(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        return module._apply_gate(torch.stack((gate, up), -2 if module.is_concatenated else -1).flatten(-2))

    clamp = {name: getattr(module, name) for name in ("alpha", "limit") if hasattr(module, name)}
    return find_activation(activate, **clamp) | {"interleaved": not module.is_concatenated}


def _run(module: Any, names: list[str], options: dict[str, Any], *inputs: Any, **named: Any) -> torch.Tensor:
    x, ids, weights = *inputs, *(named[name] for name in names[len(inputs) :])
    out = _operators.moe_experts(
        with_dense_rows(x),
        with_dense_rows(ids),
        with_dense_rows(weights),
        module._packed["gate_up_proj"].weight,
        module._packed["down_proj"].weight,
        gate_up_bias=module._parameters.get("gate_up_proj_bias"),
        down_bias=module._parameters.get("down_proj_bias"),
        **options,
    )
    return refuse_gradients(out, x)


def replace_experts(module: Any, packing: Packing) -> None:
    matrices = ["gate_up_proj", "down_proj"]
    biases = [f"{name}_bias" for name in matrices if module.has_bias]
    if {name for name, _ in module.named_parameters()} != {*matrices, *biases}:
        raise Unsuitable("it has other parameters than gate_up_proj, down_proj and their biases")
    if getattr(module, "has_post_expert_norm", False) or getattr(module, "_is_expert_parallel", False):
        raise Unsuitable("it normalises each expert's output, or is split over ranks")
    names = parameter_names(module.forward)
    if len(names) != 3:
        raise Unsuitable("it takes other inputs than tokens, experts and weights")
    options = _activation_of(module) | {"activations": packing.activations, "context": packing.context}
    packed = {}
    for name in matrices:
        values = getattr(module, name)
        weight = packing.pack(values.mT if module.is_transposed else values)
        packed[name] = Packed(weight, values.dtype, transposed=module.is_transposed)
    packing.take_over(module, packed)
    module.forward = partial(_run, module, names, options)
