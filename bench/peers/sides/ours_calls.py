"""Each workload as a call of inferop, in bf16 and on a paged cache, laid out as `inferop bench` lays it out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import inputs
from ..inputs import Inputs, Matrix
from ..interface import Array, Workload

# NumPy has neither type, so their bits go by the names of two that no operator takes.
BF16, FP8 = np.dtype(np.uint16), np.dtype(np.bool_)
LINE_BYTES = 64


@dataclass
class Call:
    tensors: dict[str, Array]
    params: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, list[Matrix]] = field(default_factory=dict)  # to be packed
    results: Callable[[], dict[str, Array]] | None = None  # default: the tensor `out`


def zeros(*shape: int, dtype: Any = BF16) -> Array:
    """On a cache line's boundary, as every library's own tensors are."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.full(size + LINE_BYTES, 0, np.uint8)
    start = -raw.ctypes.data % LINE_BYTES
    return raw[start : start + size].view(dtype).reshape(shape)


def placed(array: Array) -> Array:
    copy = zeros(*array.shape, dtype=array.dtype)
    copy[...] = array
    return copy


def bf16(values: Array) -> Array:
    return placed(np.ascontiguousarray(values).view(BF16)[..., 1::2])


def widened(array: Array) -> Array:
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == BF16 else array


def e4m3(values: Array) -> Array:
    """Of zeros and normal numbers."""
    bits = values.view(np.int32)
    magnitude = np.maximum((bits >> 20 & 0x7FF) - (127 - 7 << 3), 0)
    return (magnitude | bits >> 24 & 0x80).astype(np.uint8).view(FP8)


def in_blocks(cache: Array) -> Array:
    return cache.reshape(-1, inputs.BLOCK_SIZE, *cache.shape[1:])


def empty_cache(w: Workload, *row: int) -> Array:
    """Slot by slot."""
    return zeros(inputs.blocks_for(w.tokens) * inputs.BLOCK_SIZE, *row)


def rotation(given: Inputs) -> dict[str, Array]:
    return {"positions": given["positions"], "cos_sin_table": placed(given["cos_sin"])}


def batch(w: Workload) -> dict[str, Array]:
    starts = np.cumsum([0, *w.query_counts], dtype=np.int32)
    return {"q_starts": starts, "kv_lens": np.full(w.sequences, w.context, "i4"), "block_table": inputs.block_table(w)}


def rope(w: Workload, given: Inputs) -> Call:
    heads = {name: bf16(given[name]) for name in "qk"}
    return Call(heads | rotation(given), results=lambda: heads)


def norm_rope_cache(w: Workload, given: Inputs) -> Call:
    k, v = (empty_cache(w, w.kv_heads, w.head_size) for _ in "kv")
    q, slots = zeros(w.tokens, w.q_heads, w.head_size), given["slots"]
    tensors = {name: bf16(given[name]) for name in ("qkv", "q_norm", "k_norm")} | rotation(given)
    tensors |= {"slots": slots, "k_cache": in_blocks(k), "v_cache": in_blocks(v), "q": q}
    return Call(
        tensors, {"q_heads": w.q_heads, "eps": inputs.EPS}, results=lambda: {"q": q, "k": k[slots], "v": v[slots]}
    )


def rms_norm(w: Workload, given: Inputs) -> Call:
    """With a residual it runs in place, as vLLM's does."""
    tensors = {name: bf16(array) for name, array in given.items()}
    tensors["out"] = tensors["x"] if w.residual else zeros(w.tokens, w.n)
    return Call(tensors, {"eps": inputs.EPS}, results=lambda: tensors)


def gated_activation(w: Workload, given: Inputs) -> Call:
    gate, up = np.hsplit(bf16(given["gate_up"]), 2)
    return Call({"gate": gate, "up": up, "out": zeros(w.tokens, w.n)})


def scale_add(w: Workload, given: Inputs) -> Call:
    return Call({"a": bf16(given["a"]), "b": bf16(given["b"]), "out": zeros(w.tokens, w.n)})


def gather_rows(w: Workload, given: Inputs) -> Call:
    return Call({"table": bf16(given["table"]), "ids": given["ids"], "out": zeros(w.tokens, w.k)})


def kv_write(w: Workload, given: Inputs) -> Call:
    caches, slots = {name: empty_cache(w, w.kv_heads, w.head_size) for name in "kv"}, given["slots"]
    tensors = {name: bf16(given[name]) for name in "kv"} | {f"{name}_cache": in_blocks(caches[name]) for name in "kv"}
    return Call(tensors | {"slots": slots}, results=lambda: {name: caches[name][slots] for name in "kv"})


