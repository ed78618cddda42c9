"""The CPU operators of vllm._custom_ops, and its CPU router's select_experts, as of vLLM 0.33.0.

Caches are [blocks, Hkv, block_size, D], and hold plain rows where vLLM's hold an order that depends on `isa`. So `isa`
is ignored, and a cache must be both written and read here. Expert weights are likewise plain.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _operators
from .._weights import Weight
from . import _shared

__all__ = [
    "cpu_attention_with_kv_cache",
    "cpu_attn_get_scheduler_metadata",
    "cpu_attn_reshape_and_cache",
    "cpu_fused_moe",
    "cpu_prepack_moe_weight",
    "fused_experts_cpu",
    "rotary_embedding",
    "select_experts",
]
_QUANTISED = {"auto": False, "float16": False, "bfloat16": False, "fp8": True, "fp8_e4m3": True}


def rotary_embedding(
    positions: Tensor,
    query: Tensor,
    key: Tensor | None,
    head_size: int,
    cos_sin_cache: Tensor,
    is_neox: bool,
    rope_dim_offset: int = 0,
    inverse: bool = False,
) -> None:
    _shared.require("rope_dim_offset", rope_dim_offset, 0)
    _shared.require("inverse", inverse, False)
    _shared.rotate(positions, query, key, head_size, cos_sin_cache, is_neox)


def _caches(keys: Tensor, values: Tensor, k_scale: float, v_scale: float, kv_cache_dtype: str) -> dict[str, Any]:
    quantised = _shared.choose("kv_cache_dtype", kv_cache_dtype, _QUANTISED)
    views = []
    for name, cache in (("key_cache", keys), ("value_cache", values)):
        if cache.dim() != 4:
            raise ValueError(f"{name} has shape {list(cache.shape)}, expected [blocks, Hkv, block_size, D]")
        if quantised != (cache.element_size() == 1):
            raise ValueError(f"{name} has dtype {cache.dtype}, but kv_cache_dtype is {kv_cache_dtype!r}")
        views.append((cache.view(torch.float8_e4m3fn) if quantised else cache).transpose(1, 2))
    return {"k_cache": views[0], "v_cache": views[1]} | _shared.cache_scales(views[0], k_scale, v_scale)


def cpu_attn_reshape_and_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    isa: str,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    kv_cache_dtype: str = "auto",
) -> None:
    _operators.kv_write(key, value, slot_mapping, **_caches(key_cache, value_cache, k_scale, v_scale, kv_cache_dtype))


def cpu_attn_get_scheduler_metadata(
    num_reqs: int,
    num_heads: int,
    num_kv_heads: int,
    head_dim: int,
    seq_lens: Tensor,
    dtype: torch.dtype,
    query_start_loc: Tensor,
    causal: bool,
    sliding_window_size: int,
    isa: str,
    enable_kv_split: bool,
    dynamic_causal: Tensor | None = None,
    kv_cache_dtype: str = "auto",
) -> Tensor:
    """An empty tensor: attention needs no plan."""
    return seq_lens.new_empty(0)


def _last_visible(starts: Tensor, lengths: Tensor, is_causal: Tensor, tokens: int) -> Tensor:
    rows = torch.arange(tokens, device="cpu")
    sequence = torch.bucketize(rows, starts[1:-1].contiguous(), right=True)
    rows_after = starts[1:][sequence] - 1 - rows
    return lengths[sequence] - 1 - rows_after * (is_causal[sequence] != 0)


def cpu_attention_with_kv_cache(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    causal: bool,
    alibi_slopes: Tensor | None,
    sliding_window: int,
    block_table: Tensor,
    softcap: float,
    scheduler_metadata: Tensor | None,
    s_aux: Tensor | None,
    dynamic_causal: Tensor | None = None,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    kv_cache_dtype: str = "auto",
) -> None:
    options = _caches(key_cache, value_cache, k_scale, v_scale, kv_cache_dtype)
    if sliding_window != -1:
        options |= {"sliding_window": sliding_window, "lookahead": sliding_window - 1}
    if dynamic_causal is not None:
        options["last_visible"] = _last_visible(query_start_loc, seq_lens, dynamic_causal, len(query))
    _operators.attention(
        query,
        query_start_loc,
        block_table=block_table[: len(seq_lens)],
        kv_lens=seq_lens,
        causal=causal or dynamic_causal is not None,
        scale=scale,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        sinks=s_aux,
        out=output,
        **options,
    )


def select_experts(
    hidden_states: Tensor,
    router_logits: Tensor,
    top_k: int,
    use_grouped_topk: bool,
    renormalize: bool,
    topk_group: int | None = None,
    num_expert_group: int | None = None,
    custom_routing_function: Callable[..., tuple[Tensor, Tensor]] | None = None,
    scoring_func: str = "softmax",
    routed_scaling_factor: float = 1.0,
    e_score_correction_bias: Tensor | None = None,
    input_ids: Tensor | None = None,
    hash_indices_table: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns weights and ids. As in vLLM, the bias and the scaling factor count only with `use_grouped_topk`."""
    _shared.require("hash_indices_table", hash_indices_table, None)
    score = _shared.choose("scoring_func", scoring_func, {"softmax": "softmax", "sigmoid": "sigmoid"})
    if use_grouped_topk:
        return _shared.route(
            router_logits,
            top_k,
            renormalize,
            score=score,
            groups=num_expert_group,
            top_groups=topk_group,
            selection_bias=e_score_correction_bias,
            group_score="max" if e_score_correction_bias is None else "top2_sum",
            scale=routed_scaling_factor,
        )
    if custom_routing_function is None:
        _shared.require("scoring_func", score, "softmax")
        return _shared.route(router_logits, top_k, renormalize)
    weights, ids = custom_routing_function(
        hidden_states=hidden_states, gating_output=router_logits, topk=top_k, renormalize=renormalize
    )
    return weights.float().contiguous(), ids.int().contiguous()


