"""The outputs' shapes and types, for tracing. The library cannot tell them, because the sizes may be symbols."""

from collections.abc import Callable
from typing import Any

import torch

Outputs = dict[str, tuple[tuple[Any, ...], Any]]


def _cache_width(cache: Any, layout: str | None) -> Any:
    return cache.shape[1] * cache.shape[3] if layout == "nz" else cache.shape[2]


def _gathered_dtype(a: Any, source: Any) -> Any:
    return a.out_dtype or (source.dtype if source.dtype in (torch.float16, torch.bfloat16) else torch.float32)


def _attended(shape: tuple[Any, ...], dtype: Any) -> Outputs:
    return {"out": (shape, dtype), "lse": (shape[:2], torch.float32)}


def _attention(a: Any) -> Outputs:
    values = a.v_cache if a.v is None else a.v
    return _attended((*a.q.shape[:2], values.shape[-1]), a.out_dtype or a.q.dtype)


def _cache_gather(a: Any) -> Outputs:
    row = (_cache_width(a.cache, "nz"),) if a.cache_layout == "nz" else a.cache.shape[2:]
    return {"out": ((a.slots.shape[0], *row), _gathered_dtype(a, a.cache))}


def _gather_rows(a: Any) -> Outputs:
    nibbles = a.format in ("int4", "mxfp4") and a.table_scale is not None  # a handle has the shape of its values
    return {"out": ((a.ids.shape[0], a.table.shape[1] * (2 if nibbles else 1)), _gathered_dtype(a, a.table))}


def _mla_preprocess(a: Any) -> Outputs:
    tokens, latent, rotary = a.x.shape[0], a.kv_norm.shape[0], _cache_width(a.rope_cache, a.cache_layout)
    outputs: Outputs = {"latent": ((tokens, latent), a.x.dtype), "k_rope": ((tokens, rotary), a.x.dtype)}
    if a.q_norm is not None:
        outputs["q_compressed"] = (tokens, a.q_norm.shape[0]), a.x.dtype
    absorbed = a.w_uk_t if a.w_uk is None else a.w_uk
    if absorbed is None:
        outputs["q"] = (tokens, a.q_heads, a.w_up.shape[0] // a.q_heads), a.x.dtype
    else:
        outputs["q_latent"] = (tokens, absorbed.shape[0], latent), a.x.dtype if a.q_latent_scale is None else torch.int8
        outputs["q_rope"] = (tokens, absorbed.shape[0], rotary), a.x.dtype
    return outputs


def _moe_route(a: Any) -> Outputs:
    shape = (a.x if a.logits is None else a.logits).shape[0], a.top_k
    return {"expert_ids": (shape, torch.int32), "expert_weights": (shape, torch.float32)}


def _norm_rope_cache(a: Any) -> Outputs:
    head_size = a.qkv.shape[1] // a.q_heads if a.k_cache is None else a.k_cache.shape[3]
    return {"q": ((a.qkv.shape[0], a.q_heads, head_size), a.qkv.dtype)}


OUTPUTS: dict[str, Callable[[Any], Outputs]] = {
    "attention": _attention,
    "cache_gather": _cache_gather,
    "gated_activation": lambda a: {"out": (a.gate.shape, a.gate.dtype)},
    "gather_rows": _gather_rows,
    "linear": lambda a: {"out": ((*a.x.shape[:-1], a.weight.shape[-2]), a.out_dtype or a.x.dtype)},
    "merge_attention": lambda a: _attended(a.outs.shape[1:], a.out_dtype or a.outs.dtype),
    "mla_attention": lambda a: _attended(a.q_latent.shape, a.out_dtype or a.q_rope.dtype),
    "mla_preprocess": _mla_preprocess,
    "moe_experts": lambda a: {"out": (a.x.shape, a.out_dtype or a.x.dtype)},
    "moe_route": _moe_route,
    "norm_rope_cache": _norm_rope_cache,
    "rms_norm": lambda a: {"out": (a.x.shape, a.x.dtype)},
    "scale_add": lambda a: {"out": (a.a.shape, a.out_dtype or a.a.dtype)},
}
