"""Time the small operators beside eager PyTorch, on the same shapes, types and threads, in alternating rounds."""

import argparse
import json
import statistics
import subprocess
import timeit
from collections.abc import Callable

import torch

Call = Callable[[], object]


def rope(tokens: int) -> Call:
    """q and k are turned as one tensor, with their rows of the table gathered, as iop_rope does."""
    heads = torch.randn(tokens, 32 + 8, 128, dtype=torch.bfloat16)
    cos, signed_sin = torch.randn(2, 2048, 1, 128, dtype=torch.bfloat16)
    positions = torch.arange(1024, 1024 + tokens)
    return lambda: torch.addcmul(
        heads * cos.index_select(0, positions), heads.roll(64, -1), signed_sin.index_select(0, positions)
    )


def softmax_routing(tokens: int) -> Call:
    """A softmax of the best logits alone equals renormalised scores, and is PyTorch's fastest form."""
    logits = torch.randn(tokens, 128)

    def call() -> object:
        best, ids = logits.topk(8)
        return ids, best.softmax(-1)

    return call


def grouped_routing(tokens: int) -> Call:
    logits, bias = torch.randn(tokens, 256), torch.rand(256) / 64

    def call() -> object:
        scores = logits.sigmoid()
        preferences = (scores + bias).view(tokens, 8, 32)
        closed = preferences.topk(2).values.sum(-1).topk(4, largest=False, sorted=False).indices
        preferences.scatter_(1, closed.unsqueeze(-1).expand(-1, -1, 32), -torch.inf)
        ids = preferences.view(tokens, 256).topk(8).indices
        weights = scores.gather(1, ids)
        return ids, weights.mul_(2.5 / weights.sum(-1, keepdim=True))

    return call


WORKLOADS: dict[str, tuple[Callable[[int], Call], int]] = {
    "rope.llama3-8b.t1": (rope, 1),
    "route.qwen3-30b.t1": (softmax_routing, 1),
    "route.qwen3-30b.t512": (softmax_routing, 512),
    "route.deepseek-v3.t1": (grouped_routing, 1),
    "route.deepseek-v3.t512": (grouped_routing, 512),
}


def torch_seconds(call: Call) -> float:
    count = 1
    while timeit.timeit(call, number=count) < 0.005:
        count *= 2
    return statistics.median(timeit.repeat(call, number=count, repeat=15)) / count


def our_seconds(program: str, name: str, threads: int) -> float:
    command = [program, "bench", "--json", "--threads", str(threads), name]
    return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)[0]["seconds"])


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of inferop")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    print(f"PyTorch {torch.__version__}, {options.threads} threads; the medians of {options.rounds} rounds")
    print(f"{'workload':24} {'inferop us':>11} {'PyTorch us':>11} {'ratio':>7}")
    for name, (build, tokens) in WORKLOADS.items():
        call = build(tokens)
        rounds = [
            (our_seconds(options.program, name, options.threads), torch_seconds(call)) for _ in range(options.rounds)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:24} {ours * 1e6:11.2f} {theirs * 1e6:11.2f} {theirs / ours:7.1f}", flush=True)


if __name__ == "__main__":
    main()
