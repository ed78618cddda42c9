"""The rows of the comparison, named as `inferop bench` names them. Rows with the same weights are neighbours."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from . import models
from .interface import Workload


def heads(query: int, key: int, size: int) -> dict[str, Any]:
    return {"q_heads": query, "kv_heads": key, "head_size": size}


LLAMA3_8B = heads(32, 8, 128)
FORMATS: dict[str, dict[str, Any]] = {
    "": {},
    ".int8.a8": {"format": "int8"},
    ".int8.a8.group32": {"format": "int8", "group_size": 32},
    ".int4.a8": {"format": "int4", "group_size": 128},
    ".int4.a8.group32": {"format": "int4", "group_size": 32},
}


def row_operators() -> Iterator[Workload]:
    for op, model, goal, sizes in [
        ("rope", "llama3-8b", 2, LLAMA3_8B),
        ("norm_rope_cache", "qwen3-8b", 2, LLAMA3_8B),
        ("rms_norm", "llama3-8b", 1, {"n": 4096}),
    ]:
        for tokens in (1, 2048):
            yield Workload(f"{op}.{model}.t{tokens}", op, goal, tokens, **sizes)
    yield Workload("rms_norm.llama3-8b.t2048.residual", "rms_norm", tokens=2048, n=4096, residual=True)
    yield Workload("gated_activation.llama3-8b.t512", "gated_activation", tokens=512, n=14336)
    yield Workload("scale_add.llama3-8b.t2048", "scale_add", tokens=2048, n=4096)
    yield Workload("gather_rows.llama3-8b.t2048", "gather_rows", tokens=2048, n=4096, k=4096)
    for op in ("kv_write", "cache_gather", "cache_copy"):
        yield Workload(f"{op}.llama3-8b.t2048", op, tokens=2048, **LLAMA3_8B)
    yield Workload("merge_attention.llama3-8b.t512", "merge_attention", tokens=512, **LLAMA3_8B)


def attention() -> Iterator[Workload]:
    decode = Workload("decode.llama3-8b.1x8192", "attention", 2, context=8192, **LLAMA3_8B)
    yield decode
    for cache in ("i8", "fp8"):
        yield replace(decode, name=f"{decode.name}.{cache}", cache=cache)
    yield replace(decode, name="decode.llama3-8b.16x1024", sequences=16, context=1024)
    yield replace(decode, name="decode.gemma4.1x8192.d512", **heads(8, 2, 512))
    for model, query, key in [
        ("qwen3-14b", 40, 8),
        ("mixtral-8x22b", 48, 8),
        ("qwen2-7b", 28, 4),
        ("llama3-405b", 128, 8),
    ]:
        yield replace(decode, name=f"decode.{model}.1x8192.g{query // key}", **heads(query, key, 128))
    for tokens in (2, 5, 16, 63):
        yield replace(decode, name=f"verify.llama3-8b.1x8192.q{tokens}", goal=1, tokens=tokens)
    yield replace(decode, name="mixed.llama3-8b.32x1024.chunk256", goal=1, sequences=33, context=1024, chunk=256)
    yield Workload("prefill.llama3-8b.t2048", "attention", 1.5, 2048, context=2048, **LLAMA3_8B)
    yield Workload(
        "prefill.gemma3-4b.t4096.w1024", "attention", 1.5, 4096, context=4096, window=1024, **heads(8, 4, 256)
    )


def mla() -> Iterator[Workload]:
    for model, count in [("deepseek-v2-lite", 16), ("deepseek-v3", 128)]:
        yield Workload(f"mla_decode.{model}.1x4096", "mla_attention", 1.5, context=4096, **heads(count, 1, 512))
    for tokens in (1, 32):
        name = f"mla_preprocess.deepseek-v3.t{tokens}"
        yield Workload(name, "mla_preprocess", 1.5, tokens, n=1536, k=7168, **heads(128, 1, 512))


def linear() -> Iterator[Workload]:
    for suffix, weights in FORMATS.items():
        for rows in (1, 4, 16, 64, 512):
            goal = (2 if rows >= 16 else 1) if weights else (1.3 if 2 <= rows <= 64 else 1)
            yield Workload(f"linear.llama3-8b.m{rows}{suffix}", "linear", goal, rows, n=4096, k=4096, **weights)


def experts() -> Iterator[Workload]:
    for model, count, groups in [("qwen3-30b", 128, 0), ("deepseek-v3", 256, 8)]:
        for tokens in (1, 512):
            yield Workload(f"route.{model}.t{tokens}", "moe_route", 2, tokens, experts=count, top_k=8, groups=groups)
    for suffix in ("", ".int8.a8", ".int4.a8.group32"):
        for tokens in (1, 16, 512):
            name = f"experts.qwen3-30b.t{tokens}{suffix}"
            yield Workload(name, "moe_experts", 1.5, tokens, n=768, k=2048, experts=128, top_k=8, **FORMATS[suffix])


WORKLOADS = [*row_operators(), *attention(), *mla(), *linear(), *experts(), *models.WORKLOADS]


def weights_of(w: Workload) -> Workload:
    """Equal for workloads that have the same weights."""
    return replace(w, name="", goal=0, tokens=0) if w.op in ("linear", "moe_experts", "mla_preprocess") else w


def select(patterns: Sequence[str]) -> list[Workload]:
    """A whole name selects that row alone; anything else is a prefix or a glob. No pattern selects every row."""
    chosen: set[Workload] = set()
    for pattern in patterns or [""]:
        matches = [w for w in WORKLOADS if w.name == pattern] or [
            w for w in WORKLOADS if w.name.startswith(pattern) or fnmatch.fnmatchcase(w.name, pattern)
        ]
        if not matches:
            raise LookupError(f'no workload matches "{pattern}"; see scripts/compare --list')
        chosen.update(matches)
    return [w for w in WORKLOADS if w in chosen]
