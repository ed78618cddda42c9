"""The operators that read weights, as llama.cpp's graphs have them."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from ...inputs import MLA_PLAIN, MLA_ROTARY, Matrix
from ...interface import Job, Runner, Variants
from .bench import Bench, Results, half_types
from .formats import BITS, NAMES, encode
from .library import F32, I32, Q4_0, Q4_K, Q8_0, Backend, Context, Outputs, Stored, Tensor, load
from .rows import ADJACENT_PAIRS, empty_cache, normalize, rotate


def weight_copies(b: Bench, name: str, matrix: Matrix, kind: int, packing: int) -> list[Tensor]:
    blocks = cache(lambda: encode(matrix, kind))
    shape = (matrix.dense if matrix.codes is None else matrix.codes).shape
    return [
        b.kept((name, kind, packing, copy), lambda: Stored(b.library, kind, shape, blocks(), packing))
        for copy in range(b.job.copies)
    ]


def linear(job: Job, kind: int, packing: int) -> Runner:
    b = Bench(job)
    x, weights = b.tensor(b.data["x"]), weight_copies(b, "weight", b.data["weight"], kind, packing)
    return b.runner(lambda g, copy: {"out": g.mul_mat(weights[copy], x)}, b.as_rows, BITS[kind])


def moe_experts(job: Job, kind: int, packing: int) -> Runner:
    b, w = Bench(job), job.workload

    def stack(name: str, rows: int, columns: int) -> Stored:
        blocks = cache(lambda matrix: encode(matrix, kind))
        return Stored(b.library, kind, (w.experts, rows, columns), np.stack([*map(blocks, b.data[name])]), packing)

    gate_up = b.kept(("gate_up", kind, packing), lambda: stack("gate_up", 2 * w.n, w.k))
    down = b.kept(("down", kind, packing), lambda: stack("down", w.k, w.n))
    x, shares = b.tensor(b.data["x"][:, None]), b.tensor(b.data["expert_weights"][..., None])
    routings = [b.tensor(ids, I32) for ids in b.data["routings"][: job.copies]]

    def call(g: Context, copy: int) -> Outputs:
        inner = g.swiglu(g.mul_mat_id(gate_up, x, routings[copy]))
        each = g.mul(g.mul_mat_id(down, inner, routings[copy]), shares)
        total = g.cut(each, -2, 0, 1)
        for slot in range(1, w.top_k):
            total = g.add(total, g.cut(each, -2, slot, 1))
        return {"out": total}

    return b.runner(call, b.as_rows, BITS[kind])


def mla_preprocess(job: Job, kind: int, packing: int) -> Runner:
    b, w = Bench(job), job.workload
    down, up = (weight_copies(b, name, Matrix(b.data[name]), kind, packing) for name in ("w_down", "w_up"))
    absorb = weight_copies(b, "w_uk_t", Matrix(b.data["w_uk_t"]), kind, 0)
    x, q_norm, kv_norm = (b.tensor(b.data[name]) for name in ("x", "q_norm", "kv_norm"))
    positions, slots = b.tensor(b.data["positions"], I32), b.tensor(b.data["slots"], I32)
    (cached, *_) = empty_cache(b, w.head_size + MLA_ROTARY)

    def call(g: Context, copy: int) -> Outputs:
        both = g.mul_mat(down[copy], x)
        q = g.mul_mat(up[copy], normalize(g, g.cut(both, -1, 0, w.n), q_norm))
        q = g.reshape(q, w.tokens, w.q_heads, MLA_PLAIN + MLA_ROTARY)
        latent = normalize(g, g.cut(both, -1, w.n, w.head_size), kv_norm)
        key = g.permute(g.cut(both, -1, w.n + w.head_size, MLA_ROTARY), 0, 2, 1, 3)
        key = g.reshape(rotate(g, key, positions, ADJACENT_PAIRS), w.tokens, MLA_ROTARY)
        return {
            "q_latent": g.mul_mat(absorb[copy], g.permute(g.cut(q, -1, 0, MLA_PLAIN), 0, 2, 1, 3)),
            "q_rope": rotate(g, g.cut(q, -1, MLA_PLAIN, MLA_ROTARY), positions, ADJACENT_PAIRS),
            "cached": g.set_rows(cached, g.concat(latent, key, 0), slots),
        }

    def arrange(results: Results) -> Results:
        return {
            "q_latent": results["q_latent"][0].swapaxes(0, 1),
            "q_rope": results["q_rope"][0],
            "cached": results["cached"][0, 0, b.data["slots"]],
        }

    return b.runner(call, arrange, BITS[kind])


BUILDERS: dict[str, Callable[[Job, int, int], Runner]] = {
    "linear": linear,
    "moe_experts": moe_experts,
    "mla_preprocess": mla_preprocess,
}


def variants(job: Job) -> Variants:
    w, backend = job.workload, Backend(load(job.places.peers))
    kinds = {"dense": half_types(job), "int8": [Q8_0], "int4": [Q4_0, Q4_K]}[w.format]
    if w.op == "linear" and w.format == "dense" and w.tokens >= 64:
        kinds.append(F32)
    found = {}
    for kind in kinds:
        packing = backend.packing_for(kind, stacked=w.op == "moe_experts")
        if packing:
            found[f"{NAMES[kind]}, repacked"] = partial(BUILDERS[w.op], job, kind, packing)
        if not packing or kind == Q4_K:  # which has a tiled product that reads it as stored
            found[NAMES[kind]] = partial(BUILDERS[w.op], job, kind, 0)
    return found
