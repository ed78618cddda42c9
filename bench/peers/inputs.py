"""Each workload's inputs, which every side makes for itself from the same seeds.

Floats are f32 arrays whose values f16 and bf16 also hold exactly, so a side may choose its type. Only routing's
inputs and weights, `lses` and `cos_sin` need f32. Indices are i32. T is Workload.rows. Do not write to the arrays.

op               inputs                                                      results
rope             q [T,Hq,D], k [T,Hkv,D], positions, cos_sin                 q, k; pair i is (i, i + D/2)
norm_rope_cache  qkv [T,(Hq+2Hkv)D], q_norm, k_norm, positions, cos_sin,     q, and k and v [T,Hkv,D] as cached
                 slots
rms_norm         x [T,n], weight, perhaps residual                           out, perhaps residual
gated_activation gate_up [T,2n]                                              out = silu(gate) * up
scale_add        a, b [T,n]                                                  out = a + b
gather_rows      table [n,k], ids [T]                                        out
kv_write         k, v [T,Hkv,D], slots                                       k, v as cached
cache_gather     cache [T,Hkv,D], slots                                      out
cache_copy       cache [2T,Hkv,D], src_slots, dst_slots                      out: the rows at dst_slots
merge_attention  outs [2,T,Hq,D], lses [2,T,Hq]                              out
attention        q [T,Hq,D], k, v [sequences,Hkv,context,D]                  out [T,Hq,D]; causal; scale D^-1/2
mla_attention    q [T,Hq,512+64], cache [context,512+64]                     out [T,Hq,512]; scale MLA_SCALE
mla_preprocess   x [T,k], w_down [n+512+64,k], q_norm, w_up [Hq(128+64),n],  q_latent [T,Hq,512], q_rope [T,Hq,64],
                 w_uk_t [Hq,512,128], kv_norm, positions, cos_sin, slots     cached [T,512+64]; pair i is (2i, 2i + 1)
linear           x [T,k], weight: a Matrix [n,k]                             out
moe_route        logits [T,E]; with groups also bias [E]                     expert_ids, expert_weights, in any order
moe_experts      x [T,k], expert_weights [T,top_k], routings [R,T,top_k],    out, for routings[0]
                 gate_up and down: a Matrix [2n,k] and [k,n] for each expert

Routing renormalises its scores: a softmax; or with groups sigmoids, chosen with the bias from the better half of the
groups by the sum of their best two, and times ROUTED_SCALE.

A side rotates through Job.copies copies, at distinct addresses, of whatever is large: the weights of `linear` and
`mla_preprocess`, the caches of attention, and every activation of the other operators. `moe_experts` has one copy of
its weights, and call i takes routings[i % copies].
"""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from .interface import Array, Workload

BLOCK_SIZE = 16
EPS = 1e-6
FIRST_POSITION = 1024
ROPE_THETA = 500000.0
MLA_PLAIN, MLA_ROTARY = 128, 64
MLA_SCALE = (MLA_PLAIN + MLA_ROTARY) ** -0.5
ROUTED_SCALE = 2.5
I8_CACHE_SCALE = 1 / 32  # an i8 cache's values are multiples of this; an fp8 one's are e4m3 numbers
DISTINCT_EXPERTS = 7  # expert e is the same Matrix object as expert e % 7, but a side must store each one apart
POOL_SIZE = 262139  # large tensors repeat this many values: a prime, so that their rows all differ

Inputs = dict[str, Any]


def generator(name: str) -> Any:
    return np.random.default_rng(zlib.crc32(name.encode()))


def shortened(values: Array, mantissa_bits: int = 7, smallest: float = 2.0**-14) -> Array:
    """Cuts f32 values to this many bits, and to zero below f16's normal range."""
    cut = (values.astype(np.float32).view(np.int32) & -(1 << 23 - mantissa_bits)).view(np.float32)
    return np.where(np.abs(cut) < smallest, np.float32(0), cut)


