"""The operators that work on each token by itself."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ...inputs import BLOCK_SIZE, EPS, ROPE_THETA, ROUTED_SCALE, blocks_for
from ...interface import Job, Runner, Variants
from .bench import Bench, Results
from .formats import NAMES
from .library import BF16, F16, F32, I32, Context, Outputs, Tensor

ADJACENT_PAIRS, HALVES = 0, 2


def rotate(g: Context, x: Tensor, positions: Tensor, pairs: int, in_place: bool = False) -> Tensor:
    """ggml works out each token's sines, and takes no table."""
    rope = g.rope_ext_inplace if in_place else g.rope_ext
    return rope(x, positions, None, x.contents.ne[0], pairs, 0, ROPE_THETA, 1, 0, 1, 0, 0)


def normalize(g: Context, x: Tensor, weight: Tensor) -> Tensor:
    return g.mul(g.rms_norm(x, EPS), weight)  # which ggml fuses


def empty_cache(b: Bench, width: int) -> list[Tensor]:
    return b.copies(np.zeros((blocks_for(b.w.tokens) * BLOCK_SIZE, width), np.float16), F16)


def cached_heads(b: Bench, results: Results) -> Results:
    return b.as_heads({name: x if name == "q" else x[0, 0, b.data["slots"]] for name, x in results.items()})


def rope(job: Job, kind: int) -> Runner:
    """One node for queries and keys together, so that they share the sines."""
    b = Bench(job)
    joined = b.copies(np.concatenate([b.data["q"], b.data["k"]], axis=1), kind)
    positions = b.tensor(b.data["positions"], I32)
    return b.runner(
        lambda g, copy: {"joined": rotate(g, joined[copy], positions, HALVES, in_place=True)},
        lambda results: dict(zip("qk", np.split(results["joined"][0], [b.w.q_heads], axis=1), strict=True)),
        streams=True,
    )


def norm_rope_cache(job: Job, kind: int) -> Runner:
    b, w = Bench(job), job.workload
    qkv = b.copies(b.data["qkv"].reshape(w.tokens, -1, w.head_size), kind)
    q_norm, k_norm = b.tensor(b.data["q_norm"]), b.tensor(b.data["k_norm"])
    positions, slots = b.tensor(b.data["positions"], I32), b.tensor(b.data["slots"], I32)
    width = w.kv_heads * w.head_size
    keys, values = empty_cache(b, width), empty_cache(b, width)

    def call(g: Context, copy: int) -> Outputs:
        q = rotate(g, normalize(g, g.cut(qkv[copy], -2, 0, w.q_heads), q_norm), positions, HALVES)
        k = rotate(g, normalize(g, g.cut(qkv[copy], -2, w.q_heads, w.kv_heads), k_norm), positions, HALVES)
        v = g.cut(g.reshape(qkv[copy], *b.data["qkv"].shape), -1, (w.q_heads + w.kv_heads) * w.head_size, width)
        k = g.set_rows(keys[copy], g.reshape(k, w.tokens, width), slots)
        return {"q": q, "k": k, "v": g.set_rows(values[copy], v, slots)}

    return b.runner(call, partial(cached_heads, b), streams=True)


def rms_norm(job: Job, kind: int) -> Runner:
    b = Bench(job)
    x, weight = b.copies(b.data["x"], kind), b.tensor(b.data["weight"], kind)
    residuals = b.copies(b.data["residual"], kind) if b.w.residual else []

    def call(g: Context, copy: int) -> Outputs:
        if not residuals:
            return {"out": normalize(g, x[copy], weight)}
        total = g.add(x[copy], residuals[copy])
        return {"residual": total, "out": normalize(g, total, weight)}

    return b.runner(call, b.as_rows, streams=True)


def gated_activation(job: Job, kind: int) -> Runner:
    b = Bench(job)
    gate_up = b.copies(b.data["gate_up"], kind)
    return b.runner(lambda g, copy: {"out": g.swiglu(gate_up[copy])}, b.as_rows, streams=True)


