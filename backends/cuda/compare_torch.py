"""Times the cuda backend beside PyTorch's paths, on the same card in the same run.

Usage: compare_torch.py BUILD/lib/libinferop.so [PATTERN...]

Each candidate is captured in a CUDA graph, so neither side pays for Python. Their replays alternate in a random order,
because the card's clock sags under load, and the median is reported. inferop's results are first checked against
PyTorch's.
"""

import random
import statistics
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch_calls import Inferop

Call = Callable[[], torch.Tensor]

CALLS_PER_GRAPH = 5
ROUNDS = 31
BLOCK_SIZE = 16
TOLERANCE = 0.02  # of a row's largest magnitude, as for bf16 in the conformance cases
SDPA_BACKENDS = {
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}


@dataclass
class Workload:
    ours: dict[str, Call]
    expected: Call
    peers: dict[str, Call] = field(default_factory=dict)
    flops: float = 0
    moved_bytes: float = 0


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16)


def starts(sequences: int, length: int) -> torch.Tensor:
    return torch.arange(sequences + 1, dtype=torch.int32) * length


def paged(block_size: int, **rows: torch.Tensor) -> dict[str, torch.Tensor]:
    """Scatters each [sequences, length, ...] over the blocks of a cache, in a random order."""
    sequences, length = next(iter(rows.values())).shape[:2]
    table = torch.randperm(sequences * length // block_size)
    caches = {name: dense.reshape(-1, block_size, *dense.shape[2:])[table.argsort()] for name, dense in rows.items()}
    lengths = torch.full((sequences,), length, dtype=torch.int32)
    return {**caches, "block_table": table.int().view(sequences, -1), "kv_lens": lengths}


def sdpa_paths(label: str, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> dict[str, Call]:
    def attend(backend: SDPBackend) -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1])

    return {f"{name}{label}": partial(attend, backend) for name, backend in SDPA_BACKENDS.items()}


def prefill(iop: Inferop, sequences: int, length: int, heads: int, kv_heads: int, size: int) -> Workload:
    q, k, v = (normal(sequences, length, count, size) for count in (heads, kv_heads, kv_heads))
    common = {"q": q.flatten(0, 1), "q_starts": starts(sequences, length), "out": torch.empty_like(q).flatten(0, 1)}
    contiguous = {"k": k.flatten(0, 1), "v": v.flatten(0, 1), "kv_starts": starts(sequences, length)}
    ours = {
        "contiguous": iop.bind("attention", causal=1, **common, **contiguous),
        "paged": iop.bind("attention", causal=1, **common, **paged(BLOCK_SIZE, k_cache=k, v_cache=v)),
    }
    by_head = [tensor.transpose(1, 2).contiguous() for tensor in (q, k, v)]
    peers = sdpa_paths("", by_head[0], by_head[1], by_head[2], causal=True)
    peers |= sdpa_paths(", token-major", q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), causal=True)
    flops = 4 * sequences * heads * size * length * (length + 1) / 2
    return Workload(ours, lambda: peers["flash"]().transpose(1, 2), peers, flops=flops)


def decode(iop: Inferop, sequences: int, length: int, heads: int, kv_heads: int, size: int) -> Workload:
    q, k, v = normal(sequences, heads, size), *(normal(sequences, length, kv_heads, size) for _ in range(2))
    pages = paged(BLOCK_SIZE, k_cache=k, v_cache=v)
    ours = iop.bind("attention", q=q, q_starts=starts(sequences, 1), out=torch.empty_like(q), causal=1, **pages)
    k, v = k.transpose(1, 2).contiguous(), v.transpose(1, 2).contiguous()
    peers = sdpa_paths("", q.unsqueeze(2), k, v, causal=False)
    peers |= sdpa_paths(", heads as rows", q.view(sequences, kv_heads, -1, size), k, v, causal=False)
    return Workload({"paged": ours}, peers["flash"], peers, moved_bytes=k.nbytes + v.nbytes)


def mla_decode(iop: Inferop, sequences: int, length: int, heads: int) -> Workload:
    latent, size = 512, 576
    q, keys, out = normal(sequences, heads, size), normal(sequences, length, size), normal(sequences, heads, latent)
    values, scale = keys[..., :latent], size**-0.5

    def bind(block_size: int) -> Call:
        pages = paged(block_size, cache=keys)
        cache = pages.pop("cache")
        pages |= {"latent_cache": cache[..., :latent], "rope_cache": cache[..., latent:]}
        queries = {"q_latent": q[..., :latent], "q_rope": q[..., latent:], "q_starts": starts(sequences, 1)}
        return iop.bind("mla_attention", out=out, scale=scale, causal=1, **queries, **pages)

    def products(dtype: torch.dtype) -> torch.Tensor:
        return torch.bmm(torch.bmm(q.to(dtype) * scale, keys.to(dtype).mT).softmax(-1), values.to(dtype))

    peers = sdpa_paths("", q.unsqueeze(1), keys.unsqueeze(1), values.unsqueeze(1), causal=False)
    peers["bmm"] = partial(products, torch.bfloat16)
    ours = {f"blocks of {block_size}": bind(block_size) for block_size in (BLOCK_SIZE, 64)}
    flops = 2 * sequences * heads * length * (size + latent)
    return Workload(ours, partial(products, torch.float32), peers, flops, keys.nbytes)