def cache_gather(w: Workload, given: Inputs) -> Call:
    return Call(
        {"cache": in_blocks(bf16(given["cache"])), "slots": given["slots"], "out": zeros(*given["cache"].shape)}
    )


def cache_copy(w: Workload, given: Inputs) -> Call:
    cache = bf16(given["cache"])
    return Call(given | {"cache": in_blocks(cache)}, results=lambda: {"out": cache[given["dst_slots"]]})


def merge_attention(w: Workload, given: Inputs) -> Call:
    return Call({"outs": bf16(given["outs"]), "lses": placed(given["lses"]), "out": zeros(*given["outs"].shape[1:])})


def attention(w: Workload, given: Inputs) -> Call:
    codings: dict[str, Callable[[Array], Array]] = {
        "": lambda values: values.view(BF16)[..., 1::2],
        "i8": lambda values: (values / inputs.I8_CACHE_SCALE).astype(np.int8),
        "fp8": e4m3,
    }
    tensors = {"q": bf16(given["q"]), "out": zeros(*given["q"].shape), **batch(w)}
    for name in "kv":
        tensors[f"{name}_cache"] = placed(inputs.paged(w, codings[w.cache](given[name])))
        if w.cache:
            tensors[f"{name}_scale"] = np.array([inputs.I8_CACHE_SCALE if w.cache == "i8" else 1], np.float32)
    return Call(tensors, {"causal": True, "sliding_window": w.window})


def split_latent(w: Workload, cache: Array) -> dict[str, Array]:
    return {"latent_cache": cache[..., : w.head_size], "rope_cache": cache[..., w.head_size :]}


def mla_attention(w: Workload, given: Inputs) -> Call:
    q, cache = given["q"], bf16(inputs.paged(w, given["cache"][None, None])[:, :, 0])
    tensors = {"q_latent": bf16(q[..., : w.head_size]), "q_rope": bf16(q[..., w.head_size :])}
    tensors |= {"out": zeros(w.rows, w.q_heads, w.head_size), **split_latent(w, cache), **batch(w)}
    return Call(tensors, {"causal": True, "scale": inputs.MLA_SCALE})


def mla_preprocess(w: Workload, given: Inputs) -> Call:
    cache, slots = empty_cache(w, w.head_size + inputs.MLA_ROTARY), given["slots"]
    queries = {
        "q_latent": zeros(w.tokens, w.q_heads, w.head_size),
        "q_rope": zeros(w.tokens, w.q_heads, inputs.MLA_ROTARY),
    }
    tensors = {name: bf16(given[name]) for name in ("x", "q_norm", "kv_norm")} | rotation(given)
    tensors |= {"slots": slots, **split_latent(w, in_blocks(cache)), **queries}
    weights = {name: [Matrix(given[name])] for name in ("w_down", "w_up")}
    weights["w_uk_t"] = [Matrix(head) for head in given["w_uk_t"]]
    return Call(
        tensors, {"eps": inputs.EPS, "style": "interleaved"}, weights, lambda: queries | {"cached": cache[slots]}
    )


def activations(w: Workload) -> dict[str, str]:
    return {"activations": "float" if w.format == "dense" else "int8"}


def linear(w: Workload, given: Inputs) -> Call:
    return Call({"x": bf16(given["x"]), "out": zeros(w.tokens, w.n)}, activations(w), {"weight": [given["weight"]]})


def moe_route(w: Workload, given: Inputs) -> Call:
    chosen = {
        "expert_ids": zeros(w.tokens, w.top_k, dtype="i4"),
        "expert_weights": zeros(w.tokens, w.top_k, dtype="f4"),
    }
    call = Call(
        chosen | {"logits": placed(given["logits"])}, {"top_k": w.top_k, "renormalize": True}, results=lambda: chosen
    )
    if w.groups:
        call.tensors["selection_bias"] = given["bias"]
        call.params |= {"groups": w.groups, "top_groups": w.groups // 2, "scale": inputs.ROUTED_SCALE}
        call.params |= {"score": "sigmoid", "group_score": "top2_sum"}
    return call


def moe_experts(w: Workload, given: Inputs) -> Call:
    tensors = {"x": bf16(given["x"]), "expert_weights": given["expert_weights"], "out": zeros(w.tokens, w.k)}
    tensors["expert_ids"] = given["routings"][0]
    return Call(tensors, activations(w), {name: given[name] for name in ("gate_up", "down")})


BUILDERS: dict[str, Callable[[Workload, Inputs], Call]] = {
    build.__name__: build
    for build in (
        *(rope, norm_rope_cache, rms_norm, gated_activation, scale_add, gather_rows, kv_write, cache_gather),
        *(cache_copy, merge_attention, attention, mla_attention, mla_preprocess, linear, moe_route, moe_experts),
    )
}
