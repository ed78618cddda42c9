"""Attention on a contiguous cache. The query heads that share a key head are folded into rows, which is several times
as fast as `enable_gqa` for few queries."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from ... import inputs
from ...interface import Job, Runner, Variants, Workload
from .common import TYPES, Function, Tensor, as_out, compiled, has_instructions_for, rotating, tensor

QUERY_BLOCK = 128


@dataclass
class Block:
    """Queries at the same positions of some sequences, and the keys that any of them sees."""

    rows: slice
    sequences: slice
    keys: slice
    mask: Tensor | None


def plan(w: Workload, dtype: Any) -> Iterator[Block]:
    first_row = 0
    for first, count, queries in (
        [(0, 1, w.chunk), (1, w.sequences - 1, w.tokens)] if w.chunk else [(0, w.sequences, w.tokens)]
    ):
        for positions in torch.arange(w.context - queries, w.context).split(QUERY_BLOCK if count == 1 else queries):
            keys = slice(max(0, int(positions[0]) - w.window + 1) if w.window else 0, int(positions[-1]) + 1)
            behind = positions[:, None] - torch.arange(keys.start, keys.stop)
            hidden = (behind < 0) | (behind >= (w.window or w.context))
            mask = torch.where(hidden, -torch.inf, 0).to(dtype).repeat(w.q_heads // w.kv_heads, 1)
            rows = slice(first_row, first_row + count * len(positions))
            yield Block(rows, slice(first, first + count), keys, mask if hidden.any() else None)
            first_row = rows.stop


def fused(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
    """The fast kernel needs values as wide as the keys."""
    return scaled_dot_product_attention(q, k, v if v.shape == k.shape else k, mask, scale=scale)[..., : v.shape[-1]]


def two_products(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
    scores = (q * scale) @ k.mT
    return (scores if mask is None else scores.add_(mask)).softmax(-1) @ v


def two_sums(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float) -> Tensor:
    """Compiled, this reads a 16-bit cache without a matrix library."""
    scores = (q.float().unsqueeze(-2) * k.float().unsqueeze(-3)).sum(-1) * scale
    return (scores.softmax(-1).unsqueeze(-1) * v.float().unsqueeze(-3)).sum(-2).to(q.dtype)


def with_caches(job: Job, dtype: Any, call: Function) -> Runner:
    w, given = job.workload, inputs.make(job.workload)

    def caches() -> tuple[Tensor, Tensor]:
        if w.op == "attention":
            return tensor(given["k"], dtype), tensor(given["v"], dtype)
        cache = tensor(given["cache"], dtype)[None, None]
        return cache, cache[..., : w.head_size]

    q = tensor(given["q"], dtype)
    copies = [(q, *job.keep((dtype, copy), caches)) for copy in range(job.copies)]
    return rotating(call, copies, as_out, 8 * dtype.itemsize)


def in_blocks(job: Job, dtype: Any, attend: Function) -> Runner:
    w, blocks = job.workload, list(plan(job.workload, dtype))
    scale = inputs.MLA_SCALE if w.op == "mla_attention" else w.head_size**-0.5

    def call(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out = q.new_empty(w.rows, w.q_heads, v.shape[-1])
        for block in blocks:
            keys, values = k[block.sequences, :, block.keys], v[block.sequences, :, block.keys]
            q_heads, out_heads = (x[block.rows].unflatten(0, (len(keys), -1)).transpose(1, 2) for x in (q, out))
            folded = q_heads.reshape(len(keys), w.kv_heads, -1, q.shape[-1])
            out_heads.copy_(attend(folded, keys, values, block.mask, scale).reshape(out_heads.shape))
        return out

    return with_caches(job, dtype, call)


def whole_prompt(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return scaled_dot_product_attention(q.transpose(0, 1)[None], k, v, is_causal=True, enable_gqa=True)[0].transpose(
        0, 1
    )


def variants(job: Job) -> Variants:
    w, found = job.workload, {}
    is_decode = w.rows == w.sequences
    for name, dtype in TYPES.items():
        if has_instructions_for(dtype):
            found[f"two products {name}"] = partial(in_blocks, job, dtype, two_products)
        elif dtype == torch.float16:
            continue  # unlike bf16, it then takes SDPA several times as long as f32
        found[f"SDPA {name}"] = partial(in_blocks, job, dtype, fused)
        if w.tokens == w.context and not w.window:
            found[f"causal SDPA {name}"] = partial(with_caches, job, dtype, whole_prompt)
    if is_decode:
        found["compiled sums f16"] = partial(in_blocks, job, torch.float16, compiled(two_sums))
    else:
        found["compiled products f32"] = partial(in_blocks, job, torch.float32, compiled(two_products, dynamic=True))
    return found


VARIANTS: dict[str, Callable[[Job], Variants]] = {"attention": variants, "mla_attention": variants}
