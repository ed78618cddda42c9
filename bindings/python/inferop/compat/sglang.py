"""The CPU operators of torch.ops.sgl_kernel, as SGLang 0.5.23 calls them.

Buffers of keys and values are [slots, Hkv, D]. Expert weights are plain where SGLang's are in a private order, so
`is_vnni` is ignored, and they must not have been through SGLang's own convert_weight_packed.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _operators
from .._weights import Weight
from . import _shared

__all__ = [
    "biased_grouped_topk_cpu",
    "convert_scale_packed",
    "convert_weight_packed",
    "decode_attention_cpu",
    "extend_attention_cpu",
    "fused_experts_cpu",
    "grouped_topk_cpu",
    "rotary_embedding_cpu",
    "store_cache_cpu",
    "topk_sigmoid_cpu",
    "topk_softmax_cpu",
]


def rotary_embedding_cpu(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, cos_sin_cache: Tensor, is_neox: bool
) -> tuple[Tensor, Tensor]:
    """In place, except that inputs of rank 3 are copied, as in SGLang."""
    if query.dim() == 3:
        query, key = (x.clone(memory_format=torch.contiguous_format) for x in (query, key))
    _shared.rotate(positions, query, key, head_size, cos_sin_cache, is_neox)
    return query, key


def _paged(k_buffer: Tensor, v_buffer: Tensor, k_scale: float, v_scale: float) -> dict[str, Any]:
    """Each slot is a block of one row."""
    for name, buffer in (("the buffer of keys", k_buffer), ("the buffer of values", v_buffer)):
        if buffer.dim() != 3:
            raise ValueError(f"{name} has shape {list(buffer.shape)}, expected [slots, Hkv, D]")
    caches = {"k_cache": k_buffer.unsqueeze(1), "v_cache": v_buffer.unsqueeze(1)}
    return caches | _shared.cache_scales(k_buffer, k_scale, v_scale)


def _store(k: Tensor, v: Tensor, slots: Tensor, paged: dict[str, Any]) -> None:
    if len(slots) == 0:
        return
    k_cache, v_cache = paged["k_cache"], paged["v_cache"]
    k = _shared.view("k", k, len(slots), *k_cache.shape[2:])
    if k_cache.data_ptr() == v_cache.data_ptr():  # MLA: a value is the start of its key
        width = v_cache.shape[3]
        k, v, paged = k[..., width:], k[..., :width], paged | {"k_cache": k_cache[..., width:]}
    _operators.kv_write(k, _shared.view("v", v, len(slots), *v_cache.shape[2:]), slots, **paged)


def store_cache_cpu(
    k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, indices: Tensor, row_dim: int | None = None
) -> None:
    if k.element_size() == k_cache.element_size() == 1:  # quantised already: SGLang passes the codes as bytes
        for rows, cache in ((k, k_cache), (v, v_cache)):
            cache.view(torch.uint8)[indices] = rows.view(torch.uint8).view(len(rows), *cache.shape[1:])
        return
    buffers = [cache.unsqueeze(1) if cache.dim() == 2 else cache for cache in (k_cache, v_cache)]
    _store(k, v, indices, _paged(buffers[0], buffers[1], 1.0, 1.0))


def _keys_of(
    req_to_token: Tensor, requests: Tensor, seq_lens: Tensor, is_cross_attn: bool, encoder_lens: Tensor | None
) -> dict[str, Any]:
    """A request's row of slots holds its encoder's tokens, if it has any, and then its own."""
    lengths = encoder_lens if is_cross_attn else seq_lens
    if lengths is None:
        raise ValueError("encoder_lens is None, but is_cross_attn is on")
    width = max([1, *lengths.tolist()])
    if is_cross_attn or encoder_lens is None:
        return {"block_table": req_to_token[:, :width].index_select(0, requests), "kv_lens": lengths}
    columns = (encoder_lens[:, None] + torch.arange(width, device="cpu")).clamp(max=req_to_token.shape[1] - 1)
    return {"block_table": req_to_token[requests[:, None], columns], "kv_lens": lengths}


def decode_attention_cpu(
    query: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k_scale: float,
    v_scale: float,
    output: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    loc: Tensor,
    attn_logits: Tensor | None,
    req_to_token: Tensor,
    req_pool_indices: Tensor,
    seq_lens: Tensor,
    sm_scale: float,
    logit_cap: float,
    is_cross_attn: bool,
    sliding_window_size: int,
    encoder_lens: Tensor | None,
    sinks: Tensor | None,
) -> None:
    """Stores `key` and `value` at `loc`, if they are given, and then attends. `attn_logits` is not used."""
    paged = _paged(k_cache, v_cache, k_scale, v_scale)
    keys = _keys_of(req_to_token, req_pool_indices, seq_lens, is_cross_attn, encoder_lens)
    if (key is None) != (value is None):
        raise ValueError("only one of key and value is given, expected both or neither")
    if key is not None and value is not None:
        _store(key, value, loc, paged)
    _operators.attention(
        query,
        torch.arange(len(query) + 1, device="cpu"),
        scale=sm_scale,
        softcap=logit_cap,
        sliding_window=max(sliding_window_size, 0),
        sinks=sinks,
        out=output,
        **paged,
        **keys,
    )


def extend_attention_cpu(
    q_extend: Tensor,
    k_extend: Tensor | None,
    v_extend: Tensor | None,
    o_extend: Tensor,
    k_buffer: Tensor,
    v_buffer: Tensor,
    k_scale: float,
    v_scale: float,
    req_to_token: Tensor,
    req_pool_indices: Tensor,
    seq_lens: Tensor,
    extend_seq_lens: Tensor,
    extend_start_loc: Tensor,
    max_len_extend: int,
    sm_scale: float,
    logit_cap: float,
    is_cross_attn: bool,
    sliding_window_size: int,
    encoder_lens: Tensor | None,
    sinks: Tensor | None,
    tree_mask: Tensor | None = None,
    is_causal: bool = True,
) -> None:
    """Reads each prefix from the buffers, and the new tokens from `k_extend` and `v_extend` if they are given."""
    starts = torch.nn.functional.pad(extend_seq_lens.cumsum(0), (1, 0))
    if not starts[:-1].equal(extend_start_loc.long()):
        raise ValueError("extend_start_loc leaves gaps, expected the running sum of extend_seq_lens")
    common: dict[str, Any] = {"scale": sm_scale, "softcap": logit_cap, "sliding_window": max(sliding_window_size, 0)}
    masks: dict[str, Any] = {"causal": is_causal and not is_cross_attn, "sinks": sinks}
    if tree_mask is not None:
        masks["draft_mask"] = _shared.view("tree_mask", tree_mask, len(q_extend), max_len_extend)
    new: dict[str, Any] = {"k": k_extend, "v": v_extend, "kv_starts": starts}
    prefix_lens = seq_lens - extend_seq_lens
    all_stored = k_extend is None or is_cross_attn
    if not all_stored and not prefix_lens.any():
        _operators.attention(q_extend, starts, out=o_extend, **new, **masks, **common)
        return
    stored = _paged(k_buffer, v_buffer, k_scale, v_scale)
    stored |= _keys_of(req_to_token, req_pool_indices, seq_lens, is_cross_attn, encoder_lens)
    if all_stored:
        _operators.attention(q_extend, starts, out=o_extend, **stored, **masks, **common)
        return
    ends = (prefix_lens - 1).repeat_interleave(extend_seq_lens.long())
    prefix = stored | {"causal": True, "last_visible": torch.nn.functional.pad(ends, (0, len(q_extend) - len(ends)))}
    outs = o_extend.new_empty((2, *o_extend.shape), dtype=torch.float32)
    lses = outs.new_empty(outs.shape[:3])
    for out, lse, part in zip(outs, lses, (prefix, new | masks), strict=True):
        _operators.attention(q_extend, starts, out=out, lse=lse, out_dtype="f32", **part, **common)
    _operators.merge_attention(outs, lses, out=o_extend, out_dtype=o_extend.dtype)


def topk_softmax_cpu(
    hidden_states: Tensor, gating_output: Tensor, topk: int, renormalize: bool, correction_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _shared.route(gating_output, topk, renormalize, selection_bias=correction_bias)


def topk_sigmoid_cpu(
    hidden_states: Tensor, gating_output: Tensor, topk: int, renormalize: bool, correction_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    return _shared.route(gating_output, topk, renormalize, score="sigmoid", selection_bias=correction_bias)


def _groups(count: int, chosen: int, shared_experts: int, scale: float | None, tokens: Tensor | None) -> dict[str, Any]:
    _shared.require("num_fused_shared_experts", shared_experts, 0)
    _shared.require("num_token_non_padded", tokens, None)
    return {"groups": count, "top_groups": chosen, "scale": scale}


def grouped_topk_cpu(
    hidden_states: Tensor,
    gating_output: Tensor,
    topk: int,
    renormalize: bool,
    num_expert_group: int,
    topk_group: int,
    num_fused_shared_experts: int,
    routed_scaling_factor: float | None,
    num_token_non_padded: Tensor | None,
) -> tuple[Tensor, Tensor]:
    _shared.require("routed_scaling_factor", routed_scaling_factor or 1.0, 1.0)
    groups = _groups(num_expert_group, topk_group, num_fused_shared_experts, None, num_token_non_padded)
    return _shared.route(gating_output, topk, renormalize, **groups)


def biased_grouped_topk_cpu(
    hidden_states: Tensor,
    gating_output: Tensor,
    correction_bias: Tensor,
    topk: int,
    renormalize: bool,
    num_expert_group: int,
    topk_group: int,
    num_fused_shared_experts: int,
    routed_scaling_factor: float | None,
    num_token_non_padded: Tensor | None,
) -> tuple[Tensor, Tensor]:
    groups = _groups(
        num_expert_group, topk_group, num_fused_shared_experts, routed_scaling_factor, num_token_non_padded
    )
    options = {"score": "sigmoid", "selection_bias": correction_bias, "group_score": "top2_sum"}
    return _shared.route(gating_output, topk, renormalize, **options, **groups)


def convert_weight_packed(weight: Tensor) -> Tensor:
    """The weight as it is. inferop.pack() gives a faster one, which is not a tensor."""
    return weight.contiguous()


def convert_scale_packed(scale: Tensor) -> Tensor:
    return scale.contiguous()


def fused_experts_cpu(
    hidden_states: Tensor,
    w1: Tensor | Weight,
    w2: Tensor | Weight,
    topk_weights: Tensor,
    topk_ids: Tensor,
    inplace: bool,
    moe_comp_method: int,
    w1_scale: Tensor | None,
    w2_scale: Tensor | None,
    w1_zero: Tensor | None,
    w2_zero: Tensor | None,
    block_size: Sequence[int] | None,
    w1_bias: Tensor | None,
    w2_bias: Tensor | None,
    alpha: float | None,
    limit: float | None,
    is_vnni: bool,
    activation: str | None = None,
) -> Tensor:
    options = _shared.expert_format(moe_comp_method, w1, (w1_scale, w2_scale), block_size)
    _shared.require("w1_zero", w1_zero, None)
    _shared.require("w2_zero", w2_zero, None)
    name = _shared.choose("activation", activation or "silu", {"silu": "silu", "gelu": "gelu"})
    if alpha is not None:
        name = "swiglu_clamped"
    else:
        _shared.require("limit without alpha", limit, None)
    options |= _shared.expert_activation(name, alpha, limit)
    out = hidden_states if inplace else None
    return _shared.run_experts(hidden_states, topk_ids, topk_weights, w1, w2, w1_bias, w2_bias, out, options)