def normal(name: str, *shape: int, rounding: Callable[[Array], Array] = shortened, deviation: float = 1) -> Array:
    pool = generator(name).standard_normal(min(math.prod(shape), POOL_SIZE), np.float32)
    return np.resize(rounding(pool * np.float32(deviation)), shape)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A weight [N, K]: dense, or codes times the scale of their group of columns. Both 16-bit types hold a scale."""

    dense: Array = None
    codes: Array = None  # i8, within +-127, or from -8 to 7
    scales: Array = None  # f32 [N, groups]

    def values(self) -> Array:
        if self.codes is None:
            return self.dense
        return (self.codes.reshape(*self.scales.shape, -1) * self.scales[..., None]).reshape(self.codes.shape)

    def nibbles(self) -> Array:
        """u8 [N, K/2] of code + 8, the even column in the low half."""
        unsigned = (self.codes + 8).view(np.uint8)
        return unsigned[:, 0::2] | unsigned[:, 1::2] << 4


@lru_cache(2 * DISTINCT_EXPERTS)
def matrix(name: str, rows: int, columns: int, format: str = "dense", group_size: int = 0) -> Matrix:
    """Its products are about as large as their inputs."""
    if format == "dense":
        return Matrix(dense=normal(name, rows, columns, deviation=columns**-0.5))
    low, high, deviation = (-127, 127, 40) if format == "int8" else (-8, 7, 3)
    codes = normal(name, rows, columns, deviation=deviation, rounding=lambda x: x.round().clip(low, high).astype("i1"))
    factors = generator(name).uniform(0.7, 1.4, (rows, columns // (group_size or columns)))
    return Matrix(codes=codes, scales=shortened(factors / (deviation * columns**0.5)))


def norm_weight(name: str, size: int) -> Array:
    return shortened(generator(name).uniform(0.5, 1.5, size))


def rotation(w: Workload, size: int) -> Inputs:
    """Row p of `cos_sin` holds position p's size / 2 cosines, then its sines."""
    angles = np.outer(np.arange(FIRST_POSITION + w.tokens), ROPE_THETA ** (-np.arange(0, size, 2) / size))
    return {
        "positions": np.arange(FIRST_POSITION, FIRST_POSITION + w.tokens, dtype=np.int32),
        "cos_sin": np.hstack([np.cos(angles), np.sin(angles)]).astype(np.float32),
    }