def cpu_prepack_moe_weight(weight: Tensor, isa: str) -> Tensor:
    """The weight as it is. inferop.pack() gives a faster one, which is not a tensor."""
    return weight.contiguous()


def cpu_fused_moe(
    out: Tensor,
    input: Tensor,
    w13: Tensor | Weight,
    w2: Tensor | Weight,
    w13_bias: Tensor | None,
    w2_bias: Tensor | None,
    topk_weights: Tensor,
    topk_ids: Tensor,
    act: str,
    isa: str,
    skip_weighted: bool = False,
) -> None:
    names = {"silu": "silu", "gelu": "gelu", "gelu_tanh": "gelu_tanh", "swigluoai": "swiglu_clamped"}
    options = _shared.expert_activation(_shared.choose("act", act, names), alpha=1.702, limit=7.0)
    weights = torch.ones_like(topk_weights) if skip_weighted else topk_weights
    _shared.run_experts(input, topk_ids, weights, w13, w2, w13_bias, w2_bias, out, options)


def fused_experts_cpu(
    out: Tensor,
    hidden_states: Tensor,
    w1: Tensor | Weight,
    w2: Tensor | Weight,
    topk_weights: Tensor,
    topk_ids: Tensor,
    moe_comp_method: int,
    w1_scale: Tensor | None,
    w2_scale: Tensor | None,
    w1_zero: Tensor | None,
    w2_zero: Tensor | None,
    block_size: Sequence[int] | None,
    w1_bias: Tensor | None = None,
    w2_bias: Tensor | None = None,
    alpha: float | None = None,
    limit: float | None = None,
    is_vnni: bool = True,
    a1_scale: Tensor | None = None,
    act_method: int = 0,
) -> None:
    options = _shared.expert_format(moe_comp_method, w1, (w1_scale, w2_scale), block_size)
    for name, value in (("w1_zero", w1_zero), ("w2_zero", w2_zero), ("a1_scale", a1_scale)):
        _shared.require(name, value, None)
    activation = _shared.choose("act_method", act_method, {0: "silu", 1: "swiglu_clamped", 2: "gelu", 3: "gelu_tanh"})
    options |= _shared.expert_activation(activation, alpha, limit)
    _shared.run_experts(hidden_states, topk_ids, topk_weights, w1, w2, w1_bias, w2_bias, out, options)
