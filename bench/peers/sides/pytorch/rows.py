"""The operators that work on rows and heads, and on the cache."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ... import inputs
from ...inputs import Inputs
from ...interface import Job, Runner, Variants
from .common import Tensor, Wrap, as_out, compiled, eager_and_compiled, rotating, tensor


def copies_of(job: Job, dtype: Any, *names: str) -> list[list[Tensor]]:
    given = inputs.make(job.workload)
    first = [tensor(given[name], dtype) for name in names]
    return [first] + [[x.clone() for x in first] for _ in range(1, job.copies)]


def whole_head_table(given: Inputs, dtype: Any) -> Tensor:
    """[positions, 2, 1, D]: the cosines twice over, then the sines with the signs that their partners need."""
    cos, sin = np.hsplit(given["cos_sin"], 2)
    return tensor(np.hstack([cos, cos, -sin, sin]), dtype).view(len(cos), 2, 1, -1)


def turn_by_rolling(heads: Tensor, positions: Tensor, table: Tensor) -> Tensor:
    """The fewest calls."""
    cos, sin = table.index_select(0, positions).unbind(1)
    return heads.roll(heads.shape[-1] // 2, -1).mul_(sin).addcmul_(heads, cos)


def turn_by_halves(heads: Tensor, positions: Tensor, table: Tensor) -> Tensor:
    """What compiles to one pass."""
    half = heads.shape[-1] // 2
    cos, sin = table[positions][..., half:].unbind(1)
    first, second = heads[..., :half], heads[..., half:]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def rope(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    """q and k are one tensor, as a fused projection leaves them."""
    w, given = job.workload, inputs.make(job.workload)
    heads = tensor(np.hstack([given["q"], given["k"]]), dtype)
    rest = tensor(given["positions"]), whole_head_table(given, dtype)
    return rotating(
        wrap(turn_by_halves if wrap is compiled else turn_by_rolling),
        [(heads.clone(), *rest) for _ in range(job.copies)],
        lambda out: {"q": out[:, : w.q_heads], "k": out[:, w.q_heads :]},
    )


def norm_rope_cache(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    w, given = job.workload, inputs.make(job.workload)
    q_heads, turned, size = w.q_heads, w.q_heads + w.kv_heads, w.head_size
    weights = tensor(np.stack([given["q_norm"]] * w.q_heads + [given["k_norm"]] * w.kv_heads), dtype)
    positions, slots, table = tensor(given["positions"]), tensor(given["slots"]), whole_head_table(given, dtype)
    turn = turn_by_halves if wrap is compiled else turn_by_rolling

    def call(qkv: Tensor, k_cache: Tensor, v_cache: Tensor) -> Tensor:
        heads = qkv.view(len(qkv), -1, size)
        qk = turn(torch.rms_norm(heads[:, :turned], [size], None, inputs.EPS).mul_(weights), positions, table)
        k_cache.index_copy_(0, slots, qk[:, q_heads:])
        v_cache.index_copy_(0, slots, heads[:, turned:])
        return qk[:, :q_heads]

    copies = [[*copy, *empty_caches(job, dtype)] for copy in copies_of(job, dtype, "qkv")]
    return rotating(wrap(call), copies, lambda q: {"q": q, "k": copies[0][1][slots], "v": copies[0][2][slots]})


def empty_caches(job: Job, dtype: Any) -> list[Tensor]:
    w = job.workload
    return [
        torch.zeros(inputs.blocks_for(w.tokens) * inputs.BLOCK_SIZE, w.kv_heads, w.head_size, dtype=dtype) for _ in "kv"
    ]


def rms_norm(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    def alone(x: Tensor, weight: Tensor) -> Tensor:
        return torch.rms_norm(x, weight.shape, weight, inputs.EPS)

    def after_adding(x: Tensor, weight: Tensor, residual: Tensor) -> Tensor:
        return alone(residual.add_(x), weight)

    if not job.workload.residual:
        return rotating(wrap(alone), copies_of(job, dtype, "x", "weight"), as_out)
    copies = copies_of(job, dtype, "x", "weight", "residual")
    return rotating(wrap(after_adding), copies, lambda out: {"out": out, "residual": copies[0][2]})


def gated(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return functional.silu(gate).mul_(up)


def gated_activation(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    return rotating(wrap(gated), copies_of(job, dtype, "gate_up"), as_out)


def scale_add(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    return rotating(wrap(lambda a, b: a + b), copies_of(job, dtype, "a", "b"), as_out)


def gather(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    names = ("table", "ids") if job.workload.op == "gather_rows" else ("cache", "slots")
    return rotating(wrap(lambda rows, at: rows.flatten(1).index_select(0, at)), copies_of(job, dtype, *names), as_out)


def kv_write(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    def call(k: Tensor, v: Tensor, slots: Tensor, k_cache: Tensor, v_cache: Tensor) -> None:
        k_cache[slots] = k
        v_cache[slots] = v

    copies = [[*copy, *empty_caches(job, dtype)] for copy in copies_of(job, dtype, "k", "v", "slots")]
    slots, k_cache, v_cache = copies[0][2:]
    return rotating(wrap(call), copies, lambda _: {"k": k_cache[slots], "v": v_cache[slots]})


def cache_copy(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    def call(cache: Tensor, sources: Tensor, destinations: Tensor) -> None:
        cache[destinations] = cache.index_select(0, sources)

    copies = copies_of(job, dtype, "cache", "src_slots", "dst_slots")
    return rotating(wrap(call), copies, lambda _: as_out(copies[0][0][copies[0][2]]))


def merge_attention(job: Job, dtype: Any, wrap: Wrap) -> Runner:
    def call(outs: Tensor, lses: Tensor) -> Tensor:
        return torch.lerp(outs[0], outs[1], (lses[1] - lses[0]).sigmoid_().to(dtype).unsqueeze(-1))

    lses = tensor(inputs.make(job.workload)["lses"])
    return rotating(wrap(call), [[*copy, lses.clone()] for copy in copies_of(job, dtype, "outs")], as_out)


VARIANTS: dict[str, Callable[[Job], Variants]] = {
    op: partial(eager_and_compiled, build=build)
    for op, build in {
        "rope": rope,
        "norm_rope_cache": norm_rope_cache,
        "rms_norm": rms_norm,
        "gated_activation": gated_activation,
        "scale_add": scale_add,
        "gather_rows": gather,
        "cache_gather": gather,
        "kv_write": kv_write,
        "cache_copy": cache_copy,
        "merge_attention": merge_attention,
    }.items()
}