def blocks_for(positions: int) -> int:
    return -(-positions // BLOCK_SIZE)


def shuffled_slots(count: int) -> Array:
    """In a cache of blocks_for(count) blocks."""
    blocks = generator("slots").permutation(blocks_for(count))
    return (blocks[:, None] * BLOCK_SIZE + np.arange(BLOCK_SIZE)).ravel()[:count].astype(np.int32)


def block_table(w: Workload) -> Array:
    """[sequences, blocks of each], shuffled, for the sides whose cache is paged."""
    return generator("blocks").permutation(w.sequences * blocks_for(w.context)).reshape(w.sequences, -1).astype("i4")


def paged(w: Workload, contiguous: Array) -> Array:
    """Keys or values [sequences, Hkv, context, D] as [blocks, BLOCK_SIZE, Hkv, D], to go with block_table."""
    blocks = contiguous.transpose(0, 2, 1, 3).reshape(-1, BLOCK_SIZE, w.kv_heads, contiguous.shape[-1])
    return blocks[np.argsort(block_table(w).ravel())]


@cache
def routings(tokens: int, experts: int, top_k: int) -> Array:
    """As many as can share no expert. Each token's choice is uniform."""
    first = np.argsort(generator("routing").random((tokens, experts)))[:, :top_k]
    used, rank = np.unique(first, return_inverse=True)
    order = np.concatenate([used, generator("spare").permutation(np.setdiff1d(np.arange(experts), used))])
    return np.stack([order[i * len(used) + rank.reshape(first.shape)] for i in range(experts // len(used))]).astype(
        "i4"
    )


def head_rows(name: str, w: Workload, heads: int) -> Array:
    return normal(name, w.rows, heads, w.head_size)


def attention(w: Workload) -> Inputs:
    roundings: dict[str, Callable[[Array], Array]] = {
        "": shortened,
        "i8": lambda x: (x / I8_CACHE_SCALE).round().clip(-127, 127) * I8_CACHE_SCALE,
        "fp8": lambda x: shortened(x, 3, 2.0**-6),
    }
    shape = w.sequences, w.kv_heads, w.context, w.head_size
    return {
        "q": head_rows("q", w, w.q_heads),
        **{name: normal(name, *shape, rounding=roundings[w.cache]) for name in "kv"},
    }


def norm_rope_cache(w: Workload) -> Inputs:
    return {
        "qkv": normal("qkv", w.tokens, (w.q_heads + 2 * w.kv_heads) * w.head_size),
        "q_norm": norm_weight("q_norm", w.head_size),
        "k_norm": norm_weight("k_norm", w.head_size),
        "slots": shuffled_slots(w.tokens),
        **rotation(w, w.head_size),
    }


def rms_norm(w: Workload) -> Inputs:
    residual = {"residual": normal("residual", w.tokens, w.n)} if w.residual else {}
    return {"x": normal("x", w.tokens, w.n), "weight": norm_weight("weight", w.n), **residual}


def cache_copy(w: Workload) -> Inputs:
    sources, destinations = shuffled_slots(2 * w.tokens).reshape(2, -1)
    cache = normal("cache", 2 * w.tokens, w.kv_heads, w.head_size)
    return {"cache": cache, "src_slots": sources, "dst_slots": destinations}


def mla_preprocess(w: Workload) -> Inputs:
    return {
        "x": normal("x", w.tokens, w.k),
        "w_down": matrix("w_down", w.n + w.head_size + MLA_ROTARY, w.k).dense,
        "w_up": matrix("w_up", w.q_heads * (MLA_PLAIN + MLA_ROTARY), w.n).dense,
        "w_uk_t": matrix("w_uk_t", w.q_heads * w.head_size, MLA_PLAIN).dense.reshape(w.q_heads, w.head_size, -1),
        "q_norm": norm_weight("q_norm", w.n),
        "kv_norm": norm_weight("kv_norm", w.head_size),
        "slots": shuffled_slots(w.tokens),
        **rotation(w, MLA_ROTARY),
    }


def moe_route(w: Workload) -> Inputs:
    bias = {"bias": generator("bias").random(w.experts, np.float32) / 32} if w.groups else {}
    return {"logits": generator("logits").standard_normal((w.tokens, w.experts), np.float32), **bias}


def moe_experts(w: Workload) -> Inputs:
    def each_expert(name: str, rows: int, columns: int) -> list[Matrix]:
        return [
            matrix(f"{name}{e % DISTINCT_EXPERTS}", rows, columns, w.format, w.group_size) for e in range(w.experts)
        ]

    return {
        "x": normal("x", w.tokens, w.k),
        "expert_weights": shortened(generator("expert_weights").uniform(0.5, 1.5, (w.tokens, w.top_k)) / w.top_k),
        "routings": routings(w.tokens, w.experts, w.top_k),
        "gate_up": each_expert("gate_up", 2 * w.n, w.k),
        "down": each_expert("down", w.k, w.n),
    }


MAKERS: dict[str, Callable[[Workload], Inputs]] = {
    "rope": lambda w: {
        "q": head_rows("q", w, w.q_heads),
        "k": head_rows("k", w, w.kv_heads),
        **rotation(w, w.head_size),
    },
    "norm_rope_cache": norm_rope_cache,
    "rms_norm": rms_norm,
    "gated_activation": lambda w: {"gate_up": normal("gate_up", w.tokens, 2 * w.n)},
    "scale_add": lambda w: {name: normal(name, w.tokens, w.n) for name in "ab"},
    "gather_rows": lambda w: {
        "table": normal("table", w.n, w.k),
        "ids": generator("ids").permutation(w.n)[: w.tokens].astype("i4"),
    },
    "kv_write": lambda w: {
        "slots": shuffled_slots(w.tokens),
        **{name: head_rows(name, w, w.kv_heads) for name in "kv"},
    },
    "cache_gather": lambda w: {"cache": head_rows("cache", w, w.kv_heads), "slots": shuffled_slots(w.tokens)},
    "cache_copy": cache_copy,
    "merge_attention": lambda w: {
        "outs": normal("outs", 2, w.tokens, w.q_heads, w.head_size),
        "lses": normal("lses", 2, w.tokens, w.q_heads),
    },
    "attention": attention,
    "mla_attention": lambda w: {
        "q": normal("q", w.rows, w.q_heads, w.head_size + MLA_ROTARY),
        "cache": normal("cache", w.context, w.head_size + MLA_ROTARY),
    },
    "mla_preprocess": mla_preprocess,
    "linear": lambda w: {"x": normal("x", w.tokens, w.k), "weight": matrix("weight", w.n, w.k, w.format, w.group_size)},
    "moe_route": moe_route,
    "moe_experts": moe_experts,
}


@lru_cache(1)
def make(w: Workload) -> Inputs:
    return MAKERS[w.op](w)