def scale_add(job: Job, kind: int) -> Runner:
    b = Bench(job)
    first, second = b.copies(b.data["a"], kind), b.copies(b.data["b"], kind)
    return b.runner(lambda g, copy: {"out": g.add(first[copy], second[copy])}, b.as_rows, streams=True)


def gather_rows(job: Job, kind: int) -> Runner:
    b = Bench(job)
    tables, ids = b.copies(b.data["table"], kind), b.tensor(b.data["ids"], I32)
    return b.runner(lambda g, copy: {"out": g.get_rows(tables[copy], ids)}, b.as_rows, streams=True)


def kv_write(job: Job, kind: int) -> Runner:
    b, w = Bench(job), job.workload
    slots = b.tensor(b.data["slots"], I32)
    rows = {name: b.copies(b.data[name].reshape(w.tokens, -1), kind) for name in "kv"}
    caches = {name: empty_cache(b, w.kv_heads * w.head_size) for name in "kv"}
    return b.runner(
        lambda g, copy: {name: g.set_rows(caches[name][copy], rows[name][copy], slots) for name in "kv"},
        partial(cached_heads, b),
        streams=True,
    )


def moe_route(job: Job, selector: str) -> Runner:
    b, w = Bench(job), job.workload
    logits = b.copies(b.data["logits"])
    bias = b.tensor(b.data["bias"]) if w.groups else None

    def best(g: Context, x: Tensor, count: int) -> Tensor:
        return getattr(g, selector)(x, count)

    def picked(g: Context, x: Tensor, ids: Tensor) -> Tensor:
        return g.reshape(g.get_rows(g.reshape(x, *x.contents.ne[2::-1], 1), ids), *ids.contents.ne[::-1])

    def by_softmax(g: Context, copy: int) -> Outputs:
        """Renormalised, it is the softmax of the winners alone."""
        ids = best(g, logits[copy], w.top_k)
        return {"expert_ids": ids, "expert_weights": g.soft_max(picked(g, logits[copy], ids))}

    def by_groups(g: Context, copy: int) -> Outputs:
        scores = g.sigmoid(logits[copy])
        grouped = g.reshape(g.add(scores, bias), w.tokens, w.groups, w.experts // w.groups)
        merits = g.reshape(g.sum_rows(picked(g, grouped, best(g, grouped, 2))), w.tokens, w.groups)
        groups = best(g, merits, w.groups // 2)
        eligible = g.set_rows(g.fill(grouped, -math.inf), g.get_rows(grouped, groups), groups)
        ids = best(g, g.reshape(eligible, w.tokens, w.experts), w.top_k)
        chosen = picked(g, scores, ids)
        return {"expert_ids": ids, "expert_weights": g.scale(g.div(chosen, g.sum_rows(chosen)), ROUTED_SCALE)}

    return b.runner(by_groups if w.groups else by_softmax, b.as_rows, streams=True)


# With the types that ggml's CPU code has for each.
BUILDERS: dict[str, tuple[Callable[[Job, int], Runner], list[int]]] = {
    "rope": (rope, [F32, F16]),
    "norm_rope_cache": (norm_rope_cache, [F32]),
    "rms_norm": (rms_norm, [F32, BF16]),
    "gated_activation": (gated_activation, [F32, F16]),
    "scale_add": (scale_add, [F32, F16]),
    "gather_rows": (gather_rows, [F16]),
    "kv_write": (kv_write, [F32, F16]),
}


def variants(job: Job) -> Variants:
    if job.workload.op == "moe_route":
        return {selector: partial(moe_route, job, selector) for selector in ("top_k", "argsort_top_k")}
    build, kinds = BUILDERS.get(job.workload.op, (rope, []))
    return {NAMES[kind]: partial(build, job, kind) for kind in kinds}