def rope(iop: Inferop, tokens: int, heads: int, kv_heads: int, size: int) -> Workload:
    q, k = normal(tokens, heads, size), normal(tokens, kv_heads, size)
    angles = torch.arange(tokens)[:, None] * 500000.0 ** (-torch.arange(0, size, 2) / size)
    table, positions = torch.cat([angles.cos(), angles.sin()], 1), torch.arange(tokens, dtype=torch.int32)
    turned = torch.complex(*q.float().chunk(2, -1)) * torch.polar(torch.ones_like(angles), angles)[:, None]
    ours = {"in place": iop.bind("rope", q=q, k=k, positions=positions, cos_sin_table=table)}
    return Workload(ours, lambda: torch.cat([turned.real, turned.imag], -1), moved_bytes=2 * (q.nbytes + k.nbytes))


WORKLOADS: dict[str, Callable[[Inferop], Workload]] = {
    "rope.16384": lambda iop: rope(iop, 16384, 32, 8, 128),
    "decode.64x4096": lambda iop: decode(iop, 64, 4096, 32, 8, 128),
    "prefill.1x2048": lambda iop: prefill(iop, 1, 2048, 32, 8, 128),
    "prefill.1x8192": lambda iop: prefill(iop, 1, 8192, 32, 8, 128),
    "prefill.8x2048": lambda iop: prefill(iop, 8, 2048, 32, 8, 128),
    "prefill.1x8192.d64": lambda iop: prefill(iop, 1, 8192, 64, 8, 64),
    "prefill.1x8192.d256": lambda iop: prefill(iop, 1, 8192, 16, 8, 256),
    "mla_decode.64x4096.h16": lambda iop: mla_decode(iop, 64, 4096, 16),
    "mla_decode.64x4096.h128": lambda iop: mla_decode(iop, 64, 4096, 128),
}


def capture(call: Call) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(CALLS_PER_GRAPH):
        call()
    graph.capture_end()
    return graph


def runs(call: Call) -> bool:
    """Also warms the call up. An SDPA backend raises an error for sizes that it lacks."""
    try:
        call()
    except RuntimeError:
        return False
    return True


def median_seconds(calls: dict[str, Call]) -> dict[str, float]:
    graphs = {name: capture(call) for name, call in calls.items() if runs(call)}
    events: dict[str, list[tuple[torch.cuda.Event, torch.cuda.Event]]] = {name: [] for name in graphs}
    for _ in range(ROUNDS):
        for name, graph in random.sample(list(graphs.items()), len(graphs)):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            graph.replay()  # so that the timed replay finds the caches and clocks as its own kernels leave them
            start.record()
            graph.replay()
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    return {
        name: statistics.median(start.elapsed_time(end) for start, end in pairs) / 1e3 / CALLS_PER_GRAPH
        for name, pairs in events.items()
    }


def measure_bandwidth() -> float:
    """The best of a copy, an update in place and a sum, counting bytes read and written."""
    source, target = torch.randn(1 << 29), torch.randn(1 << 29)
    probes: dict[str, Call] = {"copy": lambda: target.copy_(source), "update": target.neg_, "sum": source.sum}
    rates = {name: source.nbytes * (1 if name == "sum" else 2) / time for name, time in median_seconds(probes).items()}
    print("bandwidth:", ", ".join(f"{name} {rate / 1e9:.0f} GB/s" for name, rate in rates.items()))
    return max(rates.values())


def check(workload: Workload) -> None:
    for name, call in workload.ours.items():
        found = call().float()
        expected = workload.expected().float().reshape(found.shape)
        error = ((found - expected).abs() / expected.abs().amax(-1, keepdim=True)).max().item()
        if not error <= TOLERANCE:
            raise SystemExit(f"inferop, {name}, is off by {error:.3g} of a row's largest value")


def report(workload: Workload, bandwidth: float) -> None:
    seconds = median_seconds(workload.ours | workload.peers)
    fastest_peer = min((time for name, time in seconds.items() if name in workload.peers), default=None)
    for name, time in seconds.items():
        line = f"  {'inferop' if name in workload.ours else 'PyTorch'} {name:26} {time * 1e6:8.1f} us"
        if workload.flops:
            line += f" {workload.flops / time / 1e12:5.0f} TFLOP/s"
        if workload.moved_bytes:
            line += f" {workload.moved_bytes / time / bandwidth:5.0%} of bandwidth"
        if fastest_peer and name in workload.ours:
            line += f"  peer ratio {fastest_peer / time:.2f}"
        print(line, flush=True)


def main() -> None:
    if len(sys.argv) < 2:
        raise SystemExit(__doc__)
    warnings.simplefilter("ignore")
    random.seed(0)
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    torch.cuda.set_stream(torch.cuda.Stream())
    iop = Inferop(Path(sys.argv[1]))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}")
    bandwidth = measure_bandwidth()
    for name, build in WORKLOADS.items():
        if any(fnmatch(name, pattern) for pattern in sys.argv[2:] or ["*"]):
            print(name)
            workload = build(iop)
            check(workload)
            report(workload, bandwidth)


if __name__ == "__main__":
    main()
