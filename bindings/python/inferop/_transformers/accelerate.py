"""inferop.accelerate: finds a model's parts that the operators can compute, and replaces them."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

import torch

from .._core import Context
from . import attention
from .common import Unsuitable, globals_used_by
from .experts import is_experts, replace_experts
from .linear import JoinedLinear, is_gated_mlp, replace_linears, replace_mlp
from .norms import is_norm, replace_norm
from .packing import Packing
from .rope import replace_rope, rotations_of

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_DONE = "_inferop_accelerated"


@dataclass(frozen=True)
class Report:
    """What accelerate() did, by the modules' names. Printing it gives a summary."""

    replaced: dict[str, list[str]] = field(default_factory=dict)
    """For each operator, with its weights' format, the modules that now use it."""
    left: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, the modules that stay with PyTorch."""

    def __str__(self) -> str:
        sections = ("replaced", self.replaced), ("left", self.left)
        return "\n".join(
            f"{title:8} {len(names):4}  {key}" for title, found in sections for key, names in found.items()
        )


def _check_options(model: Any, quantize: object, activations: object, skip: object, context: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"accelerate: model has type {type(model).__name__}, expected a torch.nn.Module")
    if quantize not in (None, "int8", "fp8", "int4", "mxfp4"):
        raise ValueError(f"accelerate: quantize is {quantize!r}, expected None, 'int8', 'fp8', 'int4' or 'mxfp4'")
    if activations not in ("float", "int8"):
        raise ValueError(f"accelerate: activations is {activations!r}, expected 'float' or 'int8'")
    if activations == "int8" and quantize is None:
        raise ValueError("accelerate: activations is 'int8', which needs quantised weights, but quantize is None")
    if isinstance(skip, str) or not isinstance(skip, Collection) or not all(isinstance(item, str) for item in skip):
        raise TypeError(f"accelerate: skip is {skip!r}, expected a list of patterns")
    if not isinstance(context, Context | None):
        raise TypeError(f"accelerate: context has type {type(context).__name__}, expected a Context")


def _check_model(model: Any, skip: Collection[str]) -> None:
    names = [name for name, _ in model.named_modules()]
    for pattern in skip:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"accelerate: skip has {pattern!r}, which matches no module's name")
    if any(_DONE in module.__dict__ for module in model.modules()):
        raise ValueError("accelerate: model is accelerated already; load it again to choose other options")
    for name, parameter in model.named_parameters():
        if parameter.device.type != "cpu":
            raise ValueError(f"accelerate: model has {name} on device {parameter.device}, expected the CPU")
        if parameter.dtype == torch.float64:
            raise TypeError(f"accelerate: model has {name} of dtype {parameter.dtype}, expected f32, f16 or bf16")


class _Acceleration:
    def __init__(self, model: Any, packing: Packing, skip: Collection[str]) -> None:
        self.model, self.packing, self.skip = model, packing, skip
        self.report = Report()
        self.forwards: dict[type, Any] = {}
        self.dtype = next((p.dtype for p in model.parameters() if p.dtype in _DTYPES), torch.float32)
        self.head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None

    def packing_for(self, name: str, module: Any) -> Packing:
        """A router's error picks other experts, and the output layer's goes straight into the logits."""
        chosen = self.packing.format
        if "router" in name or name.rpartition(".")[2] in ("gate", "shared_expert_gate"):
            chosen = "dense"
        elif module is self.head and chosen in ("int4", "mxfp4"):
            chosen = "int8"
        return replace(
            self.packing, format=chosen, activations="float" if chosen == "dense" else self.packing.activations
        )

    def replacement_for(self, name: str, module: Any) -> tuple[str, Callable[[], None]] | None:
        packing = self.packing_for(name, module)
        if type(module) is JoinedLinear:
            return f"linear, {module._handle.format}", lambda: None  # with its MLP, which came first
        if isinstance(module, torch.nn.Linear):
            return f"linear, {packing.format}", partial(replace_linears, [module], packing)
        if is_gated_mlp(module):
            return "gated_activation", partial(self.replace_mlp, name, module, packing)
        if is_experts(module):
            return f"moe_experts, {packing.format}", partial(replace_experts, module, packing)
        if is_norm(module):
            return "rms_norm", partial(replace_norm, module, self.dtype, packing.context)
        if rotations_of(module):
            return "rope", partial(replace_rope, module, packing.context, self.forwards)
        return None

    def replace_mlp(self, name: str, module: Any, packing: Packing) -> None:
        for layer in ("gate_proj", "up_proj"):
            self.check_replaceable(f"{name}.{layer}", getattr(module, layer))
        replace_mlp(module, packing)

    def check_replaceable(self, name: str, module: Any) -> None:
        if any(fnmatchcase(name, pattern) or fnmatchcase(name, pattern + ".*") for pattern in self.skip):
            raise Unsuitable("it is in `skip`")
        if "forward" in module.__dict__:
            raise Unsuitable("something else has replaced its forward()")
        for parameter in module.parameters(recurse=False):
            if parameter.dtype not in _DTYPES or type(parameter) is not torch.nn.Parameter:
                raise Unsuitable("its weights are not plain f32, f16 or bf16 tensors")

    def leave(self, name: str, module: Any, reason: object) -> None:
        self.report.left.setdefault(f"{type(module).__name__}: {reason}", []).append(name)

    def visit(self, name: str, module: Any) -> None:
        attends = "ALL_ATTENTION_FUNCTIONS" in globals_used_by(module)
        if attends:
            self.note_attention(name, module)
        replacement = self.replacement_for(name, module)
        if replacement is None:
            if next(module.parameters(recurse=False), None) is not None and not attends:
                self.leave(name, module, "there is no replacement")
            return
        operator, carry_out = replacement
        try:
            self.check_replaceable(name, module)
            carry_out()
        except Unsuitable as reason:
            self.leave(name, module, reason)
        else:
            self.report.replaced.setdefault(operator, []).append(name)

    def note_attention(self, name: str, module: Any) -> None:
        if getattr(getattr(module, "config", None), "_attn_implementation", None) == attention.NAME:
            module.__dict__[attention.CONTEXT] = self.packing.context
            self.report.replaced.setdefault("attention", []).append(name)
        else:
            self.leave(name, module, "transformers cannot change its attention")


def accelerate(
    model: Any,
    *,
    quantize: Literal["int8", "fp8", "int4", "mxfp4"] | None = None,
    activations: Literal["float", "int8"] = "float",
    skip: Collection[str] = (),
    context: Context | None = None,
) -> Report:
    """Makes a loaded model use inferop's attention, rope, norms, linear layers and experts, for inference.

    `quantize` rounds the weights of linear layers and experts, and `activations="int8"` their inputs too. `skip` holds
    patterns, such as "lm_head" or "*.layers.0", of modules to leave with all that they contain.
    """
    _check_options(model, quantize, activations, skip, context)
    _check_model(model, skip)
    model.eval().requires_grad_(False)
    if hasattr(model, "set_attn_implementation"):
        model.set_attn_implementation(attention.NAME)
    uses = Counter(id(parameter) for _, parameter in model.named_parameters(remove_duplicate=False))
    shared = frozenset(identity for identity, count in uses.items() if count > 1)
    acceleration = _Acceleration(model, Packing(quantize or "dense", activations, context, shared), skip)
    with torch.no_grad():
        for name, module in model.named_modules():
            module.__dict__[_DONE] = True
            acceleration.visit(name, module)
    return acceleration.report
