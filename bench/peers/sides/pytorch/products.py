"""The operators that read weights, on each of PyTorch's ways to multiply by them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ... import inputs
from ...inputs import Matrix
from ...interface import Job, Runner, Variants, Workload
from .common import TYPES, Function, Tensor, Wrap, as_out, compiled, eager, has_instructions_for, rotating, tensor
from .rows import gated


@dataclass
class Product:
    dtype: Any  # of the activations
    bits: float
    pack: Callable[[Matrix], Function]  # gives the product with that matrix


def plain(dtype: Any, matrix: Matrix) -> Function:
    weight = tensor(matrix.dense, dtype).T
    return lambda x: x @ weight


def fbgemm_f16(matrix: Matrix) -> Function:
    packed = torch.ops.quantized.linear_prepack_fp16(torch.from_numpy(matrix.dense), None)
    return lambda x: torch.ops.quantized.linear_dynamic_fp16(x, packed)


def fbgemm_int8(matrix: Matrix) -> Function:
    """Without VNNI, the sums saturate unless the activations keep to 7 bits."""
    scales = tensor(matrix.scales[:, 0], torch.float64)
    codes = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(matrix.codes), scales, torch.zeros_like(scales).long(), 0
    )
    packed = torch.ops.quantized.linear_prepack(codes, None)
    return lambda x: torch.ops.quantized.linear_dynamic(x, packed, True)


def int8_weights(matrix: Matrix) -> Function:
    codes, scales = torch.from_numpy(matrix.codes).clone(), tensor(matrix.scales[:, 0], torch.bfloat16)
    return lambda x: torch._weight_int8pack_mm(x, codes, scales)


def int4_weights(matrix: Matrix) -> Function:
    codes = torch._convert_weight_to_int4pack_for_cpu(torch.from_numpy(matrix.codes + 8).int(), 1)
    scales = tensor(matrix.scales.T, torch.bfloat16)
    with_zeros, group = torch.stack([scales, torch.zeros_like(scales)], -1), matrix.codes.shape[1] // len(scales)
    return lambda x: torch._weight_int4pack_mm_for_cpu(x, codes, group, with_zeros)


def packed_by_mkl(rows: int, matrix: Matrix) -> Function:
    """What torch.compile makes of a product with frozen f32 weights."""
    weight = torch.from_numpy(matrix.dense)
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
    return lambda x: torch.ops.mkl._mkl_linear(x, packed, weight, None, rows)


def multiply_and_sum(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    groups = x.view(len(x), 1, scales.shape[1], -1) * weight.view(*scales.shape, -1).float()
    return (groups.sum(-1) * scales.float()).sum(-1)


def compiled_sums(function: Function, matrix: Matrix) -> Function:
    if matrix.codes is None:
        weight, scales = tensor(matrix.dense, torch.float16), torch.ones(len(matrix.dense), 1)
    else:
        weight, scales = torch.from_numpy(matrix.codes).clone(), tensor(matrix.scales, torch.float16)
    return lambda x: function(x, weight, scales)


def products_for(w: Workload) -> dict[str, Product]:
    rows = w.tokens * w.top_k // w.experts if w.experts else w.tokens
    found = {}
    if w.format == "dense":
        if "fbgemm" in torch.backends.quantized.supported_engines:
            found["fbgemm f16"] = Product(torch.float32, 16, fbgemm_f16)
        for name, dtype in TYPES.items():
            if rows <= 4 or has_instructions_for(dtype):
                found[name] = Product(dtype, 8 * dtype.itemsize, partial(plain, dtype))
        if w.op == "linear" and torch.backends.mkl.is_available():
            found["MKL packed f32"] = Product(torch.float32, 32, partial(packed_by_mkl, rows))
    elif w.format == "int4":
        found["int4 weights"] = Product(torch.bfloat16, 4 + 32 / w.group_size, int4_weights)
    elif not w.group_size:
        found["fbgemm int8"] = Product(torch.float32, 8 + 32 / w.k, fbgemm_int8)
        found["int8 weights"] = Product(torch.bfloat16, 8 + 16 / w.k, int8_weights)
    if w.op == "linear" and w.tokens == 1 and w.format != "int4":
        bits = 16 if w.format == "dense" else 8 + 16 / (w.group_size or w.k)
        found["compiled sums"] = Product(torch.float32, bits, partial(compiled_sums, compiled(multiply_and_sum)))
    return found


def linear(job: Job, name: str, product: Product, wrap: Wrap) -> Runner:
    given = inputs.make(job.workload)
    x, key = tensor(given["x"], product.dtype), (name, job.workload.tokens if name.startswith("MKL") else 0)
    copies = [[job.keep((key, copy), partial(product.pack, given["weight"]))] for copy in range(job.copies)]
    return rotating(lambda multiply: multiply(x), copies, as_out, product.bits)


def moe_experts(job: Job, name: str, product: Product, wrap: Wrap) -> Runner:
    """Each expert gets all its rows at once, and everything but the products is done for all experts together."""
    w, given, activate = job.workload, inputs.make(job.workload), wrap(gated)
    gate_up, down = job.keep(name, lambda: [list(map(product.pack, given[part])) for part in ("gate_up", "down")])
    x, weights = tensor(given["x"], product.dtype), tensor(given["expert_weights"], product.dtype)

    def each_expert(matrices: list[Function], rows: Tensor, chosen: list[int], counts: list[int]) -> Tensor:
        return torch.cat([matrices[e](part) for e, part in zip(chosen, rows.split(counts), strict=True)])

    def call(ids: Tensor) -> Tensor:
        experts, order = ids.flatten().sort()
        chosen, counts = (found.tolist() for found in experts.unique_consecutive(return_counts=True))
        tokens = order // w.top_k
        inner = activate(each_expert(gate_up, x.index_select(0, tokens), chosen, counts))
        inner.mul_(weights.view(-1, 1).index_select(0, order))
        return torch.zeros_like(x).index_add_(0, tokens, each_expert(down, inner, chosen, counts))

    return rotating(call, [[tensor(ids)] for ids in given["routings"][: job.copies]], as_out, product.bits)


def turn_pairs(x: Tensor, cos_sin: Tensor) -> Tensor:
    cos, sin = cos_sin.chunk(2, -1)
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


def mla_preprocess(job: Job, name: str, product: Product, wrap: Wrap, by_head: bool = False) -> Runner:
    w, given, dtype = job.workload, inputs.make(job.workload), product.dtype
    x, q_norm, kv_norm, table = (tensor(given[key], dtype) for key in ("x", "q_norm", "kv_norm", "cos_sin"))
    positions, slots = tensor(given["positions"]), tensor(given["slots"])
    cache = torch.zeros(inputs.blocks_for(w.tokens) * inputs.BLOCK_SIZE, w.head_size + inputs.MLA_ROTARY, dtype=dtype)

    def absorber() -> Function:
        if by_head:
            products = [product.pack(Matrix(head)) for head in given["w_uk_t"]]
            return lambda heads: torch.stack([f(head) for f, head in zip(products, heads.contiguous(), strict=True)])
        w_uk_t = tensor(given["w_uk_t"], dtype)
        return lambda heads: heads @ w_uk_t.mT

    @wrap
    def between_products(joined: Tensor) -> tuple[Tensor, Tensor]:
        query, latent, key = joined.split([w.n, w.head_size, inputs.MLA_ROTARY], 1)
        cos_sin = table[positions]
        cache[slots] = torch.cat(
            [torch.rms_norm(latent, kv_norm.shape, kv_norm, inputs.EPS), turn_pairs(key, cos_sin)], 1
        )
        return torch.rms_norm(query, q_norm.shape, q_norm, inputs.EPS), cos_sin.unsqueeze(1)

    def call(down: Function, up: Function, absorb: Function) -> tuple[Tensor, Tensor]:
        query, cos_sin = between_products(down(x))
        plain, rotary = up(query).view(w.tokens, w.q_heads, -1).split([inputs.MLA_PLAIN, inputs.MLA_ROTARY], -1)
        return absorb(plain.transpose(0, 1)).transpose(0, 1), turn_pairs(rotary, cos_sin)

    copies = [
        [job.keep((name, part, copy), partial(product.pack, Matrix(given[part]))) for part in ("w_down", "w_up")]
        + [job.keep((name, by_head, copy), absorber)]
        for copy in range(job.copies)
    ]
    return rotating(call, copies, lambda q: {"q_latent": q[0], "q_rope": q[1], "cached": cache[slots]}, product.bits)


def variants(build: Callable[..., Runner], job: Job) -> Variants:
    """torch.compile cannot enter fbgemm's products, so it gets what lies between them."""
    found = {}
    for name, product in products_for(job.workload).items():
        found[name] = partial(build, job, name, product, eager)
        if name.startswith("fbgemm") and build is not linear:
            found[f"{name}, the rest compiled"] = partial(build, job, name, product, compiled)
        if name.startswith("fbgemm") and build is mla_preprocess:
            found[f"{name}, also by head"] = partial(build, job, name, product, eager, by_head=True)
    return found


VARIANTS: dict[str, Callable[[Job], Variants]] = {
    build.__name__: partial(variants, build) for build in (linear, moe_experts, mla_preprocess)
}
