"""Attention over a contiguous cache, since ggml has no paged one. Queries, masks and results lie in whatever order
suits the formulation, and arranging them is not timed."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ...inputs import I8_CACHE_SCALE, MLA_SCALE, Matrix
from ...interface import Array, Job, Runner, Variants, Workload
from .bench import Bench, Results, half_types
from .formats import BITS, NAMES, encode
from .library import F16, F32, Q8_0, Context, Outputs, Stored, Tensor

QUERIES_AT_ONCE = 256  # a prompt goes in pieces, each against only the keys that it can see
FLASH_TILE = 64  # with fewer rows flash attention takes them one by one, so heads are folded into rows to fill a tile
FLASH, FOLDED_FLASH, PRODUCTS = "flash", "folded flash", "two products"


@dataclass
class Piece:
    sequences: range
    keys: range
    q: Tensor  # [sequences, Hq, queries, D], or folded: [sequences, Hkv, group * queries, D]
    mask: Tensor  # None if every query sees every key


def spans(w: Workload) -> list[tuple[range, range]]:
    """Sequences that can share a node, with the positions of their queries. In the order of the rows."""
    kinds = [(range(1), w.chunk), (range(1, w.sequences), w.tokens)] if w.chunk else [(range(w.sequences), w.tokens)]
    return [
        (sequences, range(first, min(first + QUERIES_AT_ONCE, w.context)))
        for sequences, count in kinds
        for first in range(w.context - count, w.context, QUERIES_AT_ONCE)
    ]


def make_pieces(b: Bench, form: str) -> list[Piece]:
    w, pieces, row = b.w, [], 0
    for sequences, queries in spans(w):
        q = b.data["q"][row : row + len(sequences) * len(queries)]
        row += len(q)
        q = q.reshape(len(sequences), len(queries), w.q_heads, -1).transpose(0, 2, 1, 3)
        # From a multiple of 32, because the fast products take no other length.
        keys = range(max(0, queries.start - w.window + 1) // 32 * 32 if w.window else 0, queries.stop)
        behind = np.subtract.outer(queries, keys)
        mask = np.where((behind >= 0) & (behind < (w.window or w.context)), 0, -np.inf)
        if form != FLASH:
            q = q.reshape(len(sequences), w.kv_heads, -1, q.shape[-1])
        if form == FOLDED_FLASH:
            mask = np.tile(mask, (w.q_heads // w.kv_heads, 1))
        stored_mask = b.tensor(mask, F32 if form == PRODUCTS else F16) if mask.any() else None
        pieces.append(Piece(sequences, keys, b.tensor(q), stored_mask))
    return pieces


def cache_copies(b: Bench, values: Array, kind: int) -> list[Tensor]:
    if kind != Q8_0:
        return b.copies(values, kind)
    codes = (values / I8_CACHE_SCALE).astype(np.int8).reshape(-1, values.shape[-1])
    blocks = encode(Matrix(codes=codes, scales=np.full((len(codes), 1), I8_CACHE_SCALE)), kind)
    made = [Stored(b.library, kind, values.shape, blocks) for _ in range(b.job.copies)]
    b.held += made
    return [each.tensor for each in made]


def attention(job: Job, form: str, kind: int) -> Runner:
    b, w = Bench(job), job.workload
    latent = w.op == "mla_attention"
    scale = MLA_SCALE if latent else w.head_size**-0.5
    k = b.data["cache"][None, None] if latent else b.data["k"]
    v = k[..., : w.head_size] if latent else b.data["v"]
    shares_rows = latent and form != PRODUCTS
    keys = cache_copies(b, k, kind)
    values = keys if shares_rows else cache_copies(b, v.swapaxes(2, 3) if form == PRODUCTS else v, kind)
    pieces = make_pieces(b, form)

    def attend(g: Context, copy: int, p: Piece) -> Tensor:
        def visible(cache: Tensor, axis: int) -> Tensor:
            return g.cut(g.cut(cache, -4, p.sequences.start, len(p.sequences)), axis, p.keys.start, len(p.keys))

        if form != PRODUCTS:
            rows = g.cut(visible(values[copy], -2), -1, 0, w.head_size)
            return g.flash_attn_ext(p.q, visible(keys[copy], -2), rows, p.mask, scale, 0, 0)
        scores = g.mul_mat(visible(keys[copy], -2), p.q)
        folded = scores.contents.ne[::-1]
        by_head = g.reshape(scores, folded[0], w.q_heads, folded[1] * folded[2] // w.q_heads, folded[3])
        return g.mul_mat(visible(values[copy], -1), g.reshape(g.soft_max_ext(by_head, p.mask, scale, 0), *folded))

    def call(g: Context, copy: int) -> Outputs:
        return {str(i): attend(g, copy, piece) for i, piece in enumerate(pieces)}

    def arrange(results: Results) -> Results:
        by_head = [out if form == PRODUCTS else out.swapaxes(1, 2) for out in results.values()]
        by_query = [out.reshape(len(out), w.q_heads, -1, w.head_size).swapaxes(1, 2) for out in by_head]
        return {"out": np.concatenate([out.reshape(-1, w.q_heads, w.head_size) for out in by_query])}

    return b.runner(call, arrange, BITS[kind] * (1 + v.size / k.size if latent and not shares_rows else 1))


def variants(job: Job) -> Variants:
    w = job.workload
    queries = max(w.query_counts)
    flash = FOLDED_FLASH if queries < FLASH_TILE <= queries * w.q_heads // w.kv_heads else FLASH
    choices = [(form, kind) for form in (PRODUCTS, flash) for kind in half_types(job)]
    if w.cache == "i8":
        choices.append((FLASH, Q8_0))
    return {f"{form}, {NAMES[kind]}": partial(attention, job, form, kind) for form, kind in choices}
