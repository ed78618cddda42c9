"""What the two peers have in common."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from .. import _operators
from .._weights import Weight

T = TypeVar("T")


def choose(name: str, value: Any, choices: Mapping[Any, T]) -> T:
    if value not in choices:
        raise NotImplementedError(f"{name} is {value!r}, but inferop has only {', '.join(map(repr, choices))}")
    return choices[value]


def require(name: str, value: object, expected: object) -> None:
    if value is not expected and (isinstance(value, Tensor) or value != expected):
        found = "given" if isinstance(value, Tensor) else repr(value)
        raise NotImplementedError(f"{name} is {found}, but inferop has only {expected!r}")


def view(name: str, tensor: Tensor, *shape: int) -> Tensor:
    try:
        return tensor.view(shape)
    except RuntimeError:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, which has no view as {list(shape)}") from None


def rotate(positions: Tensor, query: Tensor, key: Tensor | None, head_size: int, table: Tensor, is_neox: bool) -> None:
    if tokens := positions.numel():
        _operators.rope(
            view("query", query, tokens, -1, head_size),
            positions.flatten(),
            table,
            k=None if key is None else view("key", key, tokens, -1, head_size),
            style="half" if is_neox else "interleaved",
        )


@lru_cache(maxsize=1024)
def _scalar(value: float) -> Tensor:
    return torch.tensor([value], dtype=torch.float32, device="cpu")


def cache_scales(cache: Tensor, k_scale: float, v_scale: float) -> dict[str, Any]:
    """Both peers pass scales with every cache, and use them only with fp8."""
    return {"k_scale": _scalar(k_scale), "v_scale": _scalar(v_scale)} if cache.dtype == torch.float8_e4m3fn else {}


def route(logits: Tensor, top_k: int, renormalize: bool, **options: Any) -> tuple[Tensor, Tensor]:
    """The weights first, as the peers return them."""
    ids, weights = _operators.moe_route(logits=logits, top_k=top_k, renormalize=renormalize, **options)
    return weights, ids


def expert_format(
    method: int, w1: Tensor | Weight, scales: Sequence[Tensor | None], block_size: Sequence[int] | None
) -> dict[str, Any]:
    """The arguments of moe_experts for a CPUQuantMethod."""
    name = choose("moe_comp_method", method, {0: "dense", 1: "int8", 2: "fp8", 4: "mxfp4"})
    options: dict[str, Any] = {"format": name, "activations": "int8" if name == "int8" else "float"}
    if name == "dense" or isinstance(w1, Weight):
        return options
    if name == "int8":
        block_size = 1, 1 << 40  # a whole row of either product
        scales = [None if scale is None else scale.reshape(len(scale), -1, 1) for scale in scales]
    return options | {"gate_up_scale": scales[0], "down_scale": scales[1], "scale_block": block_size}


def expert_activation(name: str, alpha: float | None, limit: float | None) -> dict[str, Any]:
    """Both peers interleave gate and up for the clamped activation, and only for that."""
    if name == "swiglu_clamped":
        return {"activation": name, "alpha": alpha, "limit": limit, "interleaved": True}
    return {"activation": name}


def run_experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    w1: Tensor | Weight,
    w2: Tensor | Weight,
    w1_bias: Tensor | None,
    w2_bias: Tensor | None,
    out: Tensor | None,
    options: dict[str, Any],
) -> Tensor:
    """The peers let `out` be the input, which the operator does not."""
    if out is not None and out.data_ptr() == x.data_ptr():
        x = x.clone()
    return _operators.moe_experts(x, ids, weights, w1, w2, gate_up_bias=w1_bias, down_bias=w2_bias, out=out, **options)
