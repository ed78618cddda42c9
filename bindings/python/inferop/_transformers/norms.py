"""RMS norms."""

from functools import partial
from typing import Any

import torch

from .. import _operators
from .._core import Context
from .common import Unsuitable, agree, parameter_names, probe, refuse_gradients, with_dense_rows


def is_norm(module: Any) -> bool:
    return "RMSNorm" in type(module).__name__ or type(module).__name__.endswith("T5LayerNorm")


def _normalize(module: Any, eps: float, offset: int, context: Context | None, x: torch.Tensor) -> torch.Tensor:
    weight = module._parameters.get("weight")
    out = _operators.rms_norm(with_dense_rows(x), weight=weight, eps=eps, weight_offset=offset, context=context)
    return refuse_gradients(out, x) if x.requires_grad else out


def replace_norm(module: Any, dtype: torch.dtype, context: Context | None) -> None:
    eps = getattr(module, "variance_epsilon", None) or getattr(module, "eps", None)
    if not eps or len(parameter_names(module.forward)) != 1:
        raise Unsuitable("it has no eps, or takes more than one input")
    weight = module._parameters.get("weight")
    width = 64 if weight is None else weight.shape[-1]
    # Uneven columns show a norm by groups, the mean shows centring, and the small row shows where eps goes.
    rows = (probe(2, 2, width) + 1) * torch.linspace(0.5, 2, width) * torch.tensor([[1], [eps**0.5]])
    x = rows.to(dtype)
    for offset in (0, 1):
        ours = partial(_normalize, module, eps, offset, context)
        if agree(partial(module.forward, x), partial(ours, x), max(1e-4, 4 * torch.finfo(dtype).eps)):
            module.forward = ours
            return
    raise Unsuitable("it computes something else than rms_norm")
