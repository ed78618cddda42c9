"""Times a Python call's overhead, or a model with and without accelerate(), in alternating rounds of one run."""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch

import inferop

ROPE_WORKLOAD = "rope.llama3-8b.t1"  # one token, 32 and 8 heads of 128, in bf16


def seconds_per_call(call: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(call, number=500, repeat=15)) / 500


def medians(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    times = [[timer() for timer in timers.values()] for _ in range(rounds)]
    return dict(zip(timers, map(statistics.median, zip(*times, strict=True)), strict=True))


def measure_overhead(options: argparse.Namespace) -> None:
    def in_c() -> float:
        command = [sys.executable, "-m", "inferop", "bench", "--json", "--threads", str(options.threads), ROPE_WORKLOAD]
        return float(json.loads(subprocess.check_output(command))[0]["seconds"])

    heads = torch.randn(1, 40, 128, dtype=torch.bfloat16)
    cos, signed_sin = torch.randn(2, 2048, 1, 128, dtype=torch.bfloat16)
    q, k, positions = heads[:, :32].clone(), heads[:, 32:].clone(), torch.tensor([1024])
    table = torch.from_numpy(inferop.rope_table({}, 128, max_positions=2048).cos_sin_table)
    q_array, k_array = (x.float().numpy().astype(ml_dtypes.bfloat16) for x in (q, k))
    positions_array, table_array = np.asarray(positions), np.asarray(table)
    calls: dict[str, Callable[[], object]] = {
        # A fast eager form: q and k are turned as one tensor.
        "PyTorch": lambda: torch.addcmul(
            heads * cos.index_select(0, positions), heads.roll(64, -1), signed_sin.index_select(0, positions)
        ),
        "inferop.rope on tensors": lambda: inferop.rope(q, positions, table, k=k),
        "inferop.rope on arrays": lambda: inferop.rope(q_array, positions_array, table_array, k=k_array),
        "torch.ops.inferop.rope": lambda: torch.ops.inferop.rope(q, positions, table, k),
    }
    times = medians(
        {"C": in_c} | {name: partial(seconds_per_call, call) for name, call in calls.items()}, options.rounds
    )
    for name, seconds in times.items():
        share = f"adds {(seconds - times['C']) / times['PyTorch']:.0%} of PyTorch's time" if "inferop" in name else ""
        print(f"{name:24} {seconds * 1e6:6.2f} us  {share}")


def generation_times(model: Any, prompt: torch.Tensor, new_tokens: int) -> tuple[float, float]:
    """The seconds of generate() up to its first token, and for each later one."""
    moments = []

    def note_time(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        moments.append(time.perf_counter())
        return scores

    start = time.perf_counter()
    limits = {"min_new_tokens": new_tokens + 1, "max_new_tokens": new_tokens + 1}
    model.generate(
        prompt, attention_mask=torch.ones_like(prompt), do_sample=False, logits_processor=[note_time], **limits
    )
    return moments[0] - start, (moments[-1] - moments[0]) / new_tokens


def measure_model(options: argparse.Namespace) -> None:
    from transformers import AutoModelForCausalLM

    models = {"transformers": AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)}
    for weights in [None, *options.quantize]:
        models[f"inferop, {weights or 'bf16'}"] = model = copy.deepcopy(models["transformers"])
        inferop.accelerate(model, quantize=weights)
    prompt = torch.randint(model.config.get_text_config().vocab_size, (1, options.prompt))
    for model in models.values():
        generation_times(model, prompt[:, :8], 2)
    rounds = [[generation_times(m, prompt, options.new) for m in models.values()] for _ in range(options.rounds)]
    times = np.median(rounds, axis=0)
    print(f"{options.model}: tokens a second for a prompt of {options.prompt} and {options.new} more")
    for name, (prefill, decode), ratios in zip(models, times, times[0] / times, strict=True):
        print(f"{name:16} prefill {options.prompt / prefill:6.1f} {ratios[0]:5.2f}x", end="   ")
        print(f"decode {1 / decode:5.1f} {ratios[1]:5.2f}x")


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["overhead", "model"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a folder or a name on the hub")
    parser.add_argument("--quantize", nargs="*", default=[], help="formats to time too")
    parser.add_argument("--prompt", type=int, default=256, help="tokens to prefill")
    parser.add_argument("--new", type=int, default=32, help="tokens to decode")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    print(f"PyTorch {torch.__version__}, {inferop.default_context()}; the medians of {options.rounds} rounds")
    (measure_overhead if options.what == "overhead" else measure_model)(options)


if __name__ == "__main__":
    main()
