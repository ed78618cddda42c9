"""vLLM's side: its CPU kernels, called through PyTorch as vLLM calls them."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from .. import inputs
from ..installers import VLLM, VLLM_HEAD_SIZES, cpu_flags
from ..interface import Array, Job, Places, Runner, Variants

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
BLOCK_SIZES = {"vec": 128, "vec16": 16, "amx": 128}  # its default, and the size for which it takes the narrow kernel
MLA_BLOCK_SIZE = 16
kernels = torch.ops.vllm_cpu
Tensor = Any


@cache
def load(places: Places) -> None:
    torch.ops.load_library(str(places.peers / "vllm/libvllm_cpu.so"))
    if "amx_bf16" in cpu_flags():
        torch.cpu._init_amx()


def version(places: Places) -> str:
    load(places)
    return VLLM


def tensor(values: Array, dtype: Any) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).to(dtype, copy=True)


def copies(job: Job, first: Tensor) -> list[Tensor]:
    return [first, *(first.clone() for _ in range(job.copies - 1))]


def runner(job: Job, call: Callable[[int], None], outputs: Callable[[], Mapping[str, Tensor]], bits: int = 0) -> Runner:
    torch.set_num_threads(job.threads)
    turns = cycle(range(job.copies))

    def run(count: int) -> None:
        for copy in islice(turns, count):
            call(copy)

    def result() -> Mapping[str, Array]:
        call(0)
        return {name: output.to(torch.float32, copy=True).numpy() for name, output in outputs().items()}

    return Runner(run, result, bits)


def filled_caches(job: Job, dtype: Any, isa: str, table: Array) -> list[tuple[Tensor, Tensor]]:
    w, data, size = job.workload, inputs.make(job.workload), BLOCK_SIZES[isa]
    slots = (table[..., None] * size + np.arange(size)).reshape(w.sequences, -1)[:, : w.context]
    k, v = (tensor(data[name], dtype).transpose(1, 2).flatten(0, 1) for name in "kv")
    both = torch.zeros(table.size, w.kv_heads, 2 * size, w.head_size, dtype=dtype)
    kernels.cpu_attn_reshape_and_cache(k, v, *both.chunk(2, 2), tensor(slots.ravel(), torch.int64), isa, 1, 1, "auto")
    return [each.chunk(2, 2) for each in copies(job, both)]


def attention(job: Job, dtype: Any, isa: str) -> Runner:
    w, data, size = job.workload, inputs.make(job.workload), BLOCK_SIZES[isa]
    table = inputs.generator("blocks").permutation(w.sequences * -(-w.context // size)).reshape(w.sequences, -1)
    caches = job.keep((dtype, isa, job.copies), lambda: filled_caches(job, dtype, isa, table))
    q, blocks = tensor(data["q"], dtype), tensor(table, torch.int32)
    starts = tensor(np.cumsum([0, *w.query_counts]), torch.int32)
    lengths = torch.full([w.sequences], w.context, dtype=torch.int32)
    out, window, scale = torch.empty_like(q), w.window or -1, w.head_size**-0.5
    torch.set_num_threads(job.threads)
    plan = kernels.get_scheduler_metadata(  # made once for all layers of a step, so it is not timed
        w.sequences, w.q_heads, w.kv_heads, w.head_size, lengths, dtype, starts, True, window, isa, True, None, "auto"
    )
    rest = out, starts, lengths, scale, True, None, window, blocks, 0, plan, None, None, 1, 1, "auto"
    return runner(
        job,
        lambda copy: kernels.cpu_attention_with_kv_cache(q, *caches[copy], *rest),
        lambda: {"out": out},
        dtype.itemsize * 8,
    )


def mla_attention(job: Job, dtype: Any) -> Runner:
    w, data = job.workload, inputs.make(job.workload)
    table = inputs.generator("blocks").permutation(w.context // MLA_BLOCK_SIZE)
    caches = copies(job, tensor(data["cache"].reshape(len(table), MLA_BLOCK_SIZE, -1)[np.argsort(table)], dtype))
    q, out = tensor(data["q"], dtype), torch.empty(1, w.q_heads, w.head_size, dtype=dtype)
    blocks, lengths = tensor(table[None], torch.int32), torch.tensor([w.context], dtype=torch.int32)
    return runner(
        job,
        lambda copy: kernels.mla_decode_kvcache(out, q, caches[copy], inputs.MLA_SCALE, blocks, lengths),
        lambda: {"out": out},
        dtype.itemsize * 8,
    )


def moe_experts(job: Job, dtype: Any, isa: str) -> Runner:
    data = inputs.make(job.workload)

    def packed(name: str) -> Tensor:
        @cache
        def pack(matrix: inputs.Matrix) -> Tensor:
            plain = tensor(matrix.dense[None], dtype)
            kernels.prepack_moe_weight(plain, made := torch.empty_like(plain), isa)
            return made

        return torch.cat([pack(matrix) for matrix in data[name]])

    weights = [job.keep((name, dtype, isa), partial(packed, name)) for name in ("gate_up", "down")]
    x, shares = tensor(data["x"], dtype), tensor(data["expert_weights"], torch.float32)
    routings, out = list(tensor(data["routings"], torch.int32)), torch.empty_like(x)
    return runner(
        job,
        lambda copy: kernels.cpu_fused_moe(out, x, *weights, None, None, shares, routings[copy], False, "silu", isa),
        lambda: {"out": out},
        dtype.itemsize * 8,
    )


def rotation(job: Job, dtype: Any) -> Callable[[Tensor, Tensor], None]:
    """In place, on rows that hold all heads."""
    data = inputs.make(job.workload)
    positions, table = tensor(data["positions"], torch.int64), tensor(data["cos_sin"], dtype)
    return lambda q, k: kernels.rotary_embedding(positions, q, k, job.workload.head_size, table, True, 0, False)


def rope(job: Job, dtype: Any) -> Runner:
    q, k = (copies(job, tensor(inputs.make(job.workload)[name], dtype).flatten(1)) for name in "qk")
    rotate = rotation(job, dtype)
    return runner(job, lambda copy: rotate(q[copy], k[copy]), lambda: {"q": q[0], "k": k[0]})


def rms_norm(job: Job, dtype: Any) -> Runner:
    data = inputs.make(job.workload)
    x, weight = copies(job, tensor(data["x"], dtype)), tensor(data["weight"], dtype)
    other = copies(job, tensor(data.get("residual", data["x"]), dtype))
    if job.workload.residual:
        return runner(
            job,
            lambda copy: kernels.fused_add_rms_norm(x[copy], other[copy], weight, inputs.EPS),
            lambda: {"out": x[0], "residual": other[0]},
        )
    return runner(
        job, lambda copy: kernels.rms_norm(other[copy], x[copy], weight, inputs.EPS), lambda: {"out": other[0]}
    )


def norm_rope_cache(job: Job, dtype: Any) -> Runner:
    w, data, size = job.workload, inputs.make(job.workload), BLOCK_SIZES["vec16"]
    qkv = tensor(data["qkv"], dtype).view(w.tokens, -1, w.head_size)
    parts = [each.split([w.q_heads, w.kv_heads, w.kv_heads], 1) for each in copies(job, qkv)]
    queries, key = copies(job, torch.empty(parts[0][0].shape, dtype=dtype)), torch.empty(parts[0][1].shape, dtype=dtype)
    both = torch.zeros(inputs.blocks_for(w.tokens), w.kv_heads, 2 * size, w.head_size, dtype=dtype)
    caches = [each.chunk(2, 2) for each in copies(job, both)]
    q_norm, k_norm = tensor(data["q_norm"], dtype), tensor(data["k_norm"], dtype)
    slots, rotate = tensor(data["slots"], torch.int64), rotation(job, dtype)

    def call(copy: int) -> None:
        q, k, v = parts[copy]
        kernels.rms_norm(queries[copy], q.contiguous(), q_norm, inputs.EPS)
        kernels.rms_norm(key, k.contiguous(), k_norm, inputs.EPS)
        rotate(queries[copy].flatten(1), key.flatten(1))
        kernels.cpu_attn_reshape_and_cache(key, v, *caches[copy], slots, "vec16", 1, 1, "auto")

    def outputs() -> Mapping[str, Tensor]:
        keys, values = caches[0]
        keys = keys.reshape(-1, w.kv_heads, w.head_size, size).permute(0, 3, 1, 2)  # a block's keys lie transposed
        return {"q": queries[0], "k": keys.flatten(0, 1)[slots], "v": values.transpose(1, 2).flatten(0, 1)[slots]}

    return runner(job, call, outputs)


def variants(job: Job) -> Variants:
    load(job.places)
    w = job.workload
    if w.format != "dense" or (w.op == "attention" and w.head_size not in VLLM_HEAD_SIZES):
        return {}
    if w.op not in ("attention", "moe_experts"):
        build = {each.__name__: each for each in (mla_attention, rope, rms_norm, norm_rope_cache)}[w.op]
        return {name: partial(build, job, dtype) for name, dtype in TYPES.items()}
    choices = [("bf16", "vec"), *([("bf16", "amx")] if "amx_bf16" in cpu_flags() else [])]
    if w.op == "moe_experts":
        choices.append(("f16", "vec"))
    else:
        choices += [("bf16", "vec16"), *([("f32", "vec16")] if max(w.query_counts) >= 16 else [])]
    with_isa = attention if w.op == "attention" else moe_experts
    return {f"{isa}, {name}": partial(with_isa, job, TYPES[name], isa) for name, isa in choices}
